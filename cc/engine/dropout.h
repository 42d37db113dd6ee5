#ifndef GRADWIRE_CC_ENGINE_DROPOUT_H_
#define GRADWIRE_CC_ENGINE_DROPOUT_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace gradwire {

// Draws from LibTorch's own generator, which seeds and checkpoints already cover.
int64_t DrawDropoutKey();

// Applies Drop to a dense float32 tensor, in the order of its memory. Autograd can follow it.
at::Tensor Dropped(const at::Tensor& input, double share, int64_t key);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_DROPOUT_H_
