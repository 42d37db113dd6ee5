#include "cc/worker/job_checkpoints.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <cstddef>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/byte_stream.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/checkpoint/flattener.h"
#include "cc/checkpoint/state_names.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/segment.h"
#include "cc/tensor/tensor_file.h"
#include "cc/worker/checkpoint_reports.h"
#include "cc/worker/exchange_state.h"
#include "cc/worker/folder_probe.h"
#include "cc/worker/joint_write.h"
#include "cc/worker/model_state.h"
#include "cc/worker/shard_snapshot.h"
#include "cc/worker/standings.h"

namespace gradwire {
namespace {

using Contributions = std::vector<proto::Contribution>;

// What decides whether residuals and memories can be taken over.
std::string Settings(const Plan& plan) {
  const proto::JobSpec& spec = plan.spec;
  return absl::StrCat(plan.compression.Spec(), "; staleness ", spec.staleness(), "; local steps ",
                      spec.local_steps(), ", ", spec.outer_momentum(),
                      spec.sum_over_workers() ? "; sum" : "; mean", "; seed ", spec.seed());
}

// Shards' parts are dealt out among the workers. A worker that hosts one gets its own.
bool IsMine(uint32_t shard, int rank, absl::Span<const proto::Contribution> present) {
  return present[shard % present.size()].rank() == static_cast<uint32_t>(rank);
}

// Reads the parts that this worker needs, flattened unless it can resume `exactly`.
absl::StatusOr<Checkpoint> Read(FileSystem& files, const std::string& path,
                                const JobCheckpoints::Worker& worker,
                                absl::Span<const proto::Contribution> present, bool& exactly) {
  GRADWIRE_ASSIGN_OR_RETURN(
      const proto::RunState run,
      VisitCheckpoint(files, path, [](const std::string& /*part*/, ByteSource& /*source*/) {
        return absl::OkStatus();
      }));
  const proto::JobSpec& spec = worker.plan->spec;
  exactly = run.exchange().in_step() && run.exchange().workers() == spec.workers() &&
            present.size() == spec.workers() &&
            run.exchange().settings() == Settings(*worker.plan) &&
            run.exchange().by_rank().contains(worker.rank) &&
            google::protobuf::util::MessageDifferencer::Equals(run.optimizer(), spec.optimizer());
  Checkpoint checkpoint{run, {}};
  Flattener flattener(run, worker.rank);
  const auto read = [&](const std::string& part, ByteSource& source) -> absl::Status {
    absl::string_view number = part;
    uint32_t shard = 0;
    const bool of_shard =
        absl::ConsumePrefix(&number, kShardPart) && absl::SimpleAtoi(number, &shard);
    const bool of_worker = absl::StartsWith(part, kWorkerPart);
    if (exactly && (of_shard ? !IsMine(shard, worker.rank, present)
                             : of_worker && part != absl::StrCat(kWorkerPart, worker.rank))) {
      return absl::OkStatus();
    }
    GRADWIRE_ASSIGN_OR_RETURN(TensorMap tensors, ReadTensorFile(source, kOnlyTheFileLimits));
    if (!exactly) return flattener.Add(part, std::move(tensors));
    const std::string kind = of_worker ? kWorkerPart : part;
    checkpoint.parts[of_shard ? kShardPart : kind].merge(tensors);
    return absl::OkStatus();
  };
  GRADWIRE_RETURN_IF_ERROR(VisitCheckpoint(files, path, read).status());
  if (!exactly) return std::move(flattener).Finish();

  checkpoint.run = run.exchange().by_rank().at(worker.rank);
  *checkpoint.run.mutable_optimizer() = run.optimizer();
  for (const auto& [name, count] : run.parameter_counts()) {
    (*checkpoint.run.mutable_parameter_counts())[name] =
        std::max<int64_t>(count + checkpoint.run.update_count() - run.update_count(), 0);
  }
  *checkpoint.run.mutable_reshaped_buffers() = run.reshaped_buffers();
  *checkpoint.run.mutable_views() = run.views();
  checkpoint.parts[kOptimizerPart] = WithPrefix(checkpoint.parts[kWorkerPart], kOptimizerPrefix);
  checkpoint.parts[kRandomPart] = WithPrefix(checkpoint.parts[kWorkerPart], kRandomPrefix);
  return checkpoint;
}

absl::Status RestoreShards(const JobCheckpoints::Worker& worker, ModelSpan model,
                           const TensorMap& states) {
  std::map<std::string, const Plan::Tensor*> by_name;
  for (const Plan::Tensor& tensor : worker.plan->tensors) by_name[tensor.name] = &tensor;
  PieceBatch upload(*worker.client, LoadRequest());
  for (const auto& [name, values] : states) {
    const StateKey key = StateKey::Parse(name, /*of_segment=*/true);
    const Plan::Tensor* tensor = by_name[key.parameter];
    if (tensor != nullptr && key.segment < SegmentCount(tensor->size) &&
        static_cast<size_t>(values.numel()) == SegmentLength(tensor->size, key.segment)) {
      GRADWIRE_RETURN_IF_ERROR(upload.Upload(tensor->first_part + key.segment, values, key.state));
    } else if (absl::c_none_of(model, [&](const ModelTensor& each) {
                 // A worker that is alone may have planned its job after a buffer had grown.
                 return each.name == key.parameter && !each.is_parameter();
               })) {
      return absl::DataLossError(absl::StrCat("\"", name, "\" does not fit the model"));
    }
  }
  return upload.Flush();
}

}  // namespace

absl::StatusOr<std::optional<JobCheckpoints::Restored>> JobCheckpoints::Restore(
    const Worker& worker, absl::Span<const proto::Contribution> present, ModelSpan model,
    bool too_late, Warn warn) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                            ListShared(worker, present[0].rank()));
  std::string problems;
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(options_.folder, "/", name);
    bool exactly = false;
    absl::StatusOr<Checkpoint> checkpoint =
        CatchAsStatus([&] { return Read(*options_.files, path, worker, present, exactly); });
    GRADWIRE_ASSIGN_OR_RETURN(
        const CheckpointReports reports,
        ShareReport(*worker.client, {}, "reading a checkpoint", ReportOf(checkpoint.status())));
    if (absl::Status status = FirstError(reports); !status.ok()) {
      if (!absl::IsDataLoss(status)) return status;
      warn(DamagedWarning(path, status));
      absl::StrAppend(&problems, "\n  ", status.message());
      folder_->MarkDamaged(path);
      continue;
    }
    GRADWIRE_RETURN_IF_ERROR(checkpoint.status());
    // A job that goes back in the middle of a run may find a buffer as it was before it grew.
    for (const ModelTensor& each : model) {
      if (worker.boundary.WasReshaped(each)) checkpoint->run.add_reshaped_buffers(each.name);
    }
    GRADWIRE_RETURN_IF_ERROR(ResumeModel(*checkpoint, model, worker.shard, options_, too_late));
    GRADWIRE_RETURN_IF_ERROR(Annotate(
        path, RestoreExchange(worker.exchange, model,
                              WithPrefix(checkpoint->parts[kWorkerPart], kExchangePrefix))));
    if (exactly) {
      GRADWIRE_RETURN_IF_ERROR(
          Annotate(path, RestoreShards(worker, model, checkpoint->parts[kShardPart])));
    } else if (checkpoint->run.has_exchange()) {
      warn(FlattenedWarning(checkpoint->run));
    }
    worker.attached.merge(checkpoint->parts[kAttachedPart]);
    return Restored{checkpoint->run, checkpoint->parts[kRandomPart], exactly};
  }
  if (names.empty()) return std::nullopt;
  return NoGoodCheckpoint(options_.folder, problems);
}

