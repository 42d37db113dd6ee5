#ifndef GRADWIRE_CC_TABLE_TABLE_H_
#define GRADWIRE_CC_TABLE_TABLE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cc/table/table_options.h"

namespace gradwire {

class RemoteRows;
class RowScan;
class RowStore;

// How a table stands. In a cluster it counts all the shards.
struct TableStats {
  int64_t rows = 0;
  // The ids that are waiting to be admitted.
  int64_t counted = 0;
  // How often a step has had no room for an id, since the table was made or loaded.
  int64_t refused = 0;
  int64_t bytes = 0;
  // The steps that have updated it.
  int64_t steps = 0;
};

// An embedding table with any 64-bit ids, wherever its rows are: in this process, on a job's
// shards, or in the checkpoint that a job has left. Errors name it. Safe for concurrent use.
class Table {
 public:
  // The options must be valid.
  explicit Table(TableOptions options);

  const TableOptions& options() const { return options_; }

  absl::StatusOr<TableStats> Stats();

  // Gives these ids, of one dimension, rows with these values and no optimizer state. Returns
  // FailedPrecondition while the rows are on shards.
  absl::Status Put(const at::Tensor& ids, const at::Tensor& values);

  // Returns the ids that have rows, in no stated order, and their values.
  absl::StatusOr<std::pair<at::Tensor, at::Tensor>> ToTensors();

  // Atomically writes those two to `file` as safetensors, named "ids" and "weights". It holds only
  // a few MiB of them at a time.
  absl::Status Export(const std::string& file);

  // The rest is for Gradwire itself.

  // It has a store, or else the table's number among those of `remote`.
  struct Place {
    std::shared_ptr<RowStore> store;
    std::shared_ptr<RemoteRows> remote;
    uint32_t number = 0;
  };
  using Recall = std::function<absl::StatusOr<std::shared_ptr<RowStore>>()>;

  absl::StatusOr<Place> Where();
  // The same, but it is an error if they are on shards.
  absl::StatusOr<std::shared_ptr<RowStore>> Here();
  // Goes through all the rows, without the optimizer's state.
  absl::StatusOr<std::unique_ptr<RowScan>> Scan();

  bool IsOn(const RemoteRows& remote);
  void MoveTo(Place place);
  // Has the next use get the rows, or the reason that there are none, from `recall`.
  void MoveAway(Recall recall);
  // Takes these rows in place of its own, unless those are on shards.
  absl::Status Replace(std::shared_ptr<RowStore> store);

 private:
  const TableOptions options_;
  absl::Mutex mutex_;
  Place place_ ABSL_GUARDED_BY(mutex_);
  Recall recall_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_TABLE_H_
