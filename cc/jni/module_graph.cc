#include "cc/jni/module_graph.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "cc/jni/jvm.h"

namespace gradwire::jni {

void KeepGraph(int64_t module) {
  auto forward = FromHandle<torch::jit::Module>(module).find_method("forward");
  if (!forward) return;
  // DJL turns the optimizer on before each pass. But a plan with no bailouts is
  // made without looking at inputs, and is final.
  const torch::jit::GraphOptimizerEnabledGuard on(true);
  torch::jit::GraphExecutor& executor = forward->get_executor();
  executor.debugFlushCompilationCache();
  torch::jit::Stack no_inputs;
  executor.getPlanFor(no_inputs, /*remaining_bailout_depth=*/0);
}

}  // namespace gradwire::jni
