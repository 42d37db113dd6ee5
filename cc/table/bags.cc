#include "cc/table/bags.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/describe.h"

namespace gradwire {
namespace {

absl::StatusOr<at::Tensor> Integers(absl::string_view what, const at::Tensor& tensor) {
  if (!tensor.defined()) return Invalid("it was given no ", what);
  // A float32 would lose the last digits of a large id.
  if (!at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false) ||
      tensor.layout() != at::kStrided)
    return Invalid("its ", what, " must be dense integers, but are ", Describe(tensor));
  if (tensor.numel() >> 31 != 0) return Invalid("it takes fewer than 2^31 ", what, " at once");
  return tensor.to(at::kCPU, at::kLong).contiguous();
}

absl::Status PlaceByOffsets(const at::Tensor& given, Bags& bags) {
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor offsets, Integers("offsets", given));
  if (bags.ids.dim() != 1 || offsets.dim() != 1) {
    return Invalid("offsets and their ids must each be a vector, but are ", Describe(given),
                   " and ", Describe(bags.ids));
  }
  const int64_t size = bags.ids.numel();
  const auto* const starts = offsets.const_data_ptr<int64_t>();
  bags.shape[0] = offsets.numel();
  if (offsets.numel() == 0 ? size != 0 : starts[0] != 0)
    return Invalid("its offsets must begin with 0");
  for (int64_t bag = 0; bag < offsets.numel(); ++bag) {
    const int64_t end = bag + 1 < offsets.numel() ? starts[bag + 1] : size;
    if (end > size)
      return Invalid("offset ", bag + 1, " is ", end, ", but there are only ", size, " ids");
    if (end < starts[bag])
      return Invalid("offset ", bag + 1, " is ", end, ", which is below the ", starts[bag],
                     " before it");
    bags.places.resize(end, static_cast<uint32_t>(bag));
  }
  return absl::OkStatus();
}

absl::Status PlaceByLastDimension(Bags& bags) {
  if (bags.shape.empty()) return Invalid("a bag of ids needs a dimension, or offsets");
  const int64_t length = bags.shape.back();
  bags.shape.pop_back();
  for (uint32_t bag = 0; length > 1 && bag < bags.ids.numel() / length; ++bag)
    bags.places.insert(bags.places.end(), length, bag);
  return absl::OkStatus();
}

void DivideByTotals(Bags& bags) {
  if (bags.places.empty() && !bags.scales.defined()) return;
  const at::Tensor places = at::empty({bags.ids.numel()}, at::kLong);
  auto* const first = places.mutable_data_ptr<int64_t>();
  for (int64_t i = 0; i < places.numel(); ++i) first[i] = bags.places.empty() ? i : bags.places[i];
  if (!bags.scales.defined()) bags.scales = at::empty(places.sizes(), at::kFloat).fill_(1);
  const at::Tensor totals =
      at::zeros({bags.rows}, at::kFloat).index_add(0, places, bags.scales).index_select(0, places);
  const at::Tensor is_zero = totals.eq(0);
  bags.scales = bags.scales.div(totals.masked_fill(is_zero, 1)).masked_fill(is_zero, 0);
}

}  // namespace

absl::StatusOr<Bags> Bags::Of(const Feature& feature) {
  Bags bags;
  GRADWIRE_ASSIGN_OR_RETURN(bags.ids, Integers("ids", feature.ids));
  bags.shape = bags.ids.sizes().vec();
  if (feature.pooling != Pooling::kNone) {
    GRADWIRE_RETURN_IF_ERROR(feature.offsets.defined() ? PlaceByOffsets(feature.offsets, bags)
                                                       : PlaceByLastDimension(bags));
  } else if (feature.offsets.defined() || feature.weights.defined()) {
    return Invalid("offsets and weights are for bags, so it needs a sum or a mean");
  }
  bags.rows = c10::multiply_integers(bags.shape);
  if (const at::Tensor& weights = feature.weights; weights.defined()) {
    if (weights.sizes() != bags.ids.sizes() || !weights.is_floating_point()) {
      return Invalid("its weights must be floating and of its ids' shape, ",
                     ShapeName(bags.ids.sizes()), ", but are ", Describe(weights));
    }
    bags.scales = weights.to(at::kCPU, at::kFloat).reshape(-1).contiguous();
  }
  if (feature.pooling == Pooling::kMean) DivideByTotals(bags);
  return bags;
}

}  // namespace gradwire
