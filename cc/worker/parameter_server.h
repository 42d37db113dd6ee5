#ifndef GRADWIRE_CC_WORKER_PARAMETER_SERVER_H_
#define GRADWIRE_CC_WORKER_PARAMETER_SERVER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/status_macros.h"
#include "cc/optim/optimizer.h"

namespace gradwire {

// Trains the parameters of a LibTorch model, in place of a torch::optim
// optimizer and its zero_grad. Safe for concurrent use.
//
//   auto server = ParameterServer::Create({Adam{}}).value();
//   status = server->RegisterAll(model->named_parameters());
//   ...
//   loss.backward();
//   status = server->Step(/*rate=*/0.001);
class ParameterServer {
 public:
  // The learning rate of a parameter at update number `count`, from 1.
  using Schedule = absl::FunctionRef<double(absl::string_view name, int64_t count)>;

  // Returns InvalidArgument if a setting of `optimizer` is out of range.
  static absl::StatusOr<std::unique_ptr<ParameterServer>> Create(const Optimizer& optimizer);

  ~ParameterServer();

  // Adds a parameter, and keeps a reference to each of its `replicas`, which may
  // be on different devices. The first one is the parameter's value. Returns
  // AlreadyExists if the name is taken, and InvalidArgument unless the replicas
  // are dense, floating and alike.
  absl::Status Register(std::string name, std::vector<at::Tensor> replicas);

  // Registers each item of a module's named_parameters(), up to the first error.
  template <class NamedTensors>
  absl::Status RegisterAll(const NamedTensors& parameters) {
    for (const auto& item : parameters) {
      GRADWIRE_RETURN_IF_ERROR(Register(item.key(), {item.value()}));
    }
    return absl::OkStatus();
  }

  // For each parameter whose first replica requires gradients: sums the
  // replicas' `.grad`, updates once, writes the result to every replica and
  // zeroes every `.grad`. A missing gradient counts as zeros. Bad input gives
  // InvalidArgument, naming the parameter, and changes nothing. `schedule` must
  // not call this server.
  absl::Status Step(double rate);
  absl::Status Step(Schedule schedule);

  // The optimizer's begin_count, plus the steps that have succeeded.
  int64_t count() const;

 private:
  struct State;

  explicit ParameterServer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_PARAMETER_SERVER_H_
