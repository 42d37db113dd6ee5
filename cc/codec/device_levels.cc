
#include "cc/codec/device_levels.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "cc/device/bucket.h"
#include "cc/device/uniform.h"

namespace gradwire {
namespace {

at::Tensor RowNorms(const at::Tensor& rows, double p) {
  const at::Tensor magnitudes = rows.to(at::kDouble).abs_();
  if (p == 1) return magnitudes.sum(1);
  if (p == 2) return magnitudes.mul_(magnitudes).sum(1).sqrt_();
  at::Tensor largest = magnitudes.amax(1);
  if (std::isinf(p)) return largest;
  // Powers are taken relative to the largest magnitude, so that none overflows.
  magnitudes.div_(largest.clamp_min(std::numeric_limits<double>::min()).view({-1, 1}));
  return magnitudes.pow_(p).sum(1).pow_(1 / p).mul_(largest);
}

}  // namespace

at::Tensor BucketNorms(const DeviceEncoding& encoding, double p, int64_t bucket) {
  std::vector<at::Tensor> norms;
  for (int64_t first = 0; first < encoding.size();) {
    const int64_t length = std::min(bucket, encoding.size() - first);
    const int64_t rows =
        std::max<int64_t>(std::min(kBucketElements, encoding.size() - first) / length, 1);
    norms.push_back(RowNorms(encoding.Read(first, rows * length).view({rows, length}), p));
    first += rows * length;
  }
  return at::cat(norms).clamp_max_(std::numeric_limits<float>::max()).to(at::kFloat);
}

std::pair<at::Tensor, at::Tensor> RoundToLevels(const DeviceEncoding& encoding,
                                                const Stretch& stretch, const at::Tensor& norms,
                                                int64_t bucket, int64_t levels) {
  const at::Tensor x = encoding.Read(stretch);
  const at::Tensor level = x.abs().div_(norms.index_select(
      0, at::arange(stretch.first, stretch.first + stretch.size, x.options().dtype(at::kLong))
             .div_(bucket, "trunc")));
  level.mul_(levels).add_(
      UniformOn(x.device(), encoding.options().key, stretch.first, stretch.size));
  // A bucket of zeros has NaNs here, and so nothing is selected.
  at::Tensor mask = level.ge(1);
  return {std::move(mask),
          level.clamp_max_(levels).to(at::kInt).sub_(1).mul_(2).add_(x.signbit()).to(at::kShort)};
}

}  // namespace gradwire
