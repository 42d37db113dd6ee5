#include "cc/worker/parameter_server.h"

#include <atomic>
#include <exception>
#include <iostream>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/errors.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/local/replicas.h"
#include "cc/worker/freezing.h"
#include "cc/worker/run.h"
#include "proto/checkpoint.pb.h"
#include "proto/run.pb.h"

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
    GRADWIRE_RETURN_IF_ERROR(Reported(run->Resume(model, too_late)));
    begun = true;
    Rest();
    return absl::OkStatus();
  }

  // Takes in what the run has to tell, and passes `status` on.
  absl::Status Reported(absl::Status status) {
    const proto::RunReport report = run->TakeReport();
    for (const std::string& warning : report.warnings()) PrintWarning(warning);
    if (report.has_run()) {
      count = report.run().update_count();
      freezing.Restore(report.run(), model);
      if (!report.joined_late()) user_state = report.run().user_state();
      progress = {report.run().step(), report.run().skipped_steps(), std::nullopt, user_state};
    }
    progress.bytes_up = report.traffic().up();
    progress.bytes_down = report.traffic().down();
    progress.dense_bytes = report.traffic().dense();
    return status;
  }

  proto::RunState Record() {
    proto::RunState saved;
    if (progress.steps > 0) freezing.Observe(model);
    freezing.Save(saved);
    saved.set_step(progress.steps);
    saved.set_skipped_steps(progress.skipped_steps);
    saved.set_update_count(count);
    saved.set_user_state(progress.user_state);
    return saved;
  }

  void Rest() {
    if (in_cluster && checkpoint) run->Rest(Record(), unsaved);
  }

  absl::Status StartSaving() { return Saved(run->Save(model, Record())); }

  absl::Status Save() {
    absl::Status status = StartSaving();
    if (!absl::IsDeadlineExceeded(status)) status.Update(run->Wait());
    return Saved(status);
  }

  absl::Status Finish() {
    if (run->exchanges()) {
      absl::Status status = Reported(Saved(run->Finish(model, Record(), unsaved)));
      status.Update(run->Mark(model));
      return status;
    }
    absl::Status status = run->Wait();
    if (checkpoint && (unsaved || !status.ok())) status.Update(Save());
    return status;
  }

  bool IsMidBatch() const {
    return absl::c_any_of(model, [](const ModelTensor& each) {
      return HasGradient(each.replicas[0], /*other_than_zeros=*/true);
    });
  }

  absl::Status Saved(absl::Status status) {
    unsaved = !status.ok();
    return status;
  }

  absl::Mutex mutex;
  std::shared_ptr<Local> local;
  std::unique_ptr<Run> run;
  std::optional<CheckpointOptions> checkpoint;

  std::vector<ModelTensor> model;
  absl::flat_hash_set<std::string> names;
  Freezing freezing;
  std::vector<ParameterStep> step;

  bool in_cluster = false;
  const int exceptions_at_start = std::uncaught_exceptions();
  std::atomic<uint64_t> requests = 0;
  std::atomic<uint64_t> answered_requests = 0;
  bool begun = false;
  bool unsaved = false;
  int64_t count = 0;
  Progress progress;
  std::string user_state;
};

absl::StatusOr<std::unique_ptr<ParameterServer>> ParameterServer::Create(
    const Optimizer& optimizer, const RunOptions& options) {
  auto state = std::make_unique<State>();
  GRADWIRE_ASSIGN_OR_RETURN(state->local, Local::Create(optimizer));
  GRADWIRE_ASSIGN_OR_RETURN(state->run, Run::Create(state->local, options));
  state->checkpoint = options.checkpoint;
  state->in_cluster = !options.cluster.IsAlone();
  state->count = optimizer.begin_count;
  return absl::WrapUnique(new ParameterServer(std::move(state)));
}

ParameterServer::ParameterServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

