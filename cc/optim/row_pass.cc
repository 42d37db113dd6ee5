#include "cc/optim/row_pass.h"

#include <variant>

#include "cc/optim/aten_pass.h"
#include "cc/optim/tensor_batch.h"
#include "cc/tensor/assign.h"

namespace gradwire {
namespace {

void UpdateRowwise(const Optimizer& optimizer, double rate, const at::Tensor& gradient,
                   const at::Tensor& weights, const at::Tensor& history) {
  const at::Tensor prepared =
      optimizer.AtCount(1).Prepare(TensorBatch{{gradient}}, TensorBatch{{weights}}).tensors[0];
  history.add_(prepared.square().mean(1, /*keepdim=*/true));
  const double epsilon = std::get<Adagrad>(optimizer.algorithm).epsilon;
  weights.addcdiv_(prepared, history.add(epsilon).sqrt_(), -rate);
}

}  // namespace

void RowPass::Run(const Optimizer& optimizer, int64_t count) const {
  for (const auto& [update, whole] : items_) {
    const at::Tensor& ids = *update.rows;
    const at::Tensor& master = whole->master();
    const at::Tensor own = update.weights[0].index_select(0, ids);
    const at::Tensor wide = master.defined() ? master.index_select(0, ids) : own;
    if (master.defined()) FollowWeight(own, wide);
    std::vector<at::Tensor> state;
    for (const at::Tensor& each : whole->arrays()) state.push_back(each.index_select(0, ids));
    if (optimizer.rowwise) {
      UpdateRowwise(optimizer, update.rate, update.gradients[0], wide, state[0]);
    } else {
      AtenPass pass(optimizer);
      pass.Add({update.rate, update.gradients, {&wide, 1}, {}}, state, {});
      pass.Run(optimizer, count, {});
    }
    for (size_t i = 0; i < state.size(); ++i) whole->arrays()[i].index_copy_(0, ids, state[i]);
    if (master.defined()) master.index_copy_(0, ids, wide);
    for (const at::Tensor& replica : update.weights)
      replica.index_copy_(0, ids.to(replica.device()), wide.to(replica.options()));
  }
}

}  // namespace gradwire
