#include "cc/federated/client_task.h"

#include <ATen/ops/where.h>

#include "cc/base/errors.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {

absl::Status ClientTask::RestoreLocal(const TensorMap& tensors) const {
  return CatchAsStatus([&] {
    for (const auto& [name, kept] : local) {
      const auto& [values, is_held] = kept;
      const auto target = tensors.find(name);
      if (target == tensors.end()) continue;
      if (target->second.sizes() != values.sizes())
        return AboutTensor(name, Invalid("the spec makes it ", Describe(values), ", but it is ",
                                         Describe(target->second)));
      Overwrite(target->second,
                at::where(is_held.gt(0), values, OnHost(target->second, values.scalar_type())));
    }
    return absl::OkStatus();
  });
}

ProximalTerm::ProximalTerm(const proto::Assignment& assignment, const TensorMap& parameters) {
  const double mu = assignment.proximal();
  for (const proto::ModelSpec::Tensor& each : assignment.model().tensors()) {
    const auto found = parameters.find(each.name());
    if (mu == 0 || each.role() != proto::ModelSpec::Tensor::PARAMETER ||
        found == parameters.end() || !found->second.requires_grad())
      continue;
    const at::Tensor& weight = found->second;
    // The destructor breaks the cycle of the weight and its hook.
    const auto pull = [mu, weight, start = weight.detach().clone()](const at::Tensor& gradient) {
      return gradient.defined() ? weight.detach().sub(start).mul_(mu).add_(gradient) : gradient;
    };
    hooks_.emplace_back(weight, weight.register_hook(pull));
  }
}

ProximalTerm::~ProximalTerm() {
  for (const auto& [weight, hook] : hooks_) weight.remove_hook(hook);
}

}  // namespace gradwire
