// How checkpoints and jobs say which optimizer each parameter has.

#ifndef GRADWIRE_CC_WORKER_OPTIMIZER_GROUPS_H_
#define GRADWIRE_CC_WORKER_OPTIMIZER_GROUPS_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "cc/local/fused_shard.h"
#include "cc/local/model_tensor.h"
#include "google/protobuf/repeated_ptr_field.h"
#include "proto/checkpoint.pb.h"
#include "proto/optimizer.pb.h"

namespace gradwire {

using OptimizerGroups = google::protobuf::RepeatedPtrField<proto::OptimizerGroup>;

// Lists the parameters that have another optimizer than the shard's usual one. The order of the
// model makes no difference.
OptimizerGroups GroupsOf(ModelSpan model, const FusedShard& shard);

// Finds the optimizers that a checkpoint's parameters had. `run` must outlive it.
class SavedOptimizers {
 public:
  explicit SavedOptimizers(const proto::RunState& run);
  const proto::OptimizerSpec& Of(const std::string& parameter) const;

 private:
  const proto::OptimizerSpec& usual_;
  absl::flat_hash_map<std::string, const proto::OptimizerSpec*> others_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_OPTIMIZER_GROUPS_H_
