#include "cc/worker/parameter_server.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <exception>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "cc/base/atomic_file.h"
#include "cc/base/errors.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/local/replicas.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/safetensors.h"
#include "cc/worker/freezing.h"
#include "cc/worker/model_state.h"
#include "cc/worker/recipe_book.h"
#include "cc/worker/run.h"
#include "cc/worker/shared_run.h"
#include "proto/checkpoint.pb.h"
#include "proto/run.pb.h"

namespace gradwire {

namespace {

// Has TorchScript run its graphs as they are written, on this thread. It otherwise rewrites each
// after the first passes of a process, so a run that resumes would round otherwise.
class WrittenGraphs {
 public:
  WrittenGraphs() { torch::jit::setGraphExecutorOptimize(false); }
  WrittenGraphs(const WrittenGraphs&) = delete;
  WrittenGraphs& operator=(const WrittenGraphs&) = delete;
  ~WrittenGraphs() { torch::jit::setGraphExecutorOptimize(optimized_); }

 private:
  const bool optimized_ = torch::jit::getGraphExecutorOptimize();
};

}  // namespace

// What Run cannot see of a C++ program. All of it is read and written in the run's turn.
struct ParameterServer::State {
  explicit State(std::vector<Recipe> all) : recipes(std::move(all)) {}

  absl::Status Add(Run& run, ModelTensor tensor) {
    if (!names.insert(tensor.name).second)
      return AboutParameter(tensor.name,
                            absl::AlreadyExistsError("this name is already registered"));
    if (!tensor.is_buffer) {
      GRADWIRE_ASSIGN_OR_RETURN(tensor.id, local->shard().Declare(tensor.name));
    }
    run.Amend({&model.emplace_back(std::move(tensor)), 1});
    return absl::OkStatus();
  }

  absl::Status Begin(Run& run, bool too_late) {
    GRADWIRE_RETURN_IF_ERROR(recipes.Follow(model, *local));
    GRADWIRE_RETURN_IF_ERROR(run.Begin(model, too_late));
    begun = true;
    TakeReport(run);
    return run.Record(model, Snapshot(run));
  }

  proto::RunReport TakeReport(Run& run) {
    proto::RunReport report = run.TakeReport();
    if (report.has_run()) {
      freezing.Restore(report.run(), model);
      recipes.Restore(report.run());
      if (!report.joined_late()) user_state = report.run().user_state();
      progress = {0, 0, std::nullopt, user_state};
    }
    progress.bytes_up = report.traffic().up();
    progress.bytes_down = report.traffic().down();
    progress.dense_bytes = report.traffic().dense();
    progress.chosen_compression = report.choice();
    return report;
  }

  // Returns the run's position, with any step that was deferred.
  const proto::Position& CatchUp(Run& run) {
    if (const std::optional<StepResult> result = run.CatchUp())
      progress.gradient_norm = result->gradient_norm;
    return run.position();
  }

  proto::RunState Snapshot(Run& run) {
    proto::RunState saved;
    if (CatchUp(run).steps() > 0) freezing.Observe(model);
    freezing.Save(saved);
    recipes.Save(saved);
    saved.set_update_count(run.position().update_count());
    saved.set_user_state(progress.user_state);
    return saved;
  }

  absl::Status Step(Run& run, std::optional<absl::string_view> optimizer, Schedule schedule) {
    GRADWIRE_ASSIGN_OR_RETURN(const int recipe, recipes.Find(optimizer));
    if (!begun) GRADWIRE_RETURN_IF_ERROR(Begin(run, /*too_late=*/true));
    GRADWIRE_RETURN_IF_ERROR(recipes.Follow(model, *local));
    const int64_t next = recipes.CountOf(recipe, CatchUp(run).update_count()) + 1;
    step.clear();
    for (const auto& [name, replicas, id, is_buffer] : model) {
      if (id && replicas[0].requires_grad() && recipes.RecipeOf(*id) == recipe)
        step.push_back({*id, schedule(name, next), replicas});
    }
    freezing.Observe(model);
    if (run.in_cluster()) {
      proto::RunState for_newcomers;
      freezing.Save(for_newcomers);
      run.SetData(/*fingerprint=*/0, /*epoch=*/0, for_newcomers.SerializeAsString());
    }
    const absl::StatusOr<StepResult> result =
        run.Step(step, next, model, model, {Run::Mode::kMayDefer, 1, recipes.IsLast(recipe)});
    if (result.ok() && !result->not_finite && !result->interrupted) recipes.SetCount(recipe, next);
    if (run.exchanges()) TakeReport(run);
    GRADWIRE_RETURN_IF_ERROR(result.status());
    if (!result->interrupted) {
      progress.gradient_norm = result->gradient_norm;
      progress.user_state = user_state;
    }
    if (run.WantsRecord()) GRADWIRE_RETURN_IF_ERROR(run.Record(model, Snapshot(run)));
    return run.TakeRefusal();
  }

