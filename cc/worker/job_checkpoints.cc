#include "cc/worker/job_checkpoints.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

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
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/flattener.h"
#include "cc/checkpoint/row_files.h"
#include "cc/checkpoint/state_names.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/segment.h"
#include "cc/plan/plan.h"
#include "cc/tensor/tensor_file.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/folder_probe.h"
#include "cc/worker/joint_write.h"
#include "cc/worker/model_state.h"
#include "cc/worker/run_options.h"
#include "cc/worker/shard_snapshot.h"
#include "cc/worker/standings.h"
#include "cc/worker/table_checkpoints.h"
#include "cc/worker/table_moves.h"

namespace gradwire {
namespace {

using Contributions = std::vector<proto::Contribution>;

// What decides whether residuals and memories can be taken over.
std::string Settings(const Plan& plan) {
  const proto::JobSpec& spec = plan.spec;
  Compression compression = plan.compression;
  compression.overlap = false;
  compression.last = Exact();
  return absl::StrCat(compression.Spec(), "; staleness ", spec.staleness(), "; local steps ",
                      spec.local_steps(), ", ", spec.outer_momentum(),
                      spec.sum_over_workers() ? "; sum" : "; mean", "; seed ", spec.seed());
}

bool Same(const google::protobuf::Message& a, const google::protobuf::Message& b) {
  return google::protobuf::util::MessageDifferencer::Equals(a, b);
}

// Shards' parts are dealt out among the workers. A worker that hosts one gets its own.
bool IsMine(uint32_t shard, uint32_t rank, absl::Span<const proto::Contribution> present) {
  return present[shard % present.size()].rank() == rank;
}

RowShare ShareOf(uint32_t rank, absl::Span<const proto::Contribution> present) {
  RowShare share{0, static_cast<int>(present.size())};
  for (const proto::Contribution& each : present) share.reader += each.rank() < rank ? 1 : 0;
  return share;
}

// Reads the parts that this worker needs, flattened unless it can resume `exactly`. In that case
// `furthest` gets the most attempts that any worker has made.
absl::StatusOr<Checkpoint> Read(FileSystem& files, const std::string& path, const Client& client,
                                absl::Span<const proto::Contribution> present, bool& exactly,
                                int64_t& furthest) {
  GRADWIRE_ASSIGN_OR_RETURN(
      const proto::RunState run,
      VisitCheckpoint(files, path, [](const std::string& /*part*/, ByteSource& /*source*/) {
        return absl::OkStatus();
      }));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files, path));
  GRADWIRE_RETURN_IF_ERROR(VerifyRowFiles(files, path, manifest, ShareOf(client.rank(), present)));
  const proto::JobSpec& spec = client.plan().spec;
  exactly =
      run.exchange().in_step() && run.exchange().workers() == spec.workers() &&
      present.size() == spec.workers() && run.exchange().settings() == Settings(client.plan()) &&
      run.exchange().by_rank().contains(client.rank()) && Same(run.optimizer(), spec.optimizer()) &&
      absl::c_equal(run.groups(), spec.groups(), Same);
  Checkpoint checkpoint{run, {}};
  Flattener flattener(run, static_cast<int>(client.rank()));
  const auto read = [&](const std::string& part, ByteSource& source) -> absl::Status {
    absl::string_view number = part;
    uint32_t shard = 0;
    const bool of_shard =
        absl::ConsumePrefix(&number, kShardPart) && absl::SimpleAtoi(number, &shard);
    const bool of_worker = absl::StartsWith(part, kWorkerPart);
    if (exactly && (of_shard ? !IsMine(shard, client.rank(), present)
                             : of_worker && part != absl::StrCat(kWorkerPart, client.rank()))) {
      return absl::OkStatus();
    }
    GRADWIRE_ASSIGN_OR_RETURN(TensorMap tensors, ReadTensorFile(source, kOnlyTheFileLimits));
    if (!exactly) return flattener.Add(part, std::move(tensors));
    const std::string kind = of_worker ? kWorkerPart : PartInMemory(part);
    checkpoint.parts[of_shard ? kShardPart : kind].merge(tensors);
    return absl::OkStatus();
  };
  GRADWIRE_RETURN_IF_ERROR(VisitCheckpoint(files, path, read).status());
  if (!exactly) return std::move(flattener).Finish();