void JobCheckpoints::BeginSaving(ModelSpan model) {
  if (writer_) return;
  not_finite_already_ = NotFiniteAlready(model);
  writer_ = std::make_unique<BackgroundWriter>(env_, options_.timeout);
}

absl::Status JobCheckpoints::CheckFolder(const Client& client) const {
  return FolderProbe(options_, client.welcome().job()).Check();
}

void JobCheckpoints::EndJob(const Client& client) const {
  FolderProbe(options_, client.welcome().job()).Remove();
}

absl::Status JobCheckpoints::Save(const Worker& worker, ModelSpan model, proto::RunState state,
                                  const proto::Writes& unshared) {
  Client& client = *worker.client;
  absl::Status earlier = Wait();
  // The others would wait for this worker's part in vain.
  if (!Idle(absl::ZeroDuration())) return client.Fail(earlier);
  worker.exchange.MarkSaved();
  proto::Standing own_standing = worker.exchange.standing();
  own_standing.set_snapshot(snapshot_);
  *own_standing.mutable_writes() = unshared;
  GRADWIRE_ASSIGN_OR_RETURN(const Contributions present,
                            client.Gather(kSavingPurpose, own_standing.SerializeAsString()));
  GRADWIRE_ASSIGN_OR_RETURN(const Standings standings, ParseStandings(client, present));
  JointWrite write{options_,          folder_,
                   worker.client,     static_cast<uint32_t>(worker.rank),
                   present[0].rank(), present.size() == worker.plan->spec.workers()};
  std::optional<uint64_t> newest;
  for (const proto::Contribution& each : present) {
    const proto::Standing& standing = standings.at(each.rank());
    snapshot_ = std::max(snapshot_, standing.snapshot() + 1);
    write.members.add_background_members(each.member());
    if (standing.between_views() ||
        (newest && standing.version() != *newest && worker.plan->synchronous))
      write.in_step = false;
    // The leader's model must agree with the shards.
    if (!newest || standing.version() > *newest ||
        (standing.version() == *newest && standing.writes().checksums().empty() &&
         !standings.at(write.leader).writes().checksums().empty())) {
      newest = standing.version();
      write.leader = each.rank();
    }
  }

  Checkpoint checkpoint{std::move(state), {}, not_finite_already_};
  CaptureModel(model, worker.shard, worker.boundary, checkpoint);
  TensorMap& own = checkpoint.parts[absl::StrCat(kWorkerPart, worker.rank)];
  for (const auto& [part, prefix] :
       {std::pair(kOptimizerPart, kOptimizerPrefix), std::pair(kRandomPart, kRandomPrefix)}) {
    for (const auto& [name, tensor] : checkpoint.parts[part]) own[prefix + name] = tensor;
    checkpoint.parts.erase(part);
  }
  for (const auto& [name, tensor] : CaptureExchange(worker.exchange, model, checkpoint))
    own[kExchangePrefix + name] = tensor;
  if (write.rank != write.leader) {
    checkpoint.parts.erase(kModelPart);
  } else if (!worker.attached.empty()) {
    checkpoint.parts[kAttachedPart] = worker.attached;
  }
  if (!client.decisions().empty()) {
    GRADWIRE_RETURN_IF_ERROR(ReadShards(client, proto::ShardRequest::Read::NOTHING).status());
  }
  for (uint32_t shard = 0; shard < worker.plan->shards; ++shard) {
    if (!IsMine(shard, worker.rank, present)) continue;
    GRADWIRE_ASSIGN_OR_RETURN(ShardSnapshot snapshot,
                              ShardSnapshot::Take(worker.client, shard, snapshot_));
    write.shards.push_back(std::move(snapshot));
  }
  // Otherwise a worker could push before every shard has been read.
  if (!worker.plan->synchronous)
    GRADWIRE_RETURN_IF_ERROR(client.Gather("reading the shards").status());

  proto::ExchangeState& exchange = *checkpoint.run.mutable_exchange();
  exchange.set_workers(worker.plan->spec.workers());
  exchange.set_settings(Settings(*worker.plan));
  exchange.set_attempts(worker.exchange.position().attempts());
  exchange.set_sends_change(worker.plan->terms.workers_optimize);
  *exchange.mutable_traffic() = worker.exchange.traffic();
  earlier.Update(writer_->Start(checkpoint, std::move(write)));
  return earlier;
}

