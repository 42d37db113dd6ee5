#ifndef GRADWIRE_CC_ENGINE_REPLACEMENT_H_
#define GRADWIRE_CC_ENGINE_REPLACEMENT_H_

// What the replacements of operators share. Each stays in place for good, so it calls the original
// unless it is asked for.

#include <ATen/core/Tensor.h>

namespace torch {
class Library;
}

namespace gradwire {

// Whether FastOperators exist, and `input` is an ordinary float32 tensor on the CPU.
bool MayReplace(const at::Tensor& input);

// Whether the result may also have another layout than LibTorch's.
bool MayChangeLayout(const at::Tensor& input);

// Whether matrix products are replaced on this processor.
bool HasOwnProducts();

void ReplaceDropout(torch::Library& library);
void ReplaceDropoutWithMask(torch::Library& library);
void ReplaceLayouts(torch::Library& library);
void ReplaceProducts(torch::Library& library);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_REPLACEMENT_H_
