#include "cc/table/table.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "cc/base/atomic_file.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/table/remote_rows.h"
#include "cc/table/row_scan.h"
#include "cc/table/row_store.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/safetensors_header.h"

namespace gradwire {
namespace {

absl::Status OnShards() {
  return absl::FailedPreconditionError(
      "its rows are on the shards of a job, and only steps can change them. Give it rows before "
      "training begins");
}

template <class T>
absl::string_view BytesOf(const google::protobuf::RepeatedField<T>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)};
}

}  // namespace

Table::Table(TableOptions options)
    : options_(std::move(options)), place_{std::make_shared<RowStore>(options_)} {}

absl::StatusOr<TableStats> Table::Stats() {
  GRADWIRE_ASSIGN_OR_RETURN(const Place place, Where());
  GRADWIRE_ASSIGN_OR_RETURN(const proto::TableState state,
                            place.store ? place.store->State() : place.remote->State(place.number));
  return TableStats{static_cast<int64_t>(state.rows()), static_cast<int64_t>(state.counted()),
                    static_cast<int64_t>(state.refused()), static_cast<int64_t>(state.bytes()),
                    state.steps()};
}

absl::Status Table::Put(const at::Tensor& ids, const at::Tensor& values) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<RowStore> store, Here());
  return AboutTable(
      options_.name, CatchAsStatus([&]() -> absl::Status {
        if (!at::isIntegralType(ids.scalar_type(), /*includeBool=*/false) || ids.dim() != 1 ||
            !values.sizes().equals({ids.size(0), options_.width})) {
          return Invalid("it takes a vector of integers and a row of ", options_.width,
                         " for each, but was given ", Describe(ids), " and ", Describe(values));
        }
        if (!IsFinite(values)) return Invalid("the values hold a NaN or an infinity");
        const uint32_t stamp = store->State().steps();
        const int64_t at_a_time = (1 << 18) / options_.width;
        for (int64_t first = 0; first < ids.size(0); first += at_a_time) {
          const at::Tensor some_ids = OnHost(ids.slice(0, first, first + at_a_time), at::kLong);
          const at::Tensor some = OnHost(values.slice(0, first, first + at_a_time), at::kFloat);
          proto::Rows rows;
          rows.mutable_ids()->Add(some_ids.const_data_ptr<int64_t>(),
                                  some_ids.const_data_ptr<int64_t>() + some_ids.numel());
          rows.mutable_values()->Add(some.const_data_ptr<float>(),
                                     some.const_data_ptr<float>() + some.numel());
          rows.mutable_stamps()->Resize(rows.ids_size(), stamp);
          GRADWIRE_RETURN_IF_ERROR(store->Load(rows));
        }
        return absl::OkStatus();
      }));
}

absl::StatusOr<std::pair<at::Tensor, at::Tensor>> Table::ToTensors() {
  return CatchAsStatus([&]() -> absl::StatusOr<std::pair<at::Tensor, at::Tensor>> {
    GRADWIRE_ASSIGN_OR_RETURN(const std::unique_ptr<RowScan> scan, Scan());
    const auto size = static_cast<int64_t>(scan->tables()[0].rows());
    const at::Tensor ids = HostEmpty({size}, at::kLong);
    const at::Tensor values = HostEmpty({size, options_.width}, at::kFloat);
    int64_t filled = 0;
    GRADWIRE_RETURN_IF_ERROR(scan->ForEach([&](const proto::Rows& rows) {
      if (rows.ids_size() > size - filled) return Invalid("a shard has sent too many rows");
      absl::c_copy(rows.ids(), ids.mutable_data_ptr<int64_t>() + filled);
      absl::c_copy(rows.values(), values.mutable_data_ptr<float>() + filled * options_.width);
      filled += rows.ids_size();
      return absl::OkStatus();
    }));
    return std::pair(ids, values);
  });
}

absl::Status Table::Export(const std::string& file) {
  return CatchAsStatus([&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const std::unique_ptr<RowScan> scan, Scan());
    const auto size = static_cast<int64_t>(scan->tables()[0].rows());
    GRADWIRE_ASSIGN_OR_RETURN(const auto ids, MakeLayout(*ElementTypeOf(at::kLong), {size}));
    GRADWIRE_ASSIGN_OR_RETURN(const auto weights,
                              MakeLayout(*ElementTypeOf(at::kFloat), {size, options_.width}));
    return WriteAtomically(FileSystem::Posix(), file, [&](ByteSink& sink) -> absl::Status {
      GRADWIRE_RETURN_IF_ERROR(WriteSafetensorsHeader({{"ids", ids}, {"weights", weights}}, sink));
      GRADWIRE_RETURN_IF_ERROR(
          scan->ForEach([&](const proto::Rows& rows) { return sink.Append(BytesOf(rows.ids())); },
                        /*only_ids=*/true));
      return scan->ForEach(
          [&](const proto::Rows& rows) { return sink.Append(BytesOf(rows.values())); });
    });
  });
}

absl::StatusOr<Table::Place> Table::Where() {
  const absl::MutexLock lock(&mutex_);
  if (recall_) {
    absl::StatusOr<std::shared_ptr<RowStore>> store = CatchAsStatus(recall_);
    if (!store.ok()) return AboutTable(options_.name, store.status());
    place_ = {*std::move(store)};
    recall_ = nullptr;
  }
  return place_;
}

absl::StatusOr<std::shared_ptr<RowStore>> Table::Here() {
  GRADWIRE_ASSIGN_OR_RETURN(const Place place, Where());
  if (!place.store) return AboutTable(options_.name, OnShards());
  return place.store;
}

absl::StatusOr<std::unique_ptr<RowScan>> Table::Scan() {
  GRADWIRE_ASSIGN_OR_RETURN(const Place place, Where());
  if (place.remote) return place.remote->Scan(place.number, /*with_state=*/false);
  return std::make_unique<StoreScan>(std::vector<StoreScan::Table>{{0, place.store}},
                                     /*with_state=*/false);
}

bool Table::IsOn(const RemoteRows& remote) {
  const absl::MutexLock lock(&mutex_);
  return place_.remote.get() == &remote;
}

// What it held is freed outside the lock, since leaving a job may wait.
void Table::MoveTo(Place place) {
  const absl::MutexLock lock(&mutex_);
  std::swap(place_, place);
  recall_ = nullptr;
}

void Table::MoveAway(Recall recall) {
  Place before;
  const absl::MutexLock lock(&mutex_);
  std::swap(place_, before);
  recall_ = std::move(recall);
}

absl::Status Table::Replace(std::shared_ptr<RowStore> store) {
  const absl::MutexLock lock(&mutex_);
  if (place_.remote) return AboutTable(options_.name, OnShards());
  place_ = {std::move(store)};
  recall_ = nullptr;
  return absl::OkStatus();
}

}  // namespace gradwire
