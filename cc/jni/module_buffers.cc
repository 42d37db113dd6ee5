#include "cc/jni/module_buffers.h"

#include <torch/csrc/jit/api/module.h>

#include "cc/jni/jni_support.h"

namespace gradwire::jni {

TensorMap ModuleBuffers(jlong module) {
  TensorMap buffers;
  for (const auto& [name, buffer] : FromHandle<torch::jit::Module>(module).named_buffers()) {
    if (buffer.defined()) buffers[name] = buffer;
  }
  return buffers;
}

}  // namespace gradwire::jni
