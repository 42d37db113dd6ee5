#ifndef GRADWIRE_CC_TESTING_CODECS_H_
#define GRADWIRE_CC_TESTING_CODECS_H_

// Shorthands for the tests of codecs. Each throws if the codec refuses.

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "proto/compressed.pb.h"

namespace gradwire::testing {

std::string Encoded(absl::string_view spec, const at::Tensor& tensor, uint64_t seed = 0,
                    at::Tensor* residual = nullptr);

proto::CompressedTensor MessageOf(absl::string_view spec, const at::Tensor& tensor);

at::Tensor RoundTrip(absl::string_view spec, const at::Tensor& tensor, uint64_t seed = 0,
                     at::Tensor* residual = nullptr);

// The sum of the squares, in float64.
double Energy(const at::Tensor& tensor);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_CODECS_H_