  checkpoint.run = run.exchange().by_rank().at(client.rank());
  for (const auto& [rank, each] : run.exchange().by_rank())
    furthest = std::max(furthest, each.exchange().attempts());
  *checkpoint.run.mutable_optimizer() = run.optimizer();
  *checkpoint.run.mutable_groups() = run.groups();
  for (const auto& [name, count] : run.parameter_counts()) {
    const int64_t lead = checkpoint.run.update_count() - run.update_count();
    checkpoint.run.mutable_parameter_counts()->insert({name, std::max<int64_t>(count + lead, 0)});
  }
  *checkpoint.run.mutable_reshaped_buffers() = run.reshaped_buffers();
  *checkpoint.run.mutable_views() = run.views();
  *checkpoint.run.mutable_tables() = run.tables();
  checkpoint.parts[kOptimizerPart] = WithPrefix(checkpoint.parts[kWorkerPart], kOptimizerPrefix);
  checkpoint.parts[kRandomPart] = WithPrefix(checkpoint.parts[kWorkerPart], kRandomPrefix);
  return checkpoint;
}

absl::Status RestoreShards(Client& client, ModelSpan model, const TensorMap& states) {
  std::map<std::string, const Plan::Tensor*> by_name;
  for (const Plan::Tensor& tensor : client.plan().tensors) by_name[tensor.name] = &tensor;
  PieceBatch upload(client, LoadRequest());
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

// Has each shard that this worker is to write keep its state as it is now.
absl::Status TakeSnapshots(JobTables& tables, absl::Span<const proto::Contribution> present,
                           JointWrite& write) {
  const Client& client = *write.client;
  for (uint32_t shard = 0; shard < client.plan().shards; ++shard) {
    if (!IsMine(shard, client.rank(), present)) continue;
    GRADWIRE_ASSIGN_OR_RETURN(ShardSnapshot snapshot,
                              ShardSnapshot::Take(write.client, shard, client.last_checkpoint()));
    write.shards.push_back(std::move(snapshot));
    if (client.plan().tables.empty()) continue;
    GRADWIRE_ASSIGN_OR_RETURN(write.rows[shard], tables.ScanShard(shard, write.base.Steps()));
  }
  return absl::OkStatus();
}

// Returns the leader's list of checkpoints, once all have seen a file that it wrote.
absl::StatusOr<std::vector<std::string>> ListShared(const CheckpointOptions& options,
                                                    Client& client, uint32_t leader) {
  const FolderProbe probe(options, client.welcome().job());
  const bool probes = client.plan().spec.workers() > 1;
  proto::CheckpointReport report;
  if (leader == client.rank()) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                              ListCheckpoints(*options.files, options.folder));
    for (const std::string& path : paths) report.add_names(path.substr(options.folder.size() + 1));
    if (probes) GRADWIRE_RETURN_IF_ERROR(probe.Create());
  }
  GRADWIRE_ASSIGN_OR_RETURN(const CheckpointReports listed,
                            ShareWithAll(client, "listing the checkpoints", report));
  if (listed.count(leader) == 0) return LostAtStart(leader);
  report = ReportOf(probes ? probe.Check() : absl::OkStatus());
  report.set_damaged(false);
  GRADWIRE_ASSIGN_OR_RETURN(const CheckpointReports seen,
                            ShareWithAll(client, "checking the checkpoint folder", report));
  GRADWIRE_RETURN_IF_ERROR(FirstError(seen));
  const auto& names = listed.at(leader).names();
  return std::vector<std::string>(names.begin(), names.end());
}

}  // namespace

