#include "cc/worker/job_start.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/client.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/segment.h"
#include "cc/kernels/checksum.h"
#include "cc/kernels/philox.h"
#include "cc/local/fused_shard.h"
#include "cc/local/push.h"
#include "cc/optim/small_moments.h"
#include "cc/plan/plan.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"
#include "cc/worker/folder_probe.h"
#include "cc/worker/job_checkpoints.h"
#include "cc/worker/table_checkpoints.h"
#include "cc/worker/table_moves.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {
namespace {

void ForgetWhatShardsKeep(const Plan& plan, ModelSpan model, FusedShard& own) {
  for (const auto& [name, replicas, id, is_buffer] : model) {
    if (!id) continue;
    TensorMap kept = plan.terms.workers_optimize ? own.GetState(*id) : TensorMap();
    if (kept.erase(kEmaState) > 0 || kept.empty()) own.SetState(*id, replicas[0], kept);
  }
}

absl::Status CatchUp(Training& training, Exchange& exchange, ModelSpan model) {
  if (training.local->takes_turns()) {
    return absl::FailedPreconditionError(
        "a worker with several optimizers cannot join a job that is under way, since it cannot "
        "know whose turn it is. Start all the workers again, from the checkpoint");
  }
  const proto::Welcome& welcome = exchange.client().welcome();
  if (training.folder)
    GRADWIRE_RETURN_IF_ERROR(FolderProbe(training.checkpoint, welcome.job()).Check());
  const proto::Position& position = welcome.position();
  proto::RunState run;
  if (!run.ParseFromString(welcome.data_position()))
    return Invalid("another worker has sent a bad position in the data");
  run.set_step(position.steps());
  run.set_skipped_steps(position.skipped_steps());
  *run.mutable_loss_scale() = position.loss_scale();
  run.set_update_count(
      std::max(position.update_count(), training.local->shard().optimizer().begin_count));
  for (const ModelTensor& each : model) {
    if (each.replicas[0].requires_grad())
      (*run.mutable_parameter_counts())[each.name] = run.update_count();
  }
  training.MoveTo(run, /*joined_late=*/true);
  training.ballot.mutable_position()->set_attempts(position.attempts());
  if (position.has_pace()) *training.ballot.mutable_position()->mutable_pace() = position.pace();
  training.env.Warn(
      absl::StrCat("This worker has joined a running job, at step ", position.steps(), "."));
  GRADWIRE_RETURN_IF_ERROR(exchange.Start(/*pull=*/true, /*unsettled=*/true));
  // So that what its program writes before its first step is part of its change, as for the others.
  exchange.BeforeChanges();
  return absl::OkStatus();
}

// Gives the shards this worker's weights, and whatever they keep of the state that `moments` has.
absl::Status Upload(Exchange& exchange, const FusedShard* moments) {
  const bool shards_optimize = !exchange.client().plan().terms.workers_optimize;
  PieceBatch batch(exchange.client(), LoadRequest());
  for (uint32_t number = 0; number < exchange.bound().size(); ++number) {
    const Plan::Tensor& tensor = exchange.client().plan().tensors[number];
    const std::optional<ParameterId>& id = exchange.bound()[number].id;
    GRADWIRE_RETURN_IF_ERROR(batch.Upload(tensor.first_part, exchange.end(number).Shared()));
    if (moments == nullptr || !id || !tensor.is_parameter()) continue;
    for (const auto& [name, state] : moments->GetState(*id)) {
      if (name == kMasterState || (name != kEmaState && !shards_optimize)) continue;
      GRADWIRE_RETURN_IF_ERROR(
          batch.Upload(tensor.first_part, WidenState(state, name, tensor.shape), name));
    }
  }
  return batch.Flush();
}

// Workers that have made their models from one seed then need not fetch them.
std::string ChecksumOf(Exchange& exchange) {
  uint64_t checksum = 0;
  for (uint32_t number = 0; number < exchange.bound().size(); ++number) {
    const at::Tensor values =
        OnHost(exchange.end(number).Shared(), exchange.client().plan().tensors[number].type);
    for (size_t i = 0; i < SegmentCount(values.numel()); ++i) {
      const absl::string_view bytes = SegmentOf(Reals(values), i).bytes();
      checksum =
          DeriveKey(checksum, static_cast<uint32_t>(ExtendChecksum(absl::crc32c_t{0}, bytes)));
    }
  }
  return absl::StrCat(checksum);
}

}  // namespace

absl::Status StartJob(Training& training, Exchange& exchange, ModelSpan model, bool may_resume,
                      bool too_late, const absl::Status& loss) {
  Client& client = exchange.client();
  training.restored_random.clear();
  training.row_chain = std::make_shared<RowChain>();
  proto::Position& position = *training.ballot.mutable_position();
  position.clear_departure();
  position.clear_pace();
  if (client.welcome().has_position()) return CatchUp(training, exchange, model);
  // The job has a pace for as long as this is present.
  if (client.plan().terms.paces) position.mutable_pace();

  GRADWIRE_ASSIGN_OR_RETURN(const auto present,
                            client.Gather("starting", std::string(loss.message())));
  NotePresent(training, present);
  const bool leads = present[0].rank() == client.rank();
  if (leads) GRADWIRE_RETURN_IF_ERROR(OpenShards(client));
  GRADWIRE_ASSIGN_OR_RETURN(
      const Restored restored,
      may_resume ? RestoreJob(training, exchange, present, model, too_late) : Restored::kNothing);
  const bool fresh = restored == Restored::kNothing;
  const bool exactly = restored == Restored::kExactly;
  for (const proto::Contribution& each : present) {
    if (!fresh || each.payload().empty()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the job's state is lost (", each.payload(),
                     "), and there is no checkpoint to go back to"));
  }

  FusedShard& own = training.local->shard();
  if (leads) GRADWIRE_RETURN_IF_ERROR(Upload(exchange, exactly ? nullptr : &own));
  GRADWIRE_ASSIGN_OR_RETURN(const Tables tables, TablesOf(exchange.bound()));
  if (leads && fresh) GRADWIRE_RETURN_IF_ERROR(UploadTables(client, tables, own.owner()));
  const std::string checksum = fresh && present.size() > 1 ? ChecksumOf(exchange) : "";
  GRADWIRE_ASSIGN_OR_RETURN(const auto loaded, client.Gather("loading the shards", checksum));
  // With no checkpoint, another worker's weights cannot stand in for the first one's.
  if (fresh && present[0].rank() != 0) return LostAtStart(0);
  const bool all_upload = exactly || (!fresh && !tables.empty());
  for (size_t i = 0; i < (all_upload ? present.size() : 1); ++i) {
    if (i >= loaded.size() || loaded[i].rank() != present[i].rank())
      return LostAtStart(present[i].rank());
  }
  ForgetWhatShardsKeep(client.plan(), model, own);
  // Workers mirror the moments of a matrix whose gradient travels in low rank.
  const bool mirrors = client.plan().HasFactors() && !client.plan().terms.workers_optimize;
  const bool differs = checksum != loaded[0].payload();
  return exchange.Start(/*pull=*/differs || (mirrors && !exactly), /*unsettled=*/exactly);
}

void NotePresent(Training& training, absl::Span<const proto::Contribution> present) {
  std::vector<bool> seen(training.options.cluster.workers);
  for (const proto::Contribution& each : present) seen.at(each.rank()) = true;
  training.report.clear_absent();
  for (uint32_t rank = 0; rank < seen.size(); ++rank) {
    if (!seen[rank]) training.report.add_absent(rank);
  }
  training.report.set_has_met(true);
}

}  // namespace gradwire
