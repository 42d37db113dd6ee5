#include "cc/worker/joint_write.h"

#include <cstddef>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/byte_stream.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/checkpoint/row_files.h"
#include "cc/plan/plan.h"
#include "cc/table/table_proto.h"
#include "cc/worker/standings.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {
namespace {

absl::Status Check(const CheckpointReports& reports, const proto::Gather& members) {
  if (reports.size() == static_cast<size_t>(members.background_members_size()))
    return FirstError(reports);
  return absl::AbortedError("a worker was lost while it was being written");
}

// With two copies no one process may stop the job: neither a file server that is lost, nor a leader
// that was given up, and has removed the folder that was `begun` since.
absl::Status AsLoss(const JointWrite& write, const absl::Status& status, bool begun) {
  const bool is_loss = absl::IsDeadlineExceeded(status) || (begun && absl::IsNotFound(status));
  return write.client->plan().spec.two_copies() && is_loss ? absl::AbortedError(status.message())
                                                           : status;
}

proto::Manifest JointManifest(const proto::RunState& run, const CheckpointReports& reports,
                              bool in_step) {
  proto::Manifest manifest;
  *manifest.mutable_run() = run;
  proto::ExchangeState& exchange = *manifest.mutable_run()->mutable_exchange();
  exchange.set_in_step(in_step);
  for (const auto& [each, report] : reports) {
    manifest.mutable_parts()->MergeFrom(report.parts());
    (*exchange.mutable_by_rank())[each] = report.run();
  }
  // That puts the model first, and shards before workers.
  absl::c_sort(*manifest.mutable_parts(),
               [](const auto& a, const auto& b) { return a.name() < b.name(); });
  return manifest;
}

absl::Status WriteRows(const JointWrite& write, const std::string& path,
                       proto::CheckpointReport& report) {
  FileSystem& files = *write.options.files;
  if (write.rank == write.leader)
    GRADWIRE_RETURN_IF_ERROR(ShareRowFiles(files, write.base.path, path, write.base.manifest));
  for (const auto& [shard, scan] : write.rows) {
    GRADWIRE_ASSIGN_OR_RETURN(*report.add_row_files(),
                              WriteRowFile(files, path, write.base.NextLayer(), shard, *scan));
    report.mutable_tables()->Add(scan->tables().begin(), scan->tables().end());
  }
  return absl::OkStatus();
}

absl::Status WriteOwnFiles(const JointWrite& write, const Checkpoint& snapshot,
                           const std::string& path, proto::CheckpointReport& report) {
  FileSystem& files = *write.options.files;
  GRADWIRE_ASSIGN_OR_RETURN(const auto parts,
                            WriteParts(files, path, snapshot, write.folder->Newest().value_or("")));
  report.mutable_parts()->Add(parts.begin(), parts.end());
  GRADWIRE_RETURN_IF_ERROR(WriteRows(write, path, report));
  for (const ShardSnapshot& shard : write.shards) {
    const auto fetch = [&](ByteSink& sink) { return shard.Write(snapshot, sink); };
    GRADWIRE_ASSIGN_OR_RETURN(*report.add_parts(), WritePart(files, path, shard.part(), fetch));
  }
  return absl::OkStatus();
}

void AddTables(const Plan& plan, const RowChain& base, const CheckpointReports& reports,
               proto::Manifest& manifest) {
  if (plan.tables.empty()) return;
  *manifest.mutable_row_files() = base.manifest.row_files();
  std::vector<proto::TableState> tables(plan.tables.size());
  for (const auto& [rank, report] : reports) {
    manifest.mutable_row_files()->MergeFrom(report.row_files());
    for (int i = 0; i < report.tables_size(); ++i)
      AddShare(report.tables(i), tables[i % tables.size()]);
  }
  for (size_t i = 0; i < tables.size(); ++i)
    (*manifest.mutable_run()->add_tables() = tables[i])
        .set_parameter(plan.tensors[plan.tables[i].tensor].name);
}

}  // namespace

absl::Status JointWrite::operator()(const Checkpoint& snapshot, absl::Status status) {
  const bool leads = rank == leader;
  proto::CheckpointReport report;
  std::string begun;
  if (leads && status.ok()) {
    const absl::StatusOr<std::string> name =
        folder->Begin(snapshot.run.step(), client->env().Nonce());
    status = name.status();
    if (name.ok()) report.add_names(begun = *name);
  }
  if (!status.ok()) report = ReportOf(status = AsLoss(*this, status, /*begun=*/false));
  GRADWIRE_ASSIGN_OR_RETURN(CheckpointReports reports,
                            ShareWithAll(*client, "starting a checkpoint", report, members));
  status.Update(Check(reports, members));
  const std::string name =
      status.ok() && !reports[leader].names().empty() ? reports[leader].names(0) : "";
  const std::string path = absl::StrCat(options.folder, "/", name);

  report = ReportOf(status);
  if (status.ok())
    status = CatchAsStatus([&] { return WriteOwnFiles(*this, snapshot, path, report); });
  if (!status.ok()) report = ReportOf(status = AsLoss(*this, status, /*begun=*/true));
  // The rows first, since a server that has been told to stop does so once its shard is released.
  rows.clear();
  for (const ShardSnapshot& shard : shards) shard.Release();
  *report.mutable_run() = snapshot.run;
  report.mutable_run()->clear_optimizer();
  report.mutable_run()->clear_groups();
  report.mutable_run()->clear_ties();
  // The leader's give those of a single optimizer, with each worker's own update count.
  if (!client->plan().spec.takes_turns()) report.mutable_run()->clear_parameter_counts();
  GRADWIRE_ASSIGN_OR_RETURN(reports,
                            ShareWithAll(*client, "writing a checkpoint", report, members));
  status.Update(Check(reports, members));
  proto::Manifest manifest = JointManifest(snapshot.run, reports, in_step);
  AddTables(client->plan(), base, reports, manifest);
  if (leads && status.ok()) status = WriteManifest(*options.files, path, manifest);
  if (leads && !begun.empty())
    status.ok() ? void(status = folder->Publish(begun, snapshot.run.has_metric()))
                : folder->Discard(begun);

  GRADWIRE_ASSIGN_OR_RETURN(
      reports, ShareWithAll(*client, kSavedPurpose,
                            ReportOf(status = AsLoss(*this, status, /*begun=*/true)), members));
  // Only the leader can say that it has been published.
  status.Update(reports.count(leader) > 0 ? FirstError(reports) : Check(reports, members));
  if (status.ok() && !client->plan().tables.empty())
    *chain = RowChain::Of(PublishedPath(path), manifest);
  return status;
}

}  // namespace gradwire