absl::StatusOr<Restored> RestoreJob(Training& training, Exchange& exchange,
                                    absl::Span<const proto::Contribution> present, ModelSpan model,
                                    bool too_late) {
  Client& client = exchange.client();
  const CheckpointOptions& options = training.checkpoint;
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                            ListShared(options, client, present[0].rank()));
  std::string problems;
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(options.folder, "/", name);
    bool exactly = false;
    int64_t furthest = 0;
    absl::StatusOr<Checkpoint> checkpoint = CatchAsStatus(
        [&] { return Read(*options.files, path, client, present, exactly, furthest); });
    GRADWIRE_ASSIGN_OR_RETURN(
        const CheckpointReports reports,
        ShareWithAll(client, "reading a checkpoint", ReportOf(checkpoint.status())));
    if (absl::Status status = FirstError(reports); !status.ok()) {
      if (!absl::IsDataLoss(status)) return status;
      training.env.Warn(DamagedWarning(path, status));
      absl::StrAppend(&problems, "\n  ", status.message());
      training.folder->MarkDamaged(path);
      continue;
    }
    GRADWIRE_RETURN_IF_ERROR(checkpoint.status());
    // A job that goes back in the middle of a run may find a buffer as it was before it grew.
    for (const ModelTensor& each : model) {
      if (training.boundary.WasReshaped(each)) checkpoint->run.add_reshaped_buffers(each.name);
    }
    GRADWIRE_ASSIGN_OR_RETURN(const Tables tables, TablesOf(exchange.bound()));
    GRADWIRE_RETURN_IF_ERROR(Annotate(path, CheckSameTables(checkpoint->run, tables)));
    GRADWIRE_RETURN_IF_ERROR(
        ResumeModel(*checkpoint, model, training.local->shard(), options, too_late));
    GRADWIRE_RETURN_IF_ERROR(
        RestoreTables(training, client, path, tables, ShareOf(client.rank(), present)));
    GRADWIRE_RETURN_IF_ERROR(Annotate(
        path, RestoreExchange(exchange, model,
                              WithPrefix(checkpoint->parts[kWorkerPart], kExchangePrefix))));
    if (exactly) {
      GRADWIRE_RETURN_IF_ERROR(
          Annotate(path, RestoreShards(client, model, checkpoint->parts[kShardPart])));
    } else if (checkpoint->run.has_exchange()) {
      training.env.Warn(FlattenedWarning(checkpoint->run));
    }
    training.attached.merge(checkpoint->parts[kAttachedPart]);
    training.restored_random = checkpoint->parts[kRandomPart];
    training.MoveTo(checkpoint->run, /*joined_late=*/false);
    if (const proto::ExchangeState& saved = checkpoint->run.exchange(); exactly) {
      proto::Position& position = *training.ballot.mutable_position();
      // A run that began with no pace goes on with none.
      position.clear_pace();
      if (saved.has_pace()) *position.mutable_pace() = saved.pace();
      position.set_departure(saved.departure());
    }
    // A summons may have found one worker waiting to save a step that others had yet to make.
    training.saved_through = furthest;
    *training.ballot.mutable_traffic() = checkpoint->run.exchange().traffic();
    return exactly ? Restored::kExactly : Restored::kFlattened;
  }
  if (names.empty()) return Restored::kNothing;
  return NoGoodCheckpoint(options.folder, problems);
}

