#include "cc/worker/loan.h"

#include <ATen/MemoryOverlap.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "cc/local/model_ties.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

bool Fits(const at::Tensor& values, const at::Tensor& own) {
  return own.is_floating_point() && own.sizes() == values.sizes() &&
         at::has_internal_overlap(own) != at::MemOverlap::Yes;
}

void Give(const TensorMap& values, ModelSpan model) {
  for (const ModelTensor& each : model) {
    const auto found = values.find(each.name);
    for (const at::Tensor& replica : each.replicas) {
      if (found != values.end() && Fits(found->second, replica))
        Overwrite(replica.is_inference() ? replica : replica.variable_data(), found->second);
    }
  }
}

}  // namespace

Loan::Loan(const TensorMap& values, ModelSpan model) {
  const ModelTies ties = FindTies(model);
  TensorMap given;
  for (const ModelTensor& each : model) {
    const at::Tensor& own = each.replicas[0];
    const auto found = values.find(each.name);
    if (found == values.end() || ties.count(each.name) > 0 || !Fits(found->second, own)) continue;
    const c10::InferenceMode ordinary_tensors(false);
    const c10::NoGradGuard no_grad;
    own_[each.name] = own.clone().requires_grad_(own.requires_grad());
    given.insert(*found);
  }
  for (const ModelTensor& each : model) {
    const auto tie = ties.find(each.name);
    if (tie == ties.end()) continue;
    const std::string owner = tie->second.value_or("");
    if (!each.is_parameter()) {
      views_.push_back(each.name);
    } else if (given.count(owner) > 0) {
      own_[each.name] = own_[owner];
      given[each.name] = given[owner];
    }
  }
  Give(given, model);
}

std::vector<ModelTensor> Loan::Own(ModelSpan model) const {
  std::vector<ModelTensor> own(model.begin(), model.end());
  for (ModelTensor& each : own) {
    if (const auto found = own_.find(each.name); found != own_.end())
      each.replicas = {found->second};
  }
  return own;
}

void Loan::TakeBack(ModelSpan model) const { Give(own_, model); }

}  // namespace gradwire
