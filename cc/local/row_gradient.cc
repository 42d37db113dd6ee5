#include "cc/local/row_gradient.h"

#include <ATen/ops/_unique.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <vector>

#include "cc/base/status_macros.h"
#include "cc/table/anchor.h"

namespace gradwire {
namespace {

// An id may come more than once.
RowSet RowsOf(const at::Tensor& gradient) {
  if (gradient.is_sparse() && gradient.sparse_dim() == 1)
    return {gradient._indices()[0], gradient._values()};
  const at::Tensor dense = gradient.to_dense();
  const at::Tensor ids = dense.any(1).nonzero().squeeze(1);
  return {ids, dense.index_select(0, ids)};
}

RowSet SumOfMatrix(const Replicas& parameter) {
  const at::Tensor& weight = parameter.weights[0];
  const at::TensorOptions options = weight.options().dtype(ComputeType(weight.scalar_type()));
  std::vector<at::Tensor> ids = {at::empty({0}, options.dtype(at::kLong))};
  std::vector<at::Tensor> values = {at::empty({0, weight.size(1)}, options)};
  for (const at::Tensor& gradient : parameter.gradients) {
    const RowSet rows = RowsOf(gradient);
    ids.push_back(rows.ids.to(weight.device()));
    values.push_back(rows.values.to(options));
  }
  const auto [distinct, places] =
      at::_unique(at::cat(ids), /*sorted=*/true, /*return_inverse=*/true);
  return {distinct, at::zeros({distinct.size(0), weight.size(1)}, options)
                        .index_add_(0, places, at::cat(values))};
}

}  // namespace

absl::StatusOr<RowSet> SumRowGradients(const Replicas& parameter) {
  if (!TableOf(parameter.weights[0])) return SumOfMatrix(parameter);
  std::vector<RowSet> terms;
  for (const at::Tensor& anchor : parameter.weights)
    GRADWIRE_RETURN_IF_ERROR(GetRowGradients(anchor, terms));
  return RowSet::Sum(terms, parameter.weights[0].size(1));
}

void ReleaseRowGradients(const Replicas& parameter) {
  for (const at::Tensor& weight : parameter.weights) {
    DropRowGradients(weight);
    weight.mutable_grad().reset();
  }
}

}  // namespace gradwire
