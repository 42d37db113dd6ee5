#include "cc/engine/fast_operators.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/library.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <initializer_list>
#include <list>
#include <mutex>

#include "cc/engine/products.h"
#include "cc/engine/replacement.h"

namespace gradwire {
namespace {

using Key = c10::DispatchKey;
using Precision = FastOperators::Precision;

std::atomic<int> holders = 0;
std::atomic<int> keeping_layouts = 0;

std::atomic<int>& Asking(Precision precision) {
  static std::array<std::atomic<int>, 4> counts = {};
  return counts[static_cast<size_t>(precision)];
}

// LibTorch warns of an operator that is replaced, though the program has asked for that.
struct Quiet : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// The registrations last as long as the process.
void Register(Key key, std::initializer_list<void (*)(torch::Library&)> replacements) {
  static auto* const libraries = new std::list<torch::Library>;
  Quiet quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  torch::Library& library =
      libraries->emplace_back(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  for (const auto replace : replacements) replace(library);
}

void RegisterReplacements() {
  Register(Key::AutogradCPU, {ReplaceAttention, ReplaceDropout, ReplaceLayouts});
  Register(Key::CPU, {ReplaceDropoutWithMask, ReplaceGelu});
  if (HasOwnProducts()) Register(Key::CPU, {ReplaceProducts, ReplaceConvolutions});
}

// Every device passes this key, after autograd.
void RegisterCasts() { Register(Key::BackendSelect, {ReplaceWithCasts}); }

bool MayEverCast(Precision precision) {
  return precision == Precision::kMixed
             ? HasBfloat16Products() || at::detail::getCUDAHooks().hasCUDA()
             : precision != Precision::kFloat32;
}

// Any other key makes it sparse, negated, named or the like.
bool IsOrdinary(const at::Tensor& input, c10::DispatchKeySet keys) {
  return input.key_set() == keys.add(Key::ADInplaceOrView) && input.scalar_type() == at::kFloat &&
         input.numel() > 0 && !input._fw_grad(/*level=*/0).defined();
}

constexpr c10::DispatchKeySet kOnCpu({Key::CPU, Key::AutogradCPU, Key::AutocastCPU});
constexpr c10::DispatchKeySet kOnCard({Key::CUDA, Key::AutogradCUDA, Key::AutocastCUDA});

}  // namespace

FastOperators::FastOperators(Options options) : options_(options) {
  static std::once_flag replaced;
  static std::once_flag cast;
  std::call_once(replaced, RegisterReplacements);
  if (MayEverCast(options_.precision)) std::call_once(cast, RegisterCasts);
  if (!options_.may_change_layouts) ++keeping_layouts;
  ++Asking(options_.precision);
  ++holders;
}

FastOperators::~FastOperators() {
  --holders;
  --Asking(options_.precision);
  if (!options_.may_change_layouts) --keeping_layouts;
}

bool MayReplace(const at::Tensor& input) { return holders > 0 && IsOrdinary(input, kOnCpu); }

bool MayChangeLayout(const at::Tensor& input) {
  return MayReplace(input) && keeping_layouts == 0 && torch::jit::currentCallstack().empty();
}

bool IsRowOf(const at::Tensor& bias, int64_t size) {
  return MayReplace(bias) && bias.sizes().equals({size}) && bias.is_contiguous();
}

bool NarrowsOnCpu() {
  return Asking(Precision::kMixedAnywhere) > 0 ||
         (Asking(Precision::kMixed) > 0 && HasBfloat16Products());
}

bool MayCast(const at::Tensor& input) {
  if (input.is_cpu()) {
    return (Asking(Precision::kCastAnywhere) > 0 || (NarrowsOnCpu() && !HasOwnProducts())) &&
           IsOrdinary(input, kOnCpu);
  }
  // That is so from compute capability 8.
  return holders > Asking(Precision::kFloat32) && IsOrdinary(input, kOnCard) &&
         (Asking(Precision::kCastAnywhere) > 0 ||
          at::detail::getCUDAHooks().supportsBFloat16ConvolutionWithCuDNNv8());
}

}  // namespace gradwire
