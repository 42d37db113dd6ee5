#include "cc/worker/run.h"

#include <set>
#include <string>
#include <utility>

#include "absl/memory/memory.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"

namespace gradwire {
namespace {

// A tensor that is infinite before any step, such as an attention mask, is meant
// to be.
std::set<std::string> NotFiniteAlready(ModelSpan model) {
  std::set<std::string> names;
  for (const auto& [name, replicas, id] : model) {
    if (!replicas[0].requires_grad() && !IsFinite(replicas[0])) names.insert(name);
  }
  return names;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Run>> Run::Create(std::shared_ptr<LocalPair> pair,
                                                 RunOptions options) {
  if (options.clip_global_norm) GRADWIRE_RETURN_IF_ERROR(CheckMaxNorm(*options.clip_global_norm));
  auto run = absl::WrapUnique(new Run(std::move(pair), std::move(options)));
  if (const std::optional<CheckpointOptions>& checkpoint = run->options_.checkpoint) {
    if (checkpoint->every_steps < 0)
      return Invalid("the steps between checkpoints must be at least 0");
    if (checkpoint->timeout <= absl::ZeroDuration()) return Invalid("the timeout must be above 0");
    GRADWIRE_ASSIGN_OR_RETURN(
        run->folder_,
        CheckpointFolder::Open(*checkpoint->files, checkpoint->folder, checkpoint->keep));
  }
  return run;
}

Run::Run(std::shared_ptr<LocalPair> pair, RunOptions options)
    : pair_(std::move(pair)),
      options_(std::move(options)),
      checks_finite_(options_.check_finite || options_.skip_non_finite ||
                     options_.clip_global_norm) {}

absl::StatusOr<std::optional<proto::RunState>> Run::Resume(ModelSpan model, bool too_late,
                                                           Warn warn) {
  if (!options_.checkpoint) return std::nullopt;
  if (!folder_) return absl::FailedPreconditionError("this run has already begun");
  const CheckpointOptions& options = *options_.checkpoint;
  return CatchAsStatus([&]() -> absl::StatusOr<std::optional<proto::RunState>> {
    boundary_.WatchGenerator(at::kCPU);
    for (const ModelTensor& each : model) {
      for (const at::Tensor& replica : each.replicas) boundary_.WatchGenerator(replica.device());
    }
    GRADWIRE_ASSIGN_OR_RETURN(std::optional<Checkpoint> checkpoint, folder_->ReadNewest(warn));
    std::optional<proto::RunState> state;
    if (checkpoint) {
      const std::string context =
          absl::StrCat("cannot resume from step ", checkpoint->run.step(), " in ", options.folder);
      if (too_late) {
        return absl::FailedPreconditionError(
            absl::StrCat(context,
                         " once training has begun. First call Trainer.initialize or "
                         "BlockOptimizer.resume in Java, or Resume in C++"));
      }
      GRADWIRE_RETURN_IF_ERROR(Annotate(
          context, RestoreModel(*checkpoint, model, *pair_, options.allow_optimizer_change)));
      resumed_random_ = checkpoint->parts[kRandomPart];
      boundary_.SetGenerators(resumed_random_);
      state = checkpoint->run;
    }
    std::set<std::string> may_be_infinite = NotFiniteAlready(model);
    writer_ = std::make_unique<BackgroundWriter>(std::move(folder_), options.timeout,
                                                 std::move(may_be_infinite));
    return state;
  });
}

absl::Status Run::RewindRandom() {
  return CatchAsStatus([&] {
    boundary_.SetGenerators(resumed_random_);
    return absl::OkStatus();
  });
}

absl::Status Run::Mark(TensorSpan buffers) {
  if (!checks_finite_ && !options_.checkpoint) return absl::OkStatus();
  return CatchAsStatus([&] {
    boundary_.Mark(buffers);
    return absl::OkStatus();
  });
}

absl::StatusOr<StepResult> Run::Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                     TensorSpan buffers, bool measure_only) {
  GRADWIRE_ASSIGN_OR_RETURN(StepResult result, pair_->worker->Step(parameters, count,
                                                                   {options_.clip_global_norm,
                                                                    checks_finite_, measure_only}));
  if (result.not_finite) {
    GRADWIRE_RETURN_IF_ERROR(CatchAsStatus([&] {
      for (const at::Tensor& buffer : buffers) Overwrite(buffer, boundary_.AsMarked(buffer));
      return absl::OkStatus();
    }));
    if (!options_.skip_non_finite) {
      return AboutParameter(
          *result.not_finite,
          Invalid(
              "its gradient holds a NaN or an infinity. The step was not applied and the gradients "
              "were cleared, so training can go on. Check the data and the learning rate, or have "
              "such steps skipped"));
    }
  }
  GRADWIRE_RETURN_IF_ERROR(Mark(buffers));
  return result;
}

absl::Status Run::Save(ModelSpan model, proto::RunState state) {
  if (!writer_)
    return absl::FailedPreconditionError(
        "no checkpoint folder was given, or the run has not begun");
  return CatchAsStatus([&] {
    Checkpoint checkpoint{std::move(state), {}};
    CaptureModel(model, *pair_, boundary_, checkpoint);
    return writer_->Start(checkpoint);
  });
}

}  // namespace gradwire