// Returns the leader's list of checkpoints, once all have seen a file that it wrote.
absl::StatusOr<std::vector<std::string>> JobCheckpoints::ListShared(const Worker& worker,
                                                                    uint32_t leader) {
  const FolderProbe probe(options_, worker.client->welcome().job());
  const bool probes = worker.plan->spec.workers() > 1;
  proto::CheckpointReport report;
  if (leader == static_cast<uint32_t>(worker.rank)) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                              ListCheckpoints(*options_.files, options_.folder));
    for (const std::string& path : paths) report.add_names(path.substr(options_.folder.size() + 1));
    if (probes) GRADWIRE_RETURN_IF_ERROR(probe.Create());
  }
  GRADWIRE_ASSIGN_OR_RETURN(const CheckpointReports listed,
                            ShareReport(*worker.client, {}, "listing the checkpoints", report));
  if (listed.count(leader) == 0) return LostAtStart(leader);
  report = ReportOf(probes ? probe.Check() : absl::OkStatus());
  report.set_damaged(false);
  GRADWIRE_ASSIGN_OR_RETURN(
      const CheckpointReports seen,
      ShareReport(*worker.client, {}, "checking the checkpoint folder", report));
  GRADWIRE_RETURN_IF_ERROR(FirstError(seen));
  const auto& names = listed.at(leader).names();
  return std::vector<std::string>(names.begin(), names.end());
}

absl::Status LostAtStart(uint32_t rank) {
  return absl::AbortedError(absl::StrCat(
      "worker ", rank,
      " was lost while the job was starting, before the shards had their weights and state. See "
      "its log, and start the job again"));
}

}  // namespace gradwire
