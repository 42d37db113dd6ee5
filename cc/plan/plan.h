#ifndef GRADWIRE_CC_PLAN_PLAN_H_
#define GRADWIRE_CC_PLAN_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/optim/optimizer.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// The version of cluster.proto's protocol.
inline constexpr uint32_t kProtocolVersion = 3;

inline constexpr int64_t kAsynchronous = -1;
inline constexpr int kMaxWorkers = 65536;

// The purposes of a checkpoint's first and last gatherings. A server that is told
// to stop stays between the two.
inline constexpr const char* kSavingPurpose = "saving a checkpoint";
inline constexpr const char* kSavedPurpose = "finishing a checkpoint";

// Pieces are sent in messages of about this many bytes.
inline constexpr size_t kChunkBytes = 1 << 20;

// All that follows from a JobSpec, worked out alike by every worker and shard.
struct Plan {
  struct Tensor {
    std::string name;
    proto::JobSpec::Tensor::Role role;
    size_t size;
    // What shards hold it as: float32 or float64.
    at::ScalarType type;
    size_t first_segment;
    const Codec* up;
    const Codec* down;
    bool up_feedback;
    bool down_feedback;

    // If not, it is a buffer.
    bool is_parameter() const {
      return role == proto::JobSpec::Tensor::TRAINED || role == proto::JobSpec::Tensor::FROZEN;
    }
  };

  struct Segment {
    uint32_t tensor;
    uint32_t shard;
    // Within its tensor.
    size_t index;
    size_t length;
  };

  enum class Stream : uint8_t { kUplink, kDownlink, kParticipation };

  // Refuses options that a job cannot combine; Compression::Validate has the codecs' rules. Returns
  // ResourceExhausted if a shard's even share would be above `max_shard_bytes`, or the model above
  // a TiB.
  static absl::StatusOr<std::shared_ptr<const Plan>> Create(
      proto::JobSpec spec, double max_shard_bytes = std::numeric_limits<double>::infinity());

  // The key of one worker's random choices for one tensor or segment.
  uint64_t Key(Stream stream, int64_t attempt, uint32_t rank, uint64_t item) const;

  // What the sum of pushes is multiplied by, with so many workers.
  double Weight(uint32_t members) const { return spec.sum_over_workers() ? 1 : 1.0 / members; }

  proto::JobSpec spec;
  Compression compression;
  uint32_t shards = 1;
  bool synchronous = true;
  // Whether workers run the optimizer, and push its change.
  bool sends_change = false;
  // Whether the norm is that of the mean gradient, or else each worker's own.
  bool measures_on_shards = false;
  bool clips_on_shards = false;
  // Whether the workers' weights can differ from those that training ends with.
  bool needs_settling = false;
  // The job's own optimizer or, if changes are sent, the outer one.
  Optimizer shard_optimizer;
  double outer_rate = 1;

  std::vector<Tensor> tensors;
  std::vector<Segment> segments;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_PLAN_H_