  RecipeBook recipes;
  std::optional<WrittenGraphs> graphs;
  std::shared_ptr<Local> local;
  std::vector<ModelTensor> model;
  absl::flat_hash_set<std::string> names;
  Freezing freezing;
  std::vector<ParameterStep> step;
  const int exceptions_at_start = std::uncaught_exceptions();
  bool begun = false;
  // But for the counts, which are the run's.
  Progress progress;
  std::string user_state;
  std::unique_ptr<SharedRun> shared;
};

absl::StatusOr<std::unique_ptr<ParameterServer>> ParameterServer::Create(
    const Optimizer& optimizer, const RunOptions& options) {
  return Create(Recipe(optimizer), options);
}

absl::StatusOr<std::unique_ptr<ParameterServer>> ParameterServer::Create(
    const Recipe& recipe, const RunOptions& options) {
  return CreateSeveral({recipe}, options);
}

absl::StatusOr<std::unique_ptr<ParameterServer>> ParameterServer::CreateSeveral(
    std::vector<Recipe> recipes, const RunOptions& options) {
  GRADWIRE_RETURN_IF_ERROR(CheckRecipes(recipes));
  const auto local = std::make_shared<Local>(recipes[0].optimizer);
  auto state = std::make_unique<State>(std::move(recipes));
  state->local = local;
  if (options.checkpoint) state->graphs.emplace();
  GRADWIRE_ASSIGN_OR_RETURN(state->shared, SharedRun::Create(state->local, options));
  return absl::WrapUnique(new ParameterServer(std::move(state)));
}

ParameterServer::ParameterServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

ParameterServer::~ParameterServer() {
  const absl::Status status = state_->shared->Call([&state = *state_](Run& run) {
    proto::Signs signs;
    signs.set_failed(std::uncaught_exceptions() > state.exceptions_at_start);
    signs.set_mid_batch(run.in_cluster() && AnyHasGradient(state.model));
    absl::Status ended = run.End(state.model, state.Snapshot(run), signs);
    ended.Update(run.Leave(state.model, /*keep_moments=*/false));
    ended.Update(run.TakeRefusal());
    return ended;
  });
  if (!status.ok()) state_->shared->env().Warn(status.message());
}

absl::Status ParameterServer::Register(std::string name, std::vector<at::Tensor> replicas) {
  GRADWIRE_RETURN_IF_ERROR(
      AboutParameter(name, CatchAsStatus([&] { return Replicas().Assign(replicas, {}); })));
  return state_->shared->Call(
      [&](Run& run) { return state_->Add(run, {std::move(name), std::move(replicas)}); });
}

absl::Status ParameterServer::RegisterBuffer(std::string name, std::vector<at::Tensor> replicas) {
  const auto is_alike = [&](const at::Tensor& each) {
    return each.defined() && each.layout() == at::kStrided && each.sizes() == replicas[0].sizes();
  };
  if (replicas.empty() || !absl::c_all_of(replicas, is_alike)) {
    return Invalid("buffer \"", name, "\" needs replicas that are dense and of one shape");
  }
  return state_->shared->Call([&](Run& run) {
    return state_->Add(run,
                       {std::move(name), std::move(replicas), std::nullopt, /*is_buffer=*/true});
  });
}

absl::Status ParameterServer::Resume() {
  return state_->shared->Call([&](Run& run) {
    GRADWIRE_RETURN_IF_ERROR(state_->Begin(run, /*too_late=*/false));
    return run.Mark(state_->model);
  });
}

absl::Status ParameterServer::Step(double rate) {
  return Step([rate](absl::string_view /*name*/, int64_t /*count*/) { return rate; });
}

absl::Status ParameterServer::Step(Schedule schedule) {
  return state_->shared->Call([&](Run& run) { return state_->Step(run, std::nullopt, schedule); });
}

absl::Status ParameterServer::Step(absl::string_view optimizer, double rate) {
  return Step(optimizer, [rate](absl::string_view /*name*/, int64_t /*count*/) { return rate; });
}

absl::Status ParameterServer::Step(absl::string_view optimizer, Schedule schedule) {
  return state_->shared->Call([&](Run& run) { return state_->Step(run, optimizer, schedule); });
}

absl::Status ParameterServer::ZeroGradients(absl::string_view optimizer) {
  return state_->shared->Call([&, &state = *state_](const Run& /*run*/) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const int recipe, state.recipes.Find(optimizer));
    GRADWIRE_RETURN_IF_ERROR(state.recipes.Follow(state.model, *state.local));
    const c10::NoGradGuard no_grad;
    for (const auto& [name, weights, id, is_buffer] : state.model) {
      if (!id || state.recipes.RecipeOf(*id) != recipe || !weights[0].requires_grad()) continue;
      Replicas replicas;
      GRADWIRE_RETURN_IF_ERROR(AboutParameter(name, replicas.Assign(weights, {})));
      ClearGradients({&replicas});
    }
    return absl::OkStatus();
  });
}

