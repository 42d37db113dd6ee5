#ifndef GRADWIRE_CC_ALGORITHM_SHARD_END_H_
#define GRADWIRE_CC_ALGORITHM_SHARD_END_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/kernels/moments.h"
#include "cc/plan/plan.h"
#include "cc/table/row_set.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// What one shard has of one worker's push.
struct StagedPush {
  proto::PushId id;
  // By the part's number in the job. One that has been applied is empty.
  absl::flat_hash_map<uint64_t, std::optional<proto::Segment>> segments;
  // By the tensor's number.
  absl::flat_hash_map<uint32_t, double> rates;
  int64_t update_count = 0;
  // The gradients of each table, by its place and then by their own in the push.
  std::map<uint32_t, std::map<uint64_t, RowSet>> rows;
};

// A Decision, with the pushes that it names.
struct Commitment {
  // What they have for one part, in the order of rank.
  absl::InlinedVector<const proto::Segment*, 8> SegmentsOf(uint64_t part) const;
  // Frees that, once the part has been updated. Other parts may be in use meanwhile.
  void FreeSegmentsOf(uint64_t part) const;

  proto::Decision decision;
  std::vector<std::shared_ptr<StagedPush>> pushes;
  int64_t update_count = 0;
  // Whether it is the first of its epoch.
  bool begins_view = false;
};

// All that a shard holds of one part. A copy shares the arrays.
struct PartState {
  // The key of a downlink that is the same for every rank.
  static constexpr uint32_t kEveryone = std::numeric_limits<uint32_t>::max();

  // Returns an array, which starts as `first` or else as zeros. Throws for want of memory.
  Reals Array(const std::string& name, Reals first = {});
  // The same for a small moment. Its bytes are in `arrays` as those of a tensor.
  void* Moment(const std::string& name, MomentFormat format);

  // Among all the job's parts.
  uint64_t index;
  size_t length;
  at::ScalarType type;
  // The weights and all else, by their names in a checkpoint. Those that are not the optimizer's or
  // in state_names.h must begin with kExchangeStatePrefix.
  TensorMap arrays;
  // Whether anything has changed since the starting weights.
  bool touched = false;
  // Whether the weights are those that the programs wrote after the last step.
  bool written = false;
  // The last step's downlink: the weights themselves, or else messages by rank.
  bool sends_whole = false;
  std::map<uint32_t, proto::Segment> downlinks;
  // Set if those are a gradient, from which the workers repeat the update.
  std::optional<proto::SharedUpdate> shared_update;
};

// A shard's end of one tensor's traffic: the arithmetic of a step, on the calling thread. It has no
// state of its own, and so is safe for concurrent use.
class ShardEnd {
 public:
  // `plan` must outlive this.
  ShardEnd(const Plan& plan, uint32_t number)
      : plan_(plan), number_(number), tensor_(plan.tensors[number]) {}
  virtual ~ShardEnd() = default;

  // If not, the push that has this segment is refused.
  virtual bool IsUsable(const DecodedSegment& /*pushed*/) const { return true; }
  // Returns the sum of the squares of the averaged gradient, if the tensor trains in this step.
  virtual std::optional<double> Measure(const Commitment& /*commitment*/,
                                        const PartState& /*state*/) const {
    return std::nullopt;
  }
  // Reduces the pushes, updates the state, and sets its downlink, which is empty before. One that
  // settles may write to no array but the weights.
  // It is given one part or, if the tensor is_whole(), all of its.
  virtual void Apply(const Commitment& commitment, absl::Span<PartState> parts) const = 0;
  // Follows a write of the programs' to the weights.
  virtual void AfterWrite(PartState& /*state*/) const {}
  // Whether the workers keep a copy of this array, and so must get it with the weights.
  virtual bool IsMirrored(const std::string& /*name*/) const { return false; }
  // The name of the array that training would end with.
  virtual const char* Result(const PartState& /*state*/) const { return kWeightsState; }

 protected:
  const Plan& plan_;
  const uint32_t number_;
  const Plan::Tensor& tensor_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_SHARD_END_H_
