#include "cc/local/table_pass.h"

#include <atomic>

#include "cc/base/status_macros.h"
#include "cc/codec/parallel.h"

namespace gradwire {
namespace {

std::atomic<uint64_t> owners = 0;

}  // namespace

TablePass::TablePass() : owner_(++owners) {}

absl::Status TablePass::Add(Table& table, const Optimizer& optimizer, const Update& update) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<RowStore> store, table.Here());
  if (store->HasLostStateOf(owner_)) {
    return AboutTable(
        table.options().name,
        absl::FailedPreconditionError("another optimizer has stepped it since this one did, and it "
                                      "keeps the state of only the last. Use a new optimizer"));
  }
  items_.push_back({store, &optimizer, update.rate, {*update.rows, update.gradients[0]}});
  return absl::OkStatus();
}

void TablePass::Run(int64_t count, double factor) const {
  ForEachInParallel(items_.size(), [&](size_t i) {
    const Item& item = items_[i];
    Optimizer scaled = *item.optimizer;
    scaled.rescale *= factor;
    item.store->UseOptimizer(scaled, owner_);
    item.store->Update(scaled, count, item.rate, item.gradient.Ids(), item.gradient.Values());
  });
}

}  // namespace gradwire