at::Tensor ParameterServer::ScaleLoss(const at::Tensor& loss) {
  const double scale = state_->shared->Call([&](Run& run) {
    state_->CatchUp(run);
    return run.TakeLossScale();
  });
  return scale == 1 ? loss : loss.to(ComputeType(loss.scalar_type())).mul(scale);
}

absl::StatusOr<std::string> ParameterServer::DescribeGroups() {
  return state_->shared->Call([&](const Run& /*run*/) -> absl::StatusOr<std::string> {
    GRADWIRE_RETURN_IF_ERROR(state_->recipes.Follow(state_->model, *state_->local));
    return state_->recipes.Describe();
  });
}

absl::Status ParameterServer::WithEma(absl::FunctionRef<void()> use) {
  const auto lend = [&](Run& run) {
    GRADWIRE_RETURN_IF_ERROR(state_->recipes.Follow(state_->model, *state_->local));
    return run.LendEma(state_->model);
  };
  GRADWIRE_RETURN_IF_ERROR(state_->shared->Call(lend));
  const auto take_back = [&] {
    return state_->shared->Call([&](Run& run) {
      run.TakeBack(state_->model);
      return absl::OkStatus();
    });
  };
  absl::Cleanup if_it_throws = [&] { take_back().IgnoreError(); };
  use();
  std::move(if_it_throws).Cancel();
  return take_back();
}

absl::Status ParameterServer::SaveEma(const std::string& file) {
  absl::Status written;
  GRADWIRE_RETURN_IF_ERROR(WithEma([&] {
    written = state_->shared->Call([&](const Run& /*run*/) {
      TensorMap tensors;
      for (const ModelTensor& each : state_->model) tensors[each.name] = each.replicas[0];
      return WriteAtomically(FileSystem::Posix(), file,
                             [&](ByteSink& sink) { return WriteSafetensors(tensors, sink); });
    });
  }));
  return written;
}

int64_t ParameterServer::count() const {
  return state_->shared->Call([&](Run& run) { return state_->CatchUp(run).update_count(); });
}

ParameterServer::Progress ParameterServer::progress() const {
  return state_->shared->Call([&](Run& run) {
    const proto::Position& position = state_->CatchUp(run);
    Progress progress = state_->progress;
    progress.steps = position.steps();
    progress.skipped_steps = position.skipped_steps();
    if (position.has_loss_scale()) progress.loss_scale = position.loss_scale().factor();
    return progress;
  });
}

void ParameterServer::SetUserState(std::string state) {
  state_->shared->Call([&](const Run& /*run*/) { state_->user_state = std::move(state); });
}

absl::Status ParameterServer::SaveCheckpoint() {
  return state_->shared->Call(
      [&](Run& run) { return run.Save(state_->model, state_->Snapshot(run)); });
}

absl::StatusOr<bool> ParameterServer::KeepIfBest(double metric, bool lower_is_better) {
  return state_->shared->Call([&](Run& run) -> absl::StatusOr<bool> {
    proto::RunState state = state_->Snapshot(run);
    state.set_metric(metric);
    GRADWIRE_RETURN_IF_ERROR(run.KeepIfBest(state_->model, std::move(state), lower_is_better));
    return state_->TakeReport(run).is_best();
  });
}

void ParameterServer::RequestCheckpoint() { state_->shared->out_of_turn().RequestCheckpoint(); }

bool ParameterServer::CheckpointRequested() const {
  return state_->shared->out_of_turn().CheckpointRequested();
}

absl::Status ParameterServer::Stop() {
  if (Run& run = state_->shared->out_of_turn(); run.in_cluster())
    return CatchAsStatus([&] { return run.Stop(); });
  return state_->shared->Call([&](Run& run) {
    const absl::Status status = run.Flush(state_->model, state_->Snapshot(run));
    return run.IsSaved() ? absl::OkStatus() : status;
  });
}

absl::Status ParameterServer::Finish() {
  return state_->shared->Call([&](Run& run) {
    absl::Status status = run.Finish(state_->model, state_->Snapshot(run));
    state_->TakeReport(run);
    if (status.ok()) status = run.TakeRefusal();
    return status;
  });
}

absl::StatusOr<TensorMap> ParameterServer::Result() {
  return state_->shared->Call([&](Run& run) { return run.Result(state_->model); });
}

absl::StatusOr<std::map<int, std::string>> ParameterServer::AllGather(std::string bytes) {
  return state_->shared->Call(
      [&](Run& run) { return run.Gather("sharing a value", std::move(bytes)); });
}

}  // namespace gradwire
