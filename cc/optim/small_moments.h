// Tensors that hold Adam's moments as cc/kernels/moments.h describes: bfloat16 of the parameter's
// shape, or a vector of bytes. They are contiguous, on any device. On the host the functions take
// only the calling thread, and all throw what ATen throws.

#ifndef GRADWIRE_CC_OPTIM_SMALL_MOMENTS_H_
#define GRADWIRE_CC_OPTIM_SMALL_MOMENTS_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/kernels/moments.h"
#include "cc/optim/optimizer.h"

namespace gradwire {

// Returns how an optimizer keeps the state of this name, unless it keeps it in full.
std::optional<MomentFormat> SmallFormat(const Optimizer& optimizer, absl::string_view state);

// Returns InvalidArgument if the optimizer's moments are small, and weights of `type` are float64.
absl::Status CheckMomentsSuit(const Optimizer& optimizer, at::ScalarType type);

// Whether `stored` is a small moment, of either width, for a parameter of this shape.
bool IsSmallMoment(const at::Tensor& stored, at::IntArrayRef shape);

// Whether it is a state with one number for each row of such a matrix, which WidenState repeats.
inline bool IsRowwise(const at::Tensor& stored, at::IntArrayRef shape) {
  return shape.size() == 2 && shape[1] > 1 && stored.sizes().equals({shape[0], 1});
}

// Returns the zeros that a moment starts as.
at::Tensor NewMoment(MomentFormat format, at::IntArrayRef shape, at::Device device);

// Returns the state of this name in full: `stored` itself, unless it is a small moment.
at::Tensor WidenState(const at::Tensor& stored, absl::string_view state, at::IntArrayRef shape);

// Writes float32 `values` into `stored`, rounded as update number `count` rounds them.
void StoreMoment(MomentFormat format, const at::Tensor& values, int64_t count,
                 const at::Tensor& stored);

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_SMALL_MOMENTS_H_