absl::Status SaveJob(Training& training, const std::shared_ptr<Client>& shared_client,
                     Exchange& exchange, ModelSpan model, proto::RunState state,
                     const proto::Writes& unshared) {
  Client& client = *shared_client;
  absl::Status earlier = training.writer.Wait();
  // The others would wait for this worker's part in vain.
  if (!training.writer.Idle()) return client.Fail(earlier);
  training.due = false;
  proto::Standing own_standing = exchange.standing();
  *own_standing.mutable_writes() = unshared;
  if (training.row_chain->IsWorthExtending())
    own_standing.set_row_chain(training.row_chain->name());
  GRADWIRE_ASSIGN_OR_RETURN(const Contributions present,
                            client.Gather(kSavingPurpose, own_standing.SerializeAsString()));
  GRADWIRE_ASSIGN_OR_RETURN(const Standings standings, ParseAll<proto::Standing>(client, present));
  JointWrite write{training.checkpoint, training.folder,
                   shared_client,       client.rank(),
                   present[0].rank(),   present.size() == client.plan().spec.workers()};
  write.chain = training.row_chain;
  write.base = std::exchange(*write.chain, {});
  std::optional<uint64_t> newest;
  for (const proto::Contribution& each : present) {
    const proto::Standing& standing = standings.at(each.rank());
    write.members.add_background_members(each.member());
    if (standing.row_chain().empty() || standing.row_chain() != own_standing.row_chain())
      write.base = {};
    if (standing.between_views() ||
        (newest && standing.version() != *newest && client.plan().synchronous))
      write.in_step = false;
    // The leader's model must agree with the shards.
    if (!newest || standing.version() > *newest ||
        (standing.version() == *newest && standing.writes().checksums().empty() &&
         !standings.at(write.leader).writes().checksums().empty())) {
      newest = standing.version();
      write.leader = each.rank();
    }
  }

  // One that has yet to make its first step would resume from the leader's unsent change.
  if (absl::c_any_of(standings, [&](const auto& each) {
        return each.second.attempts() > own_standing.attempts();
      }))
    exchange.BeforeChanges();

  Checkpoint checkpoint = training.Capture(model, std::move(state));
  TensorMap& own = checkpoint.parts[absl::StrCat(kWorkerPart, client.rank())];
  for (const auto& [part, prefix] :
       {std::pair(kOptimizerPart, kOptimizerPrefix), std::pair(kRandomPart, kRandomPrefix)}) {
    for (const auto& [name, tensor] : checkpoint.parts[part]) own[prefix + name] = tensor;
    checkpoint.parts.erase(part);
  }
  for (const auto& [name, tensor] : CaptureExchange(exchange, model, checkpoint))
    own[kExchangePrefix + name] = tensor;
  if (write.rank != write.leader) {
    checkpoint.parts.erase(kModelPart);
    checkpoint.parts.erase(kAttachedPart);
  }
  if (!client.decisions().empty()) {
    GRADWIRE_RETURN_IF_ERROR(ReadShards(client, {}).status());
  }
  GRADWIRE_RETURN_IF_ERROR(TakeSnapshots(exchange.tables(), present, write));
  // Otherwise a worker could push before every shard has been read.
  if (!client.plan().synchronous)
    GRADWIRE_RETURN_IF_ERROR(client.Gather("reading the shards").status());

  proto::ExchangeState& saved = *checkpoint.run.mutable_exchange();
  saved.set_workers(client.plan().spec.workers());
  saved.set_settings(Settings(client.plan()));
  saved.set_attempts(training.position().attempts());
  if (training.position().has_pace()) *saved.mutable_pace() = training.position().pace();
  saved.set_departure(training.position().departure());
  saved.set_choice(client.plan().is_open() ? kAutoSpec : training.position().choice());
  saved.set_sends_change(client.plan().terms.workers_optimize);
  *saved.mutable_traffic() = training.ballot.traffic();
  earlier.Update(training.StartWriting(checkpoint, std::move(write)));
  return earlier;
}

absl::Status LostAtStart(uint32_t rank) {
  return absl::AbortedError(absl::StrCat(
      "worker ", rank,
      " was lost while the job was starting, before the shards had their weights and state. See "
      "its log, and start the job again"));
}

}  // namespace gradwire
