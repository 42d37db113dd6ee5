#ifndef GRADWIRE_CC_TABLE_ROW_STORE_H_
#define GRADWIRE_CC_TABLE_ROW_STORE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"
#include "cc/optim/optimizer.h"
#include "cc/table/census.h"
#include "cc/table/id_hash.h"
#include "cc/table/row_index.h"
#include "cc/table/slab.h"
#include "cc/table/table_options.h"
#include "proto/table.pb.h"

namespace gradwire {

class RowSnapshot;

// The rows of one table that one process holds, with the optimizer's state for each. Only Update
// and Load make rows, so whatever merely reads can be refused or repeated. The functions run on the
// calling thread, and throw for want of memory. Safe for concurrent use.
class RowStore {
 public:
  // It has no rows, and the clock of `saved`. The options must be valid.
  explicit RowStore(TableOptions options, const proto::TableState& saved = {});

  const TableOptions& options() const { return options_; }

  // Writes a row to `out` for each id: its own, or else its starting value.
  void Read(absl::Span<const int64_t> ids, float* out) const;

  // Has the rows keep the state of `optimizer`, for the run that `owner` stands for. Any state of
  // another kind or owner becomes zeros.
  void UseOptimizer(const Optimizer& optimizer, uint64_t owner);

  // Whether that has made zeros of state which was `owner`'s.
  bool HasLostStateOf(uint64_t owner) const;

  // Makes a step, in which these distinct ids have these gradients. If there is room for only some
  // of the new ones in a bucket, the first get it. UseOptimizer must have been given the like.
  void Update(const Optimizer& optimizer, int64_t count, double rate, absl::Span<const int64_t> ids,
              const float* gradients);

  // Takes the records that are living, and no older than its own, whatever the memory limit.
  // Returns InvalidArgument, and takes none, unless they fit the table and its state.
  absl::Status Load(const proto::Rows& rows);

  // With no `parameter`.
  proto::TableState State() const;

  // Rises when the rows change otherwise than by a step.
  uint64_t edits() const;
  uint64_t owner() const;

 private:
  friend class RowSnapshot;

  // The rows that a snapshot has yet to read, and copies of those that have changed since.
  struct Watch {
    std::vector<bool> unread;
    absl::flat_hash_map<uint32_t, std::vector<float>> copies;
  };

  std::optional<uint32_t> Touch(uint64_t hash, int64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoom(uint32_t bucket, bool with_row) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  int64_t Quota(bool with_row) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  uint32_t PutRow(uint64_t hash, int64_t id, uint32_t stamp) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Put(uint64_t hash, const RowEntry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Free(const RowEntry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Purge() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BeforeChange(uint32_t slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Takes(int64_t id, uint32_t stamp) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  proto::TableState Describe() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const TableOptions options_;
  const size_t width_;
  const IdHash hash_;

  mutable absl::Mutex mutex_;
  RowIndex index_ ABSL_GUARDED_BY(mutex_);
  Census census_ ABSL_GUARDED_BY(mutex_);
  // By slot.
  Slab weights_ ABSL_GUARDED_BY(mutex_);
  Slab state_ ABSL_GUARDED_BY(mutex_){0};
  uint32_t slots_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<uint32_t> free_slots_ ABSL_GUARDED_BY(mutex_);
  std::string state_kind_ ABSL_GUARDED_BY(mutex_);
  size_t state_width_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t owner_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<uint64_t> earlier_owners_ ABSL_GUARDED_BY(mutex_);
  uint64_t edits_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t refused_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Watch*> watches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_ROW_STORE_H_