ParameterServer::~ParameterServer() {
  const absl::Status status = CatchAsStatus([&state = *state_] {
    if (state.in_cluster && (std::uncaught_exceptions() > state.exceptions_at_start ||
                             (state.IsMidBatch() && !state.run->AllCloseAlike()))) {
      state.run->Abandon("it stopped in the middle of a batch, or on an exception");
      return state.Reported(absl::OkStatus());
    }
    absl::Status finished = state.Finish();
    finished.Update(state.run->Leave(state.model, /*keep_moments=*/false));
    return finished;
  });
  if (!status.ok()) PrintWarning(status.message());
}

absl::Status ParameterServer::Register(std::string name, std::vector<at::Tensor> replicas) {
  GRADWIRE_RETURN_IF_ERROR(
      AboutParameter(name, CatchAsStatus([&] { return Replicas().Assign(replicas, {}); })));
  const absl::MutexLock lock(&state_->mutex);
  GRADWIRE_RETURN_IF_ERROR(state_->Claim(name));
  GRADWIRE_ASSIGN_OR_RETURN(const ParameterId id, state_->local->shard().Declare(name));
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
  state_->model.push_back({std::move(name), std::move(replicas), std::nullopt, /*is_buffer=*/true});
  return state_->run->Amend({&state_->model.back(), 1});
}

absl::Status ParameterServer::Resume() {
  const absl::MutexLock lock(&state_->mutex);
  GRADWIRE_RETURN_IF_ERROR(state_->Begin(/*too_late=*/false));
  return state_->run->Mark(state_->model);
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
  for (const auto& [name, replicas, id, is_buffer] : state.model) {
    if (id && replicas[0].requires_grad())
      state.step.push_back({*id, schedule(name, next), replicas});
  }
  state.freezing.Observe(state.model);
  if (state.in_cluster) {
    proto::RunState for_newcomers;
    state.freezing.Save(for_newcomers);
    state.run->SetData(/*fingerprint=*/0, /*epoch=*/0, for_newcomers.SerializeAsString());
  }
  const absl::StatusOr<StepResult> result =
      state.run->Step(state.step, next, state.model, state.model);
  GRADWIRE_RETURN_IF_ERROR(state.run->exchanges() ? state.Reported(result.status())
                                                  : result.status());
  if (result->interrupted) {
    state.Rest();
    return absl::OkStatus();
  }
  state.progress.gradient_norm = result->gradient_norm;
  state.progress.user_state = state.user_state;
  state.unsaved = true;
  if (result->not_finite) {
    ++state.progress.skipped_steps;
  } else {
    state.count = next;
    ++state.progress.steps;
  }

  state.Rest();

  const int64_t every = state.checkpoint ? state.checkpoint->every_steps : 0;
  const uint64_t requests = state.requests;
  const bool requested = requests > state.answered_requests;
  const bool due = state.run->exchanges() ? result->save_now
                                          : requested || (!result->not_finite && every > 0 &&
                                                          state.progress.steps % every == 0);
  if (!due) return state.run->Idle() ? state.run->Wait() : absl::OkStatus();
  if (!requested) return state.StartSaving();
  const absl::Cleanup done = [&] { state.answered_requests = requests; };
  return state.Save();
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
  return state_->Save();
}

void ParameterServer::RequestCheckpoint() {
  if (state_->checkpoint) ++state_->requests;
  state_->run->RequestCheckpoint();
}

bool ParameterServer::CheckpointRequested() const {
  return state_->requests > state_->answered_requests;
}

absl::Status ParameterServer::Stop() {
  if (state_->in_cluster) return state_->run->Stop();
  const absl::MutexLock lock(&state_->mutex);
  const absl::Status status = state_->run->Wait();
  return state_->checkpoint && (state_->unsaved || !status.ok()) ? state_->Save() : status;
}

absl::Status ParameterServer::Finish() {
  const absl::MutexLock lock(&state_->mutex);
  return state_->Finish();
}

absl::StatusOr<TensorMap> ParameterServer::Result() {
  const absl::MutexLock lock(&state_->mutex);
  return state_->run->Result(state_->model);
}

absl::StatusOr<std::map<int, std::string>> ParameterServer::AllGather(std::string bytes) {
  const absl::MutexLock lock(&state_->mutex);
  return state_->run->Gather("sharing a value", std::move(bytes));
}

}  // namespace gradwire
