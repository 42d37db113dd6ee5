#ifndef GRADWIRE_CC_LOCAL_LOCAL_PAIR_H_
#define GRADWIRE_CC_LOCAL_LOCAL_PAIR_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cc/base/status_macros.h"
#include "cc/local/fused_shard.h"
#include "cc/local/fused_updater.h"
#include "cc/local/worker.h"
#include "cc/optim/optimizer.h"

namespace gradwire {

// One worker and its one shard, in the same memory.
struct LocalPair {
  // Returns InvalidArgument if a setting of `optimizer` is out of range.
  static absl::StatusOr<LocalPair> Create(const Optimizer& optimizer) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<FusedShard> shard,
                              FusedShard::Create(optimizer));
    return LocalPair{optimizer, shard,
                     std::make_unique<Worker>(std::make_unique<FusedUpdater>(shard))};
  }

  Optimizer optimizer;
  std::shared_ptr<FusedShard> shard;
  std::unique_ptr<Worker> worker;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_LOCAL_LOCAL_PAIR_H_
