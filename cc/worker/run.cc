#include "cc/worker/run.h"

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <vector>

#include "absl/algorithm/container.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/flattener.h"
#include "cc/checkpoint/state_names.h"
#include "cc/client/cluster.h"
#include "cc/local/model_ties.h"
#include "cc/local/replicas.h"
#include "cc/local/step_boundary.h"
#include "cc/plan/plan.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"
#include "cc/worker/job_spec.h"
#include "cc/worker/loss_scale.h"
#include "cc/worker/model_state.h"
#include "cc/worker/table_checkpoints.h"

namespace gradwire {
namespace {

constexpr int kMostRejoins = 3;

absl::Status Refusal(const NotFinite& found, bool is_late = false) {
  return AboutParameter(
      found.parameter,
      Invalid(found.in_buffer ? "the forward pass has left a NaN or an infinity in this buffer"
                              : "its gradient holds a NaN or an infinity",
              found.worker ? absl::StrCat(" on worker ", *found.worker) : "",
              found.in_buffer ? "" : ", or is too large to square",
              is_late ? ". This was in an earlier step, since a GPU reports late. That" : ". The",
              " step was not applied and the gradients were cleared, so training can go on. "
              "Check the data and the learning rate, or have such steps skipped"));
}

Clearing ClearingOf(const RunOptions& options) {
  if (options.release_gradients) return Clearing::kRelease;
  return options.lazy_zeros ? Clearing::kLazyZeros : Clearing::kZero;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Run>> Run::Create(std::shared_ptr<Local> local, RunOptions options,
                                                 std::function<void()> on_summons) {
  if (options.clip_global_norm) GRADWIRE_RETURN_IF_ERROR(CheckMaxNorm(*options.clip_global_norm));
  GRADWIRE_RETURN_IF_ERROR(CheckJobOptions(local->shard().optimizer(), options));
  // With no link, there is nothing to choose.
  if (options.compression && options.compression->automatic && options.cluster.IsAlone())
    options.compression.reset();
  if (options.checkpoint && options.checkpoint->files == &FileSystem::Posix() &&
      options.cluster.files) {
    GRADWIRE_ASSIGN_OR_RETURN(options.checkpoint->files, options.cluster.files(options.cluster));
  }
  auto run = absl::WrapUnique(new Run(std::move(local), std::move(options)));
  Training& training = run->training_;
  training.on_summons = std::move(on_summons);
  training.ballot.mutable_position()->set_update_count(
      training.local->shard().optimizer().begin_count);
  if (const std::optional<LossScaling>& scaling = training.options.loss_scaling)
    *training.ballot.mutable_position()->mutable_loss_scale() = StartingScale(*scaling);
  if (!training.options.checkpoint) return run;

  const CheckpointOptions& checkpoint = training.checkpoint;
  if (checkpoint.every_steps < 0)
    return Invalid("the steps between checkpoints must be at least 0");
  if (checkpoint.timeout <= absl::ZeroDuration()) return Invalid("the timeout must be above 0");
  GRADWIRE_ASSIGN_OR_RETURN(
      training.folder, CheckpointFolder::Open(*checkpoint.files, checkpoint.folder, checkpoint.keep,
                                              training.options.cluster.rank));
  return run;
}

proto::RunReport Run::TakeReport() {
  if (exchanges()) *training_.report.mutable_traffic() = training_.ballot.traffic();
  training_.report.set_choice(position().choice());
  return std::exchange(training_.report, {});
}

absl::Status Run::Begin(ModelSpan model, bool too_late) {
  if (!training_.folder && !exchanges()) return absl::OkStatus();
  if (begun_) return absl::FailedPreconditionError("this run has already begun");
  GRADWIRE_RETURN_IF_ERROR(CheckStorable(model));
  if (too_late && in_cluster()) {
    return absl::FailedPreconditionError(
        "a worker must get the job's weights before its first forward pass. First call "
        "Trainer.initialize or BlockOptimizer.resume in Java, or Resume in C++");
  }
  training_.report.Clear();
  for (const ModelTensor& each : model) {
    for (const at::Tensor& replica : each.replicas) handover_.Watch(replica.device());
  }
  // What the buffers start as says which may be infinite, and which have changed their shapes.
  if (!too_late) training_.boundary.Amend(model);
  if (training_.folder) {
    training_.boundary.WatchGenerator(at::kCPU);
    for (const ModelTensor& each : model) {
      for (const at::Tensor& replica : each.replicas)
        training_.boundary.WatchGenerator(replica.device());
    }
  }

  if (!exchanges()) {
    GRADWIRE_RETURN_IF_ERROR(ResumeAlone(model, too_late));
  } else if (in_cluster() || training_.folder) {
    GRADWIRE_RETURN_IF_ERROR(Join(model, too_late));
    // The first worker gives the shards its own. Others need theirs only to run the optimizer.
    training_.report.set_brings_moments(training_.options.cluster.rank == 0 ||
                                        seat_->client().plan().terms.workers_optimize);
    // With nothing to resume, the program may still load weights before its first step.
    if (!in_cluster() && !training_.report.has_run())
      GRADWIRE_RETURN_IF_ERROR(Leave(model, /*keep_moments=*/true));
  }
  if (training_.folder) training_.not_finite_already = NotFiniteAlready(model);
  RewindRandom();
  for (const auto& [name, bytes] : training_.attached) {
    const at::Tensor flat = bytes.contiguous();
    (*training_.report.mutable_attached())[name].assign(
        static_cast<const char*>(flat.const_data_ptr()), flat.nbytes());
  }
  begun_ = checks_rules_ = true;
  return absl::OkStatus();
}

absl::Status Run::ResumeAlone(ModelSpan model, bool too_late) {
  GRADWIRE_ASSIGN_OR_RETURN(std::optional<Checkpoint> found,
                            training_.folder->ReadNewest(
                                [&](absl::string_view message) { training_.env.Warn(message); }));
  if (!found) return absl::OkStatus();
  Flattener flattener(found->run, /*rank=*/0);
  for (auto& [part, tensors] : found->parts)
    GRADWIRE_RETURN_IF_ERROR(flattener.Add(part, std::move(tensors)));
  Checkpoint checkpoint = std::move(flattener).Finish();
  late_.TakeFrom(checkpoint, model);
  GRADWIRE_RETURN_IF_ERROR(ResumeWithTables(training_, found->path, model, [&] {
    return ResumeModel(checkpoint, model, training_.local->shard(), training_.checkpoint, too_late);
  }));
  if (checkpoint.run.has_exchange()) training_.env.Warn(FlattenedWarning(checkpoint.run));
  training_.restored_random = checkpoint.parts[kRandomPart];
  training_.attached = checkpoint.parts[kAttachedPart];
  training_.MoveTo(checkpoint.run, /*joined_late=*/false);
  return absl::OkStatus();
}

absl::Status Run::Claim(const ModelTensor& late) {
  if (!training_.folder) return absl::OkStatus();
  GRADWIRE_RETURN_IF_ERROR(CheckStorable({&late, 1}));
  GRADWIRE_RETURN_IF_ERROR(late_.Claim(late, training_.local->shard(), training_.checkpoint));
  Amend({&late, 1});
  return absl::OkStatus();
}

void Run::Attach(const std::string& name, absl::string_view bytes) {
  const at::Tensor tensor = HostZeros({static_cast<int64_t>(bytes.size())}, at::kByte);
  absl::c_copy(bytes, static_cast<char*>(tensor.mutable_data_ptr()));
  training_.attached[name] = tensor;
}

absl::Status Run::Join(ModelSpan model, bool too_late, const absl::Status& loss) {
  const bool may_resume = training_.folder && (in_cluster() || !begun_);
  absl::StatusOr<std::unique_ptr<Seat>> seat =
      Seat::Take(training_, model, may_resume, too_late, loss);
  // With two copies, another process's loss can undo a welcome.
  for (int tries = 0; tries < kMostRejoins && training_.options.cluster.copies > 1 && loss.ok() &&
                      absl::IsAborted(seat.status());
       ++tries)
    seat = Seat::Take(training_, model, may_resume, too_late, loss);
  GRADWIRE_ASSIGN_OR_RETURN(seat_, std::move(seat));
  return absl::OkStatus();
}

absl::Status Run::Recover(ModelSpan model) {
  if (!seat_ || !seat_->client().MayRejoin()) return absl::OkStatus();
  TakeBack(model);
  GRADWIRE_RETURN_IF_ERROR(Rejoin(model));
  return Mark(model);
}

absl::Status Run::Rejoin(ModelSpan model) {
  loss_ = seat_->client().status();
  Wait().IgnoreError();
  seat_.reset();
  training_.boundary.PutBack(model);
  if (training_.local->takes_turns()) {
    return loss_ = absl::FailedPreconditionError(absl::StrCat(
               loss_.message(),
               ". A worker with several optimizers cannot join again, since it "
               "cannot know whose turn it is. Start all the workers again, from the checkpoint"));
  }
  training_.env.Warn(absl::StrCat("This worker joins its job again: ", loss_.message(), "."));
  for (int tries = 0; tries < kMostRejoins && (absl::IsAborted(loss_) || absl::IsNotFound(loss_));
       ++tries)
    loss_ = Join(model, /*too_late=*/false, loss_);
  if (loss_.ok()) RewindRandom();
  return loss_;
}

// Makes sure of a seat. A worker that is alone can simply start another job, if it has none or its
// model has changed.
absl::Status Run::FollowModel(ModelSpan model) {
  if (in_cluster()) return CheckSeated();
  if (seat_) {
    const bool binds = seat_->Binds(model);
    if (binds && seat_->HasSameBuffers(model)) return absl::OkStatus();
    GRADWIRE_RETURN_IF_ERROR(binds ? seat_->Finish(model, {}, /*may_save=*/false) : Wait());
    // Not by Leave, which would end a loan.
    GRADWIRE_RETURN_IF_ERROR(std::exchange(seat_, nullptr)->Leave(model, /*keep_moments=*/true));
  }
  return Join(model, /*too_late=*/false);
}

absl::Status Run::CheckSeated() const {
  if (seat_ || !loss_.ok()) return loss_;
  return absl::FailedPreconditionError("this worker has not joined its job, or has left it");
}

bool Run::checks_finite() const {
  const RunOptions& options = training_.options;
  return options.check_finite || options.skip_non_finite || options.clip_global_norm ||
         options.loss_scaling || exchanges();
}

absl::Status Run::Mark(ModelSpan buffers) {
  return CatchAsStatus([&] {
    if (checks_finite() || training_.folder) training_.boundary.Mark(buffers);
    return absl::OkStatus();
  });
}

void Run::Amend(ModelSpan buffers) {
  if (checks_finite() || training_.folder) training_.boundary.Amend(buffers);
}

void Run::SetData(uint32_t fingerprint, uint64_t epoch, std::string position) {
  training_.ballot.set_data_fingerprint(fingerprint);
  training_.ballot.set_data_epoch(epoch);
  training_.ballot.set_data_position(std::move(position));
}

absl::StatusOr<StepResult> Run::Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                     ModelSpan buffers, ModelSpan model, const Turn& turn) {
  CatchUp();
  GRADWIRE_RETURN_IF_ERROR(CheckCanStep());
  divisor_ = turn.batches * loss_scale_.value_or(1);
  finished_ = false;
  Local& local = *training_.local;
  StepBoundary& boundary = training_.boundary;
  const std::optional<std::vector<Suspect>> suspects =
      turn.mode == Mode::kMayDefer ? PlanToDefer(parameters, buffers) : std::nullopt;
  std::optional<NotFinite> spoiled;
  if (const ModelTensor* buffer =
          checks_finite() && !suspects ? boundary.FindSpoiled(buffers) : nullptr)
    spoiled = {NameOf(*buffer), std::nullopt, /*in_buffer=*/true};
  const StepOptions options{count,
                            training_.options.clip_global_norm,
                            checks_finite(),
                            turn.mode == Mode::kMeasureOnly,
                            ClearingOf(training_.options),
                            spoiled ? &*spoiled : nullptr,
                            suspects ? &*suspects : nullptr,
                            divisor_,
                            /*in_job=*/exchanges()};
  absl::StatusOr<StepResult> result =
      exchanges() ? StepInJob(parameters, options, model) : local.Step(parameters, options);
  if (!result.ok())
    return !exchanges() && local.has_committed() ? NoteTorn(result.status()) : result.status();

  loss_scale_.reset();
  bool goes_on = true;
  if (const std::optional<DeferredStep>& deferred = result->deferred) {
    deferred_ = {*deferred, count};
    if (training_.folder) training_.unsaved = true;
    const absl::Status restored = CatchAsStatus([&] {
      boundary.PutBackIf(deferred->skip, buffers);
      return absl::OkStatus();
    });
    if (!restored.ok()) return NoteTorn(restored);
  } else if (!result->interrupted) {
    goes_on = Count(result->not_finite, count, turn.is_last);
  }
  if (const std::optional<NotFinite>& not_finite = result->not_finite) {
    std::vector<ModelTensor> all(buffers.begin(), buffers.end());
    for (const ParameterStep& each : parameters)
      all.push_back({"", {each.weights.begin(), each.weights.end()}, each.id});
    boundary.PutBack(BuffersToPutBack(all));
    if (!goes_on) return Refusal(*not_finite);
  }
  if (const absl::Status marked = Mark(buffers); !marked.ok()) return NoteTorn(marked);
  if (!result->not_finite && !result->interrupted) boundary.NoteStep();
  return result;
}

absl::Status Run::CheckCanStep() const {
  if (loan_) {
    return absl::FailedPreconditionError(
        "the model has the average of its weights, and cannot train until it has its own again");
  }
  if (training_.options.loss_scaling && !loss_scale_) {
    return absl::FailedPreconditionError(
        "this run scales its loss, but that of this step was not scaled. Train with Gradwire.fit, "
        "or pass each loss through scaleLoss in Java, or ScaleLoss in C++");
  }
  return torn_;
}

double Run::TakeLossScale() {
  if (!training_.options.loss_scaling) return 1;
  CatchUp();
  return loss_scale_.emplace(position().loss_scale().factor());
}

// A job votes on each step, and a checkpoint must know which step it holds. Those have to wait.
std::optional<std::vector<Suspect>> Run::PlanToDefer(absl::Span<const ParameterStep> parameters,
                                                     ModelSpan buffers) {
  const auto is_on_device = [&shard = training_.local->shard()](const ParameterStep& each) {
    return !each.weights.empty() && each.weights[0].defined() && !each.weights[0].is_cpu() &&
           shard.CheckId(each.id).ok() && !shard.TakesRows(each.id, each.weights[0]);
  };
  const int64_t every = training_.checkpoint.every_steps;
  if (!checks_finite() || exchanges() || parameters.empty() || training_.local->takes_turns() ||
      !absl::c_all_of(parameters, is_on_device) || WantsRecord() || CheckpointRequested() ||
      (every > 0 && (position().steps() + 1) % every == 0))
    return std::nullopt;
  return training_.boundary.Suspects(buffers,
                                     [this](const ModelTensor& buffer) { return NameOf(buffer); });
}

std::optional<StepResult> Run::CatchUp() {
  const auto step = std::exchange(deferred_, std::nullopt);
  if (!step) return std::nullopt;
  absl::StatusOr<StepResult> result =
      CatchAsStatus([&]() -> absl::StatusOr<StepResult> { return step->first.await(); });
  if (!result.ok()) {
    late_refusal_.Update(NoteTorn(result.status()));
    return std::nullopt;
  }
  const std::optional<NotFinite>& not_finite = result->not_finite;
  if (!Count(not_finite, step->second, /*is_last=*/true) && not_finite)
    late_refusal_.Update(Refusal(*not_finite, /*is_late=*/true));
  return *std::move(result);
}

void Run::TakeTurn() {
  // A device that has failed fails the work that follows too.
  CatchAsStatus([&] {
    handover_.TakeOver();
    return absl::OkStatus();
  }).IgnoreError();
}

std::string Run::NameOf(const ModelTensor& buffer) const {
  return buffer.id ? training_.local->shard().NameOf(*buffer.id) : buffer.name;
}

absl::StatusOr<StepResult> Run::StepInJob(absl::Span<const ParameterStep> parameters,
                                          const StepOptions& options, ModelSpan model) {
  GRADWIRE_RETURN_IF_ERROR(FollowModel(model));
  if (checks_rules_) GRADWIRE_RETURN_IF_ERROR(CheckRules(*training_.plan));
  checks_rules_ = false;
  training_.ballot.set_wants_checkpoint(CheckpointRequested());
  absl::StatusOr<StepResult> result = seat_->Step(parameters, options, model);
  if (result.ok()) return result;
  if (!seat_->client().MayRejoin())
    return Annotate(absl::StrCat("step ", position().steps() + 1), seat_->Guard(result.status()));

  GRADWIRE_RETURN_IF_ERROR(Rejoin(model));
  const c10::NoGradGuard no_grad;
  for (const ParameterStep& each : parameters) {
    Replicas replicas;
    if (replicas.Assign(each.weights, {}).ok()) ClearGradients({&replicas});
  }
  return StepResult{std::nullopt, 1, std::nullopt, /*interrupted=*/true};
}

bool Run::Count(const std::optional<NotFinite>& not_finite, int64_t count, bool is_last) {
  proto::Position& now = *training_.ballot.mutable_position();
  const bool applied = !not_finite;
  const bool skipped = not_finite && training_.Skips(*not_finite);
  if (const std::optional<LossScaling>& scaling = training_.options.loss_scaling) {
    if (applied) *now.mutable_loss_scale() = AfterApplied(*scaling, now.loss_scale());
    if (not_finite && !not_finite->in_buffer)
      *now.mutable_loss_scale() = AfterOverflow(now.loss_scale());
  }
  now.set_attempts(now.attempts() + 1);
  now.set_steps(now.steps() + (applied ? 1 : 0));
  now.set_skipped_steps(now.skipped_steps() + (skipped ? 1 : 0));
  if (applied) now.set_update_count(count);
  if (training_.folder) PlanToSave(applied, applied || skipped, is_last);
  return applied || skipped;
}

absl::Status Run::NoteTorn(const absl::Status& cause) {
  torn_ = absl::FailedPreconditionError(absl::StrCat(
      "a step failed half way (", cause.message(),
      "), so this run can neither go on nor be saved. Start it again, from its last checkpoint"));
  return {cause.code(), torn_.message()};
}

absl::StatusOr<Payloads> Run::Gather(const std::string& purpose, std::string payload) {
  const Cluster& cluster = training_.options.cluster;
  if (!in_cluster() || !begun_) return GatherOnce(cluster, purpose, std::move(payload));
  GRADWIRE_RETURN_IF_ERROR(CheckPayload(cluster, payload));
  GRADWIRE_RETURN_IF_ERROR(CheckSeated());
  GRADWIRE_ASSIGN_OR_RETURN(const auto all, seat_->Gather(purpose, payload));
  return ByRank(all);
}

}  // namespace gradwire
