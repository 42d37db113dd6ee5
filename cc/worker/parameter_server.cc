#include "cc/worker/parameter_server.h"

#include <iostream>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/errors.h"
#include "cc/worker/local_pair.h"
#include "cc/worker/replicas.h"
#include "cc/worker/run.h"

namespace gradwire {
namespace {

void PrintWarning(absl::string_view message) { std::cerr << "gradwire: " << message << '\n'; }

}  // namespace

struct ParameterServer::State {
  absl::Status Claim(const std::string& name) {
    if (names.insert(name).second) return absl::OkStatus();
    return AboutParameter(name, absl::AlreadyExistsError("this name is already registered"));
  }

  absl::Status Begin(bool too_late) {
    GRADWIRE_ASSIGN_OR_RETURN(const auto resumed, run->Resume(model, too_late, PrintWarning));
    begun = true;
    if (!resumed) return absl::OkStatus();
    count = resumed->update_count();
    progress = {resumed->step(), resumed->skipped_steps(), std::nullopt, resumed->user_state()};
    user_state = progress.user_state;
    return absl::OkStatus();
  }

  absl::Status StartSaving() {
    proto::RunState saved;
    saved.set_step(progress.steps);
    saved.set_skipped_steps(progress.skipped_steps);
    saved.set_update_count(count);
    saved.set_user_state(progress.user_state);
    return Saved(run->Save(model, std::move(saved)));
  }

  absl::Status Saved(absl::Status status) {
    unsaved = !status.ok();
    return status;
  }

  absl::Mutex mutex;
  std::shared_ptr<LocalPair> pair;
  std::unique_ptr<Run> run;
  std::optional<CheckpointOptions> checkpoint;

  std::vector<ModelTensor> model;
  absl::flat_hash_set<std::string> names;
  std::vector<at::Tensor> buffers;
  std::vector<ParameterStep> step;

  bool begun = false;
  bool unsaved = false;
  int64_t count = 0;
  Progress progress;
  std::string user_state;
};

absl::StatusOr<std::unique_ptr<ParameterServer>> ParameterServer::Create(
    const Optimizer& optimizer, const RunOptions& options) {
  auto state = std::make_unique<State>();
  GRADWIRE_ASSIGN_OR_RETURN(LocalPair pair, LocalPair::Create(optimizer));
  state->pair = std::make_shared<LocalPair>(std::move(pair));
  GRADWIRE_ASSIGN_OR_RETURN(state->run, Run::Create(state->pair, options));
  state->checkpoint = options.checkpoint;
  state->count = optimizer.begin_count;
  return absl::WrapUnique(new ParameterServer(std::move(state)));
}

ParameterServer::ParameterServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

ParameterServer::~ParameterServer() {
  absl::Status status = state_->run->Wait();
  if (state_->checkpoint && (state_->unsaved || !status.ok())) status.Update(SaveCheckpoint());
  if (!status.ok()) PrintWarning(status.message());
}

absl::Status ParameterServer::Register(std::string name, std::vector<at::Tensor> replicas) {
  GRADWIRE_RETURN_IF_ERROR(
      AboutParameter(name, CatchAsStatus([&] { return Replicas().Assign(replicas, {}); })));
  const absl::MutexLock lock(&state_->mutex);
  GRADWIRE_RETURN_IF_ERROR(state_->Claim(name));
  GRADWIRE_ASSIGN_OR_RETURN(const ParameterId id, state_->pair->worker->Declare(name));
  state_->model.push_back({std::move(name), std::move(replicas), id});
  return absl::OkStatus();
}

absl::Status ParameterServer::RegisterBuffer(std::string name, std::vector<at::Tensor> replicas) {
  const auto is_alike = [&](const at::Tensor& each) {
    return each.defined() && each.layout() == at::kStrided && each.sizes() == replicas[0].sizes();
  };
  if (replicas.empty() || !absl::c_all_of(replicas, is_alike)) {
    return Invalid("buffer \"", name, "\" needs replicas that are dense and of one shape");
  }
  const absl::MutexLock lock(&state_->mutex);
  GRADWIRE_RETURN_IF_ERROR(state_->Claim(name));
  state_->buffers.insert(state_->buffers.end(), replicas.begin(), replicas.end());
  state_->model.push_back({std::move(name), std::move(replicas), std::nullopt});
  return state_->run->Mark(state_->buffers);
}

absl::Status ParameterServer::Resume() {
  const absl::MutexLock lock(&state_->mutex);
  GRADWIRE_RETURN_IF_ERROR(state_->Begin(/*too_late=*/false));
  return state_->run->Mark(state_->buffers);
}

absl::Status ParameterServer::Step(double rate) {
  return Step([rate](absl::string_view /*name*/, int64_t /*count*/) { return rate; });
}

absl::Status ParameterServer::Step(Schedule schedule) {
  State& state = *state_;
  const absl::MutexLock lock(&state.mutex);
  if (!state.begun) GRADWIRE_RETURN_IF_ERROR(state.Begin(/*too_late=*/true));
  const int64_t next = state.count + 1;
  state.step.clear();
  for (const auto& [name, replicas, id] : state.model) {
    if (id && replicas[0].requires_grad())
      state.step.push_back({*id, schedule(name, next), replicas});
  }
  GRADWIRE_ASSIGN_OR_RETURN(const StepResult result,
                            state.run->Step(state.step, next, state.buffers));
  state.progress.gradient_norm = result.gradient_norm;
  state.progress.user_state = state.user_state;
  state.unsaved = true;
  if (result.not_finite) {
    ++state.progress.skipped_steps;
    return absl::OkStatus();
  }
  state.count = next;
  ++state.progress.steps;

  const int64_t every = state.checkpoint ? state.checkpoint->every_steps : 0;
  if (every > 0 && state.progress.steps % every == 0) return state.StartSaving();
  return state.run->Idle() ? state.run->Wait() : absl::OkStatus();
}

int64_t ParameterServer::count() const {
  const absl::MutexLock lock(&state_->mutex);
  return state_->count;
}

ParameterServer::Progress ParameterServer::progress() const {
  const absl::MutexLock lock(&state_->mutex);
  return state_->progress;
}

void ParameterServer::SetUserState(std::string state) {
  const absl::MutexLock lock(&state_->mutex);
  state_->user_state = std::move(state);
}

absl::Status ParameterServer::SaveCheckpoint() {
  const absl::MutexLock lock(&state_->mutex);
  absl::Status status = state_->StartSaving();
  if (!absl::IsDeadlineExceeded(status)) status.Update(state_->run->Wait());
  return state_->Saved(status);
}

}  // namespace gradwire
