#include "cc/engine/fast_operators.h"

#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/library.h>

#include <atomic>

#include "cc/engine/replacement.h"

namespace gradwire {
namespace {

std::atomic<int> holders = 0;
std::atomic<int> keeping_layouts = 0;

// LibTorch warns of an operator that is replaced, though the program has asked for that.
struct Quiet : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// The registrations last as long as the process.
void Register() {
  Quiet quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  static auto* const above_autograd = new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::AutogradCPU, __FILE__, __LINE__);
  ReplaceDropout(*above_autograd);
  ReplaceLayouts(*above_autograd);
  static auto* const below_autograd =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  ReplaceDropoutWithMask(*below_autograd);
  ReplaceProducts(*below_autograd);
}

}  // namespace

FastOperators::FastOperators(Options options) : options_(options) {
  [[maybe_unused]] static const bool registered = (Register(), true);
  if (!options_.may_change_layouts) ++keeping_layouts;
  ++holders;
}

FastOperators::~FastOperators() {
  --holders;
  if (!options_.may_change_layouts) --keeping_layouts;
}

bool MayReplace(const at::Tensor& input) {
  // Any other key makes it sparse, negated, named or the like.
  constexpr c10::DispatchKeySet kOrdinary({c10::DispatchKey::CPU, c10::DispatchKey::ADInplaceOrView,
                                           c10::DispatchKey::AutogradCPU,
                                           c10::DispatchKey::AutocastCPU});
  return holders > 0 && input.key_set() == kOrdinary && input.scalar_type() == at::kFloat &&
         input.numel() > 0 && !input._fw_grad(/*level=*/0).defined();
}

bool MayChangeLayout(const at::Tensor& input) {
  return MayReplace(input) && keeping_layouts == 0 && torch::jit::currentCallstack().empty();
}

}  // namespace gradwire
