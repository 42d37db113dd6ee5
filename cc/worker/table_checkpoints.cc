#include "cc/worker/table_checkpoints.h"

#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/manifest.h"
#include "cc/checkpoint/row_files.h"
#include "cc/table/row_scan.h"

namespace gradwire {
namespace {

using Stores = std::vector<std::shared_ptr<RowStore>>;

// Has each store keep the state of its table's optimizer.
void UseOptimizers(const FusedShard& shard, ModelSpan model, const Tables& tables,
                   const Stores& stores) {
  for (const ModelTensor& each : model) {
    const auto found = tables.find(each.name);
    if (found == tables.end() || !each.id) continue;
    stores[std::distance(tables.begin(), found)]->UseOptimizer(shard.OptimizerOf(*each.id),
                                                               shard.owner());
  }
}

// Returns whether they are those that it was last given, and only steps have changed them since.
bool Follow(const Stores& stores, Training& training) {
  const bool are_same =
      absl::c_equal(training.chained_stores, stores, [](const auto& then, const auto& now) {
        return then.first.lock() == now && then.second == now->edits();
      });
  training.chained_stores.clear();
  for (const auto& store : stores) training.chained_stores.emplace_back(store, store->edits());
  return are_same;
}

absl::StatusOr<RowWriter> TakeRows(Training& training, ModelSpan model) {
  GRADWIRE_ASSIGN_OR_RETURN(const Tables tables, TablesOf(model));
  if (tables.empty()) return RowWriter();
  Stores stores;
  std::vector<std::string> names;
  for (const auto& [name, table] : tables) {
    GRADWIRE_ASSIGN_OR_RETURN(stores.emplace_back(), table->Here());
    names.push_back(name);
  }
  // A table that is frozen here may be training in another run.
  std::vector<ModelTensor> trained;
  absl::c_copy_if(model, std::back_inserter(trained), std::mem_fn(&ModelTensor::trains));
  UseOptimizers(training.local->shard(), trained, tables, stores);
  RowChain base = std::exchange(*training.row_chain, {});
  const auto has_name = [](const proto::TableState& saved, const std::string& name) {
    return saved.parameter() == name;
  };
  if (!Follow(stores, training) || !base.IsWorthExtending() ||
      !absl::c_equal(base.manifest.run().tables(), names, has_name))
    base = {};
  std::vector<StoreScan::Table> scanned;
  scanned.reserve(stores.size());
  const std::vector<uint32_t> since = base.Steps();
  for (uint32_t number = 0; number < stores.size(); ++number)
    scanned.push_back(
        {number, stores[number], since.empty() ? std::nullopt : std::optional(since[number])});
  return [&files = *training.checkpoint.files, base, names, chain = training.row_chain,
          scan = std::make_shared<StoreScan>(scanned, /*with_state=*/true)](
             const std::string& path, proto::Manifest& manifest) -> absl::Status {
    GRADWIRE_RETURN_IF_ERROR(ShareRowFiles(files, base.path, path, base.manifest));
    *manifest.mutable_row_files() = base.manifest.row_files();
    GRADWIRE_ASSIGN_OR_RETURN(*manifest.add_row_files(),
                              WriteRowFile(files, path, base.NextLayer(), /*writer=*/0, *scan));
    for (size_t i = 0; i < names.size(); ++i)
      (*manifest.mutable_run()->add_tables() = scan->tables()[i]).set_parameter(names[i]);
    *chain = RowChain::Of(PublishedPath(path), manifest);
    return absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<Tables> TablesOf(ModelSpan model) {
  Tables tables;
  std::map<const Table*, std::string> names;
  for (const ModelTensor& each : model) {
    const std::shared_ptr<Table> table = TableOf(each.replicas[0]);
    if (!table) continue;
    if (const auto [first, is_new] = names.emplace(table.get(), each.name); !is_new)
      return AboutParameter(each.name, Invalid("it is the table ", Quoted(first->second),
                                               " again. Register it once"));
    tables[each.name] = table;
  }
  return tables;
}

absl::Status StartWritingAlone(Training& training, const Checkpoint& live, ModelSpan model) {
  // The write before has the chain.
  absl::Status earlier = training.Wait();
  if (!training.writer.Idle()) return earlier;
  const absl::StatusOr<RowWriter> rows = TakeRows(training, model);
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a std::function.
  BackgroundWriter::Write write = [folder = training.folder, chain = training.row_chain, rows](
                                      const Checkpoint& snapshot, absl::Status status) {
    status.Update(rows.status());
    if (status.ok()) status = CatchAsStatus([&] { return folder->Write(snapshot, *rows); });
    if (!status.ok()) *chain = {};
    return status;
  };
  earlier.Update(training.StartWriting(live, std::move(write)));
  if (!earlier.ok()) training.unsaved = true;
  return earlier;
}

absl::Status ResumeWithTables(Training& training, const std::string& path, ModelSpan model,
                              absl::FunctionRef<absl::Status()> resume) {
  GRADWIRE_ASSIGN_OR_RETURN(const Tables tables, TablesOf(model));
  if (tables.empty()) return resume();
  FileSystem& files = *training.checkpoint.files;
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files, path));
  GRADWIRE_RETURN_IF_ERROR(Annotate(path, CheckSameTables(manifest.run(), tables)));
  Stores stores;
  for (const auto& [name, table] : tables)
    stores.push_back(std::make_shared<RowStore>(
        table->options(), manifest.run().tables(static_cast<int>(stores.size()))));
  UseOptimizers(training.local->shard(), model, tables, stores);
  GRADWIRE_RETURN_IF_ERROR(LoadRowFiles(files, path, manifest, stores));
  GRADWIRE_RETURN_IF_ERROR(resume());
  auto store = stores.begin();
  for (const auto& [name, table] : tables) GRADWIRE_RETURN_IF_ERROR(table->Replace(*store++));
  Follow(stores, training);
  const auto has_state = [](const proto::TableState& saved, const std::shared_ptr<RowStore>& own) {
    return saved.state_kind() == own->State().state_kind();
  };
  if (absl::c_equal(manifest.run().tables(), stores, has_state))
    *training.row_chain = RowChain::Of(path, manifest);
  return absl::OkStatus();
}

}  // namespace gradwire
