#include "cc/worker/parameter_server.h"

#include <utility>

#include "absl/memory/memory.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/errors.h"
#include "cc/worker/replicas.h"
#include "cc/worker/worker.h"

namespace gradwire {

struct ParameterServer::State {
  struct Parameter {
    ParameterId id;
    std::string name;
    std::vector<at::Tensor> replicas;
  };

  absl::Mutex mutex;
  std::unique_ptr<Worker> worker;
  std::vector<Parameter> parameters;
  std::vector<ParameterStep> step;
  int64_t count = 0;
};

absl::StatusOr<std::unique_ptr<ParameterServer>> ParameterServer::Create(
    const Optimizer& optimizer) {
  auto state = std::make_unique<State>();
  GRADWIRE_ASSIGN_OR_RETURN(state->worker, Worker::CreateLocal(optimizer));
  state->count = optimizer.begin_count;
  return absl::WrapUnique(new ParameterServer(std::move(state)));
}

ParameterServer::ParameterServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

ParameterServer::~ParameterServer() = default;

absl::Status ParameterServer::Register(std::string name, std::vector<at::Tensor> replicas) {
  GRADWIRE_RETURN_IF_ERROR(
      AboutParameter(name, CatchAsStatus([&] { return Replicas().Assign(replicas, {}); })));
  const absl::MutexLock lock(&state_->mutex);
  GRADWIRE_ASSIGN_OR_RETURN(const ParameterId id, state_->worker->Declare(name));
  state_->parameters.push_back({id, std::move(name), std::move(replicas)});
  return absl::OkStatus();
}

absl::Status ParameterServer::Step(double rate) {
  return Step([rate](absl::string_view /*name*/, int64_t /*count*/) { return rate; });
}

absl::Status ParameterServer::Step(Schedule schedule) {
  const absl::MutexLock lock(&state_->mutex);
  const int64_t next = state_->count + 1;
  state_->step.clear();
  for (const auto& [id, name, replicas] : state_->parameters) {
    if (replicas[0].requires_grad()) state_->step.push_back({id, schedule(name, next), replicas});
  }
  GRADWIRE_RETURN_IF_ERROR(state_->worker->Step(state_->step, next));
  state_->count = next;
  return absl::OkStatus();
}

int64_t ParameterServer::count() const {
  const absl::MutexLock lock(&state_->mutex);
  return state_->count;
}

}  // namespace gradwire
