#ifndef GRADWIRE_CC_SERVER_SLOT_H_
#define GRADWIRE_CC_SERVER_SLOT_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "cc/checkpoint/state_names.h"
#include "cc/plan/plan.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// What one shard has of one worker's push.
struct StagedPush {
  proto::PushId id;
  // By the segment's number in the job.
  absl::flat_hash_map<uint64_t, proto::Segment> segments;
  // By the tensor's number.
  absl::flat_hash_map<uint32_t, double> rates;
  int64_t update_count = 0;
};

// A Decision, with the pushes that it names.
struct Commitment {
  proto::Decision decision;
  std::vector<std::shared_ptr<const StagedPush>> pushes;
  int64_t update_count = 0;
  bool resets_memories = false;
};

// One segment on its shard: its weights and state, and the arithmetic of a step.
// All of it runs on the calling thread. Not safe for concurrent use.
class Slot {
 public:
  // `plan` must outlive this.
  Slot(const Plan& plan, uint64_t index);

  // Takes one Piece of a Load.
  absl::Status Load(const proto::Piece& piece);

  bool loaded() const { return state_.count(kWeightsState) > 0; }
  size_t bytes() const;

  // Returns the sum of the squares of the averaged gradient, if this trains.
  std::optional<double> Measure(const Commitment& commitment) const;

  // Does nothing for a version that it has applied already. Once it has thrown, as for want of
  // memory, the state is that of no step, and so every later call throws too.
  void Apply(const Commitment& commitment);

  // Replaces the weights, between two updates, with a segment that has been checked.
  void Write(const proto::Segment& weights);

  // The live state that a checkpoint needs beyond the model, by name.
  TensorMap SavedState() const;

  // Appends what a Read asks for. In a synchronous job the pieces share this
  // slot's memory, which no step changes until their reader has voted again.
  void Read(proto::ShardRequest::Read::What what, uint32_t rank, proto::ShardReply& reply) const;

  // Appends what would be sent if `last`, a decision that settles, were applied.
  void ReadSettled(const Commitment& last, proto::ShardReply& reply) const;

 private:
  void Update(const Commitment& commitment);
  void MergeBuffer(const Commitment& commitment);
  std::optional<double> Rate(const Commitment& commitment) const;
  // What the sum of the pushes is multiplied by.
  double Factor(const Commitment& commitment) const;
  // Returns every push's values, or none unless all are plain floats.
  absl::InlinedVector<Reals, 8> PlainPushes(const Commitment& commitment) const;
  // Adds up the pushes, and returns their number.
  size_t Sum(const Commitment& commitment, Reals sum) const;
  // Returns a state, which starts as `first` or else as zeros.
  Reals State(const std::string& name, Reals first = {});

  // Does a dense step in one pass over the pushes, and returns false if this is no such step.
  bool StepFused(const Commitment& commitment);
  void Step(const Commitment& commitment, Reals sum, bool pushed);
  void Optimize(const Commitment& commitment, double rate, double factor,
                absl::Span<const Reals> gradients, Reals weights);
  void SendChange(const Commitment& commitment, Reals updated);
  void SendModels(const Commitment& commitment);
  void Settle(const Commitment& commitment, Reals sum);
  void ForgetKnown();

  const Plan& plan_;
  const uint64_t index_;
  const Plan::Segment& segment_;
  const Plan::Tensor& tensor_;

  TensorMap state_;
  uint64_t version_ = 0;
  // Whether anything has changed since the starting weights.
  bool touched_ = false;
  // Whether the weights are those that the programs wrote after the last step.
  bool written_ = false;
  // Whether an update was cut short.
  bool torn_ = false;
  // The last step's downlink: the weights, or a message by rank, or one for all.
  bool sends_whole_ = false;
  std::map<uint32_t, proto::Segment> downlinks_;
  // What Measure gave for the last step, where the downlink brings that.
  std::optional<double> square_sum_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SLOT_H_
