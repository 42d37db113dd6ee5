#ifndef GRADWIRE_CC_ENGINE_REPLACEMENT_H_
#define GRADWIRE_CC_ENGINE_REPLACEMENT_H_

// What the replacements of operators share. Each stays in place for good, so it calls the original
// unless it is asked for.

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace torch {
class Library;
}

namespace gradwire {

// Whether FastOperators exist, and `input` is an ordinary float32 tensor on the CPU.
bool MayReplace(const at::Tensor& input);

// Whether the result may also have another layout than LibTorch's.
bool MayChangeLayout(const at::Tensor& input);

// Whether `bias` is such a tensor too, with `size` elements side by side.
bool IsRowOf(const at::Tensor& bias, int64_t size);

// Whether products on the CPU are to compute in bfloat16.
bool NarrowsOnCpu();

// Whether `input` is an ordinary float32 tensor that LibTorch's kernels are to get in bfloat16.
bool MayCast(const at::Tensor& input);

void ReplaceAttention(torch::Library& library);
void ReplaceConvolutions(torch::Library& library);
void ReplaceDropout(torch::Library& library);
void ReplaceDropoutWithMask(torch::Library& library);
void ReplaceGelu(torch::Library& library);
void ReplaceLayouts(torch::Library& library);
void ReplaceProducts(torch::Library& library);
void ReplaceWithCasts(torch::Library& library);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_REPLACEMENT_H_
