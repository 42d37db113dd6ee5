#include "cc/worker/table_moves.h"

#include <vector>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/manifest.h"
#include "cc/client/row_calls.h"
#include "cc/table/row_scan.h"
#include "cc/table/table_proto.h"

namespace gradwire {
namespace {

// A job's tables may be far larger than any worker.
constexpr uint64_t kMostBytesTakenBack = uint64_t{1} << 30;

template <class States>
RowBatch NewUpload(Client& client, const States& tables) {
  proto::ShardRequest request;
  request.mutable_load()->mutable_tables()->Assign(tables.begin(), tables.end());
  return {client, request};
}

bool HasStateFor(const proto::TableState& saved, const Plan::Table& table) {
  return saved.state_kind() == StateKindOf(table.optimizer);
}

// With the optimizer's state, since a later trainer may go on with that.
absl::StatusOr<std::shared_ptr<RowStore>> Recall(FileSystem& files, const RowChain& chain,
                                                 int number, const Plan::Table& table,
                                                 uint64_t owner) {
  std::vector<std::shared_ptr<RowStore>> stores(chain.manifest.run().tables_size());
  stores[number] = std::make_shared<RowStore>(table.options, chain.manifest.run().tables(number));
  stores[number]->UseOptimizer(table.optimizer, owner);
  GRADWIRE_RETURN_IF_ERROR(LoadRowFiles(files, chain.path, chain.manifest, stores));
  return stores[number];
}

absl::Status TakeBack(Table& table, const Optimizer& optimizer, uint64_t owner, RowScan& scan) {
  const auto store = std::make_shared<RowStore>(table.options(), scan.tables()[0]);
  store->UseOptimizer(optimizer, owner);
  GRADWIRE_RETURN_IF_ERROR(
      scan.ForEach([&](const proto::Rows& rows) { return store->Load(rows); }));
  table.MoveTo({store});
  return absl::OkStatus();
}

}  // namespace

absl::Status UploadTables(Client& client, const Tables& tables, uint64_t owner) {
  if (tables.empty()) return absl::OkStatus();
  std::vector<StoreScan::Table> stores;
  for (const auto& [name, table] : tables) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<RowStore> store, table->Here());
    stores.push_back({static_cast<uint32_t>(stores.size()), store});
  }
  StoreScan scan(stores, /*with_state=*/true);
  RowBatch upload = NewUpload(client, scan.tables());
  GRADWIRE_RETURN_IF_ERROR(scan.ForEach([&](proto::Rows& rows) {
    if (stores[rows.table()].store->owner() != owner ||
        !HasStateFor(scan.tables()[rows.table()], client.plan().tables[rows.table()]))
      rows.clear_state();
    return upload.Upload(rows);
  }));
  return upload.Flush();
}

absl::Status RestoreTables(Training& training, Client& client, const std::string& path,
                           const Tables& tables, RowShare share) {
  if (tables.empty()) return absl::OkStatus();
  FileSystem& files = *training.checkpoint.files;
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files, path));
  const auto& saved = manifest.run().tables();
  RowBatch upload = NewUpload(client, saved);
  GRADWIRE_RETURN_IF_ERROR(ReadRowFiles(files, path, manifest, share, [&](proto::Rows& rows) {
    if (!HasStateFor(saved[static_cast<int>(rows.table())], client.plan().tables[rows.table()]))
      rows.clear_state();
    return upload.Upload(rows);
  }));
  if (absl::c_equal(saved, client.plan().tables, HasStateFor))
    *training.row_chain = RowChain::Of(path, manifest);
  return upload.Flush();
}

void LendTables(const Tables& tables, const std::shared_ptr<JobTables>& job) {
  uint32_t number = 0;
  for (const auto& [name, table] : tables) table->MoveTo({nullptr, job, number++});
}

absl::Status TakeBackTables(Training& training, const Tables& tables, JobTables& job) {
  if (training.in_cluster && training.writer.Idle() && !training.unsaved &&
      !training.row_chain->path.empty()) {
    int number = 0;
    for (const auto& [name, table] : tables) {
      table->MoveAway([&files = *training.checkpoint.files, chain = training.row_chain, number,
                       planned = training.plan->tables[number],
                       owner = training.local->shard().owner()] {
        return Recall(files, *chain, number, planned, owner);
      });
      ++number;
    }
    return absl::OkStatus();
  }
  if (training.options.cluster.rank != 0) return absl::OkStatus();
  uint64_t bytes = 0;
  for (uint32_t number = 0; training.in_cluster && number < tables.size(); ++number) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::TableState state, job.State(number));
    bytes += state.bytes();
  }
  if (bytes > kMostBytesTakenBack) {
    training.env.Warn(
        "The tables are too large for a worker to take back, and no checkpoint has them, so their "
        "rows end with the job. Give it a checkpoint folder, or export them before it closes.");
    return absl::OkStatus();
  }
  uint32_t number = 0;
  for (const auto& [name, table] : tables) {
    GRADWIRE_ASSIGN_OR_RETURN(const auto scan, job.Scan(number, /*with_state=*/true));
    GRADWIRE_RETURN_IF_ERROR(TakeBack(*table, training.plan->tables[number++].optimizer,
                                      training.local->shard().owner(), *scan));
  }
  return absl::OkStatus();
}

void LoseTables(const Tables& tables, const JobTables& job) {
  for (const auto& [name, table] : tables) {
    if (!table->IsOn(job)) continue;
    table->MoveAway([] {
      return absl::FailedPreconditionError(
          "its rows were on the shards of a job that this worker has left. Load a checkpoint, or "
          "use the table before the job closes");
    });
  }
}

}  // namespace gradwire
