#include "cc/worker/run.h"

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/algorithm/choice.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/checkpoint/flattener.h"
#include "cc/checkpoint/state_names.h"
#include "cc/client/client.h"
#include "cc/local/model_ties.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"
#include "cc/worker/foresight.h"
#include "cc/worker/job_spec.h"
#include "cc/worker/model_state.h"
#include "proto/cluster.pb.h"

namespace gradwire {
namespace {

// A gathering is for small values, and every worker gets them all in one message.
constexpr size_t kMostGatheredBytes = 8 << 20;

absl::Status CheckPayload(const Cluster& cluster, absl::string_view payload) {
  const size_t most = kMostGatheredBytes / cluster.workers;
  if (payload.size() <= most) return absl::OkStatus();
  return Invalid("each of ", cluster.workers, " workers may share ", most,
                 " bytes, but this one has ", payload.size());
}

absl::Status Refusal(const NotFinite& found) {
  return AboutParameter(
      found.parameter,
      Invalid(found.in_buffer ? "the forward pass has left a NaN or an infinity in this buffer"
                              : "its gradient holds a NaN or an infinity",
              found.worker ? absl::StrCat(" on worker ", *found.worker) : "",
              found.in_buffer ? "" : ", or is too large to square",
              ". The step was not applied and the gradients were cleared, so training can go on. "
              "Check the data and the learning rate, or have such steps skipped"));
}

std::map<int, std::string> ByRank(absl::Span<const proto::Contribution> all) {
  std::map<int, std::string> payloads;
  for (const proto::Contribution& each : all)
    payloads[static_cast<int>(each.rank())] = each.payload();
  return payloads;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Run>> Run::Create(std::shared_ptr<Local> local, RunOptions options) {
  if (options.clip_global_norm) GRADWIRE_RETURN_IF_ERROR(CheckMaxNorm(*options.clip_global_norm));
  GRADWIRE_RETURN_IF_ERROR(CheckJobOptions(local->shard().optimizer(), options));
  auto run = absl::WrapUnique(new Run(std::move(local), std::move(options)));
  if (const std::optional<CheckpointOptions>& checkpoint = run->options_.checkpoint) {
    if (checkpoint->every_steps < 0)
      return Invalid("the steps between checkpoints must be at least 0");
    if (checkpoint->timeout <= absl::ZeroDuration()) return Invalid("the timeout must be above 0");
    GRADWIRE_ASSIGN_OR_RETURN(run->folder_,
                              CheckpointFolder::Open(*checkpoint->files, checkpoint->folder,
                                                     checkpoint->keep, run->options_.cluster.rank));
  }
  if (run->options_.compression || !run->options_.cluster.IsAlone()) {
    const auto wake = [&attendant = run->attendant_] {
      if (attendant) attendant->Wake();
    };
    run->member_ = std::make_unique<Member>(
        Member::Context{*run->local_, run->boundary_, run->attached_, run->report_, wake},
        run->options_, run->folder_);
    run->checks_finite_ = true;
  }
  if (!run->options_.cluster.IsAlone()) {
    GRADWIRE_RETURN_IF_ERROR(CatchAsStatus([self = run.get()] {
      self->attendant_.emplace(EnvOf(self->options_.cluster), [self] { return self->Answer(); });
      return absl::OkStatus();
    }));
  }
  return run;
}

// The member's heartbeat wakes the attendant, which calls the member.
Run::~Run() {
  const std::scoped_lock lock(mutex_);
  member_.reset();
}

bool Run::Answer() {
  const std::scoped_lock lock(mutex_);
  return !member_ || (!lent_ && member_->Answer());
}

Run::Run(std::shared_ptr<Local> local, RunOptions options)
    : local_(std::move(local)),
      options_(std::move(options)),
      checks_finite_(options_.check_finite || options_.skip_non_finite ||
                     options_.clip_global_norm) {}

absl::Status Run::Resume(ModelSpan model, bool too_late) {
  const std::scoped_lock lock(mutex_);
  if (!options_.checkpoint && !member_) return absl::OkStatus();
  if (begun_) return absl::FailedPreconditionError("this run has already begun");
  return CatchAsStatus([&]() -> absl::Status {
    GRADWIRE_RETURN_IF_ERROR(CheckStorable(model));
    // What the buffers start as says which may be infinite, and which have changed their shapes.
    if (!too_late) boundary_.Amend(model);
    if (options_.checkpoint) {
      boundary_.WatchGenerator(at::kCPU);
      for (const ModelTensor& each : model) {
        for (const at::Tensor& replica : each.replicas) boundary_.WatchGenerator(replica.device());
      }
    }
    if (member_) {
      GRADWIRE_RETURN_IF_ERROR(member_->Begin(model, too_late));
    } else {
      GRADWIRE_RETURN_IF_ERROR(ResumeAlone(model, too_late));
    }
    GRADWIRE_RETURN_IF_ERROR(RewindRandom());
    for (const auto& [name, bytes] : attached_) {
      const at::Tensor flat = bytes.contiguous();
      (*report_.mutable_attached())[name].assign(static_cast<const char*>(flat.const_data_ptr()),
                                                 flat.nbytes());
    }
    begun_ = true;
    return absl::OkStatus();
  });
}

absl::Status Run::ResumeAlone(ModelSpan model, bool too_late) {
  if (!options_.checkpoint) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(
      std::optional<Checkpoint> found,
      folder_->ReadNewest([&](absl::string_view message) { report_.add_warnings(message); }));
  if (found) {
    Flattener flattener(found->run, /*rank=*/0);
    for (auto& [part, tensors] : found->parts)
      GRADWIRE_RETURN_IF_ERROR(flattener.Add(part, std::move(tensors)));
    Checkpoint checkpoint = std::move(flattener).Finish();
    late_.TakeFrom(checkpoint, model);
    GRADWIRE_RETURN_IF_ERROR(
        ResumeModel(checkpoint, model, local_->shard(), *options_.checkpoint, too_late));
    if (checkpoint.run.has_exchange()) report_.add_warnings(FlattenedWarning(checkpoint.run));
    resumed_random_ = checkpoint.parts[kRandomPart];
    attached_ = checkpoint.parts[kAttachedPart];
    *report_.mutable_run() = checkpoint.run;
  }
  not_finite_already_ = NotFiniteAlready(model);
  writer_ =
      std::make_unique<BackgroundWriter>(EnvOf(options_.cluster), options_.checkpoint->timeout);
  return absl::OkStatus();
}

proto::RunReport Run::TakeReport() {
  const std::scoped_lock lock(mutex_);
  if (member_) member_->Report();
  proto::RunReport report = std::exchange(report_, {});
  if (report.has_traffic()) *report_.mutable_traffic() = report.traffic();
  return report;
}

absl::Status Run::RewindRandom() {
  const std::scoped_lock lock(mutex_);
  return CatchAsStatus([&] {
    boundary_.SetGenerators(member_ ? member_->restored_random() : resumed_random_);
    return absl::OkStatus();
  });
}

absl::Status Run::Mark(ModelSpan buffers) {
  const std::scoped_lock lock(mutex_);
  if (!checks_finite_ && !options_.checkpoint) return absl::OkStatus();
  return CatchAsStatus([&] {
    boundary_.Mark(buffers);
    return absl::OkStatus();
  });
}

absl::Status Run::Amend(ModelSpan buffers) {
  const std::scoped_lock lock(mutex_);
  if (!checks_finite_ && !options_.checkpoint) return absl::OkStatus();
  return CatchAsStatus([&] {
    boundary_.Amend(buffers);
    return absl::OkStatus();
  });
}

absl::StatusOr<StepResult> Run::Step(absl::Span<const ParameterStep> parameters, int64_t count,
                                     ModelSpan buffers, ModelSpan model, bool measure_only) {
  const std::scoped_lock lock(mutex_);
  GRADWIRE_RETURN_IF_ERROR(torn_);
  absl::StatusOr<StepResult> result = CatchAsStatus([&]() -> absl::StatusOr<StepResult> {
    const std::optional<NotFinite> found = FindSpoiled(buffers);
    const NotFinite* spoiled = found ? &*found : nullptr;
    if (member_) return member_->Step(parameters, count, model, spoiled);
    absl::StatusOr<StepResult> alone =
        local_->Step(parameters, {count, options_.clip_global_norm, checks_finite_, measure_only,
                                  options_.release_gradients, spoiled});
    if (!alone.ok() && local_->has_committed()) return NoteTorn(alone.status());
    return alone;
  });
  if (!result.ok()) return result;
  if (const std::optional<NotFinite>& not_finite = result->not_finite) {
    GRADWIRE_RETURN_IF_ERROR(CatchAsStatus([&] {
      std::vector<ModelTensor> all(buffers.begin(), buffers.end());
      for (const ParameterStep& each : parameters)
        all.push_back({"", {each.weights.begin(), each.weights.end()}, each.id});
      boundary_.PutBack(BuffersToPutBack(all));
      return absl::OkStatus();
    }));
    if (!options_.skip_non_finite) return Refusal(*not_finite);
  }
  if (const absl::Status marked = Mark(buffers); !marked.ok()) return NoteTorn(marked);
  if (!result->not_finite && !result->interrupted) boundary_.NoteStep();
  return result;
}

std::optional<NotFinite> Run::FindSpoiled(ModelSpan buffers) {
  const ModelTensor* buffer = checks_finite_ ? boundary_.FindSpoiled(buffers) : nullptr;
  if (buffer == nullptr) return std::nullopt;
  return NotFinite{buffer->id ? local_->shard().NameOf(*buffer->id) : buffer->name, std::nullopt,
                   /*in_buffer=*/true};
}

absl::Status Run::NoteTorn(const absl::Status& cause) {
  torn_ = absl::FailedPreconditionError(absl::StrCat(
      "a step failed half way (", cause.message(),
      "), so this run can neither go on nor be saved. Start it again, from its last checkpoint"));
  return {cause.code(), torn_.message()};
}

absl::Status Run::Claim(const ModelTensor& late) {
  const std::scoped_lock lock(mutex_);
  if (!options_.checkpoint) return absl::OkStatus();
  return CatchAsStatus([&] {
    GRADWIRE_RETURN_IF_ERROR(CheckStorable({&late, 1}));
    GRADWIRE_RETURN_IF_ERROR(late_.Claim(late, local_->shard(), *options_.checkpoint));
    boundary_.Amend({&late, 1});
    return absl::OkStatus();
  });
}

void Run::Attach(const std::string& name, absl::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  const at::Tensor tensor = HostZeros({static_cast<int64_t>(bytes.size())}, at::kByte);
  absl::c_copy(bytes, static_cast<char*>(tensor.mutable_data_ptr()));
  attached_[name] = tensor;
}

absl::Status Run::Save(ModelSpan model, proto::RunState state) {
  const std::scoped_lock lock(mutex_);
  if (!options_.checkpoint || !begun_) {
    return absl::FailedPreconditionError(
        "no checkpoint folder was given, or the run has not begun");
  }
  GRADWIRE_RETURN_IF_ERROR(torn_);
  return CatchAsStatus([&] {
    if (member_) return member_->Save(model, state);
    Checkpoint checkpoint{std::move(state), {}, not_finite_already_};
    CaptureModel(model, local_->shard(), boundary_, checkpoint);
    late_.AddTo(checkpoint);
    if (!attached_.empty()) checkpoint.parts[kAttachedPart] = attached_;
    return writer_->Start(
        checkpoint, [folder = folder_](const Checkpoint& snapshot, const absl::Status& refusal) {
          return refusal.ok() ? folder->Write(snapshot) : refusal;
        });
  });
}

absl::Status Run::Wait() {
  const std::scoped_lock lock(mutex_);
  if (member_) return member_->Wait();
  return writer_ ? writer_->Wait() : absl::OkStatus();
}

bool Run::Idle() const {
  const std::scoped_lock lock(mutex_);
  return member_ ? member_->Idle() : !writer_ || writer_->Idle();
}

void Run::Rest(proto::RunState state, bool unsaved) {
  const std::scoped_lock lock(mutex_);
  if (member_ && torn_.ok()) member_->Rest(std::move(state), unsaved);
}

absl::Status Run::Stop() {
  return CatchAsStatus([&] { return member_ ? member_->Stop() : absl::OkStatus(); });
}

absl::StatusOr<bool> Run::LendResult(ModelSpan model) {
  const std::scoped_lock lock(mutex_);
  if (!member_) return false;
  return CatchAsStatus([&]() -> absl::StatusOr<bool> {
    GRADWIRE_ASSIGN_OR_RETURN(Foresight result, member_->Foresee(model));
    SwapValues(result.values, model);
    lent_ = std::move(result.values);
    return !result.written;
  });
}

absl::Status Run::TakeBack(ModelSpan model) {
  const std::scoped_lock lock(mutex_);
  return CatchAsStatus([&] {
    if (std::optional<TensorMap> own = std::exchange(lent_, std::nullopt)) SwapValues(*own, model);
    return absl::OkStatus();
  });
}

absl::Status Run::Finish(ModelSpan model, const proto::RunState& state, bool unsaved) {
  const std::scoped_lock lock(mutex_);
  if (!member_) return absl::OkStatus();
  GRADWIRE_RETURN_IF_ERROR(torn_);
  return CatchAsStatus([&] {
    // A batch that no step has followed must not spoil every worker's buffers.
    if (boundary_.FindSpoiled(model) != nullptr) boundary_.PutBack(BuffersToPutBack(model));
    return member_->Finish(model, state, unsaved);
  });
}

bool Run::AllCloseAlike() {
  const std::scoped_lock lock(mutex_);
  return CatchAsStatus(
             [&]() -> absl::StatusOr<bool> { return member_ && member_->AllCloseAlike(); })
      .value_or(false);
}

absl::Status Run::Leave(ModelSpan model, bool keep_moments) {
  const std::scoped_lock lock(mutex_);
  return CatchAsStatus(
      [&] { return member_ ? member_->Leave(model, keep_moments) : absl::OkStatus(); });
}

void Run::Abandon(absl::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (member_) member_->Abandon(reason);
}

absl::StatusOr<std::map<int, std::string>> Run::Gather(std::string purpose, std::string payload) {
  const std::scoped_lock lock(mutex_);
  if (options_.cluster.IsAlone() || !begun_)
    return GatherOnce(options_.cluster, std::move(purpose), std::move(payload));
  GRADWIRE_RETURN_IF_ERROR(CheckPayload(options_.cluster, payload));
  GRADWIRE_ASSIGN_OR_RETURN(const auto all, member_->Gather(purpose, payload));
  return ByRank(all);
}

absl::StatusOr<TensorMap> Run::Result(ModelSpan model) {
  const std::scoped_lock lock(mutex_);
  return CatchAsStatus([&]() -> absl::StatusOr<TensorMap> {
    TensorMap result;
    for (const ModelTensor& each : model)
      result[each.name] = OnHost(each.replicas[0], each.replicas[0].scalar_type(), /*copy=*/true);
    if (member_) GRADWIRE_RETURN_IF_ERROR(member_->ReadResult(result));
    return result;
  });
}

void Run::RequestCheckpoint() {
  if (member_) ++member_->signals().checkpoint_requests;
}

absl::StatusOr<bool> Run::Recover(ModelSpan model) {
  const std::scoped_lock lock(mutex_);
  return CatchAsStatus([&]() -> absl::StatusOr<bool> {
    if (!member_) return false;
    GRADWIRE_ASSIGN_OR_RETURN(const bool rejoined, member_->Recover(model));
    if (rejoined) boundary_.Mark(model);
    return rejoined;
  });
}

void Run::SetData(uint32_t fingerprint, uint64_t epoch, std::string position) {
  const std::scoped_lock lock(mutex_);
  if (!member_) return;
  member_->signals().data_fingerprint = fingerprint;
  member_->signals().data_epoch = epoch;
  member_->signals().data_position = std::move(position);
}

absl::StatusOr<std::map<int, std::string>> GatherOnce(const Cluster& cluster, std::string purpose,
                                                      std::string payload) {
  GRADWIRE_RETURN_IF_ERROR(CheckPayload(cluster, payload));
  if (cluster.IsAlone()) return std::map<int, std::string>{{0, std::move(payload)}};
  RunOptions options;
  options.cluster = cluster;
  GRADWIRE_ASSIGN_OR_RETURN(proto::JobSpec spec, MakeJobSpec({}, options, {}));
  GRADWIRE_ASSIGN_OR_RETURN(const auto plan, MakePlan(std::move(spec)));
  GRADWIRE_ASSIGN_OR_RETURN(const auto client, Client::Join(cluster, plan, /*recovering=*/false));
  GRADWIRE_ASSIGN_OR_RETURN(const auto all, client->Gather(std::move(purpose), std::move(payload)));
  GRADWIRE_RETURN_IF_ERROR(client->Leave());
  return ByRank(all);
}

}  // namespace gradwire
