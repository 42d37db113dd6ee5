#ifndef GRADWIRE_CC_KERNELS_ACTIVATIONS_H_
#define GRADWIRE_CC_KERNELS_ACTIVATIONS_H_

#include <cstddef>

namespace gradwire {

// x times the normal distribution's integral up to x.
void Gelu(const float* x, size_t size, float* out);

// Multiplies `gradient` by the slope of that at x.
void GeluGradient(const float* gradient, const float* x, size_t size, float* out);

// Replaces `scores` by the softmax of scores * scale + mask, or by zeros if all of that is minus
// infinity. `mask` may be null.
void Softmax(float* scores, float scale, const float* mask, size_t size);

// Turns the gradient of `kept` into that of the scores, where `kept` is `shares` after any dropout,
// and `shares` is their softmax.
void SoftmaxGradient(const float* shares, const float* kept, float scale, size_t size,
                     float* gradient);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_ACTIVATIONS_H_
