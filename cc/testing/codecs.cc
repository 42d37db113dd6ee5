#include "cc/testing/codecs.h"

#include "cc/codec/codec_spec.h"
#include "cc/codec/compressed_tensor.h"

namespace gradwire::testing {

std::string Encoded(absl::string_view spec, const at::Tensor& tensor, uint64_t seed,
                    at::Tensor* residual) {
  return Compress(*ParseCodec(spec).value(), tensor, seed, residual).value();
}

proto::CompressedTensor MessageOf(absl::string_view spec, const at::Tensor& tensor) {
  return CompressToMessage(*ParseCodec(spec).value(), tensor).value();
}

at::Tensor RoundTrip(absl::string_view spec, const at::Tensor& tensor, uint64_t seed,
                     at::Tensor* residual) {
  return Decompress(Encoded(spec, tensor, seed, residual)).value();
}

double Energy(const at::Tensor& tensor) {
  return tensor.to(at::kDouble).square().sum().item<double>();
}

}  // namespace gradwire::testing
