#ifndef GRADWIRE_CC_LOCAL_TABLE_PASS_H_
#define GRADWIRE_CC_LOCAL_TABLE_PASS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/update.h"
#include "cc/table/row_set.h"
#include "cc/table/row_store.h"
#include "cc/table/table.h"

namespace gradwire {

// Updates the tables of a worker that trains alone, each on one of LibTorch's threads.
// Not safe for concurrent use.
class TablePass {
 public:
  TablePass();

  // What the rows know their optimizer's state to be of; see RowStore::UseOptimizer.
  uint64_t owner() const { return owner_; }

  void Reset() { items_.clear(); }

  // Adds an update that has `rows`. `optimizer` must last until Run returns. It fails as
  // Table::Here does, and if the rows have lost the state that this gave them.
  absl::Status Add(Table& table, const Optimizer& optimizer, const Update& update);

  // Applies update number `count`, with the gradients multiplied by `factor`. Throws as RowStore
  // does.
  void Run(int64_t count, double factor) const;

 private:
  struct Item {
    std::shared_ptr<RowStore> store;
    const Optimizer* optimizer;
    double rate;
    RowSet gradient;
  };

  uint64_t owner_;
  std::vector<Item> items_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_TABLE_PASS_H_
