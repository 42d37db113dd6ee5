#ifndef GRADWIRE_CC_FEDERATED_CLIENT_TASK_H_
#define GRADWIRE_CC_FEDERATED_CLIENT_TASK_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cc/tensor/tensor_map.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// One round's work for one client.
struct ClientTask {
  // Overwrites the spec's `local` tensors among `tensors` with what this client last left in them.
  // Positions that it has never had keep their values. To be kept, they must end up in `weights`.
  absl::Status RestoreLocal(const TensorMap& tensors) const;

  // It has the round, the rate, the learning rate, a seed and the spec.
  proto::Assignment assignment;
  // The sub-model, for the client to change or replace.
  TensorMap weights;

  // For the client to set. With no samples it declines, and with no labels it writes every row.
  int64_t samples = 0;
  std::vector<int64_t> labels;
  // For it to set in an evaluation: means over its samples, by name.
  std::map<std::string, double> metrics;

  // For RestoreLocal: the values, and which of them count.
  std::map<std::string, std::pair<at::Tensor, at::Tensor>> local;
};

// FedProx (Li et al.). While this lives, each backward pass adds mu (w - w0) to the gradients of
// the task's parameters, where w0 is what they were when this was made. It does nothing if the
// server has set no mu.
class ProximalTerm {
 public:
  // `parameters` are the tensors that train, under the spec's names. It skips any others.
  ProximalTerm(const proto::Assignment& assignment, const TensorMap& parameters);
  ProximalTerm(const ProximalTerm&) = delete;
  ~ProximalTerm();

 private:
  std::vector<std::pair<at::Tensor, unsigned>> hooks_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_CLIENT_TASK_H_
