#ifndef GRADWIRE_CC_PLAN_PLAN_H_
#define GRADWIRE_CC_PLAN_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/optim/optimizer.h"
#include "cc/table/table_options.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// The version of cluster.proto's protocol.
inline constexpr uint32_t kProtocolVersion = 6;

inline constexpr int64_t kAsynchronous = -1;
inline constexpr int kMaxWorkers = 65536;

// The purposes of a checkpoint's first and last gatherings. A server that is told
// to stop stays between the two.
inline constexpr const char* kSavingPurpose = "saving a checkpoint";
inline constexpr const char* kSavedPurpose = "finishing a checkpoint";

// The most that a Probe may ask for.
inline constexpr size_t kMostProbeBytes = 16 << 20;

// Pieces are sent in messages of about this many bytes.
inline constexpr size_t kChunkBytes = 1 << 20;

// How many rows of so many numbers make such a message, with their ids.
inline size_t RowsInAChunk(size_t width) { return kChunkBytes / (sizeof(float) * (width + 2)) + 1; }

// How one tensor travels: a codec for each direction, and whether what it drops is fed back.
struct Rule {
  const Codec* up;
  const Codec* down;
  bool up_feedback = false;
  bool down_feedback = false;
  // Above 0, it is a matrix that travels as a factor of this rank, in both directions.
  size_t rank = 0;
  // It is exchanged together with the others of this number.
  int64_t fragment = 0;
};

// The unit of state, which one shard holds whole. It is a segment of a tensor. If that
// is_whole(), one shard holds all of its parts.
struct Part {
  uint32_t tensor;
  // Within its tensor.
  size_t index;
  size_t length;
};

// What an algorithm asks of the protocol. The client and the shards know no more of it.
struct Terms {
  // The attempts from the start of one exchange to that of the next.
  int64_t stride() const { return period / fragments; }
  // Returns the fragment whose exchange begins with the attempt that follows so many, if any.
  std::optional<int64_t> FragmentAfter(int64_t attempts) const {
    if (attempts < alone || (attempts + 1) % stride() != 0) return std::nullopt;
    return attempts / stride() % fragments;
  }

  // Whether a worker takes some steps that the others hear nothing of.
  bool has_own_steps() const { return period > 1 || delay > 0 || alone > 0; }

  // Whether each worker runs the job's optimizer, and so has its state. If not, the shards do.
  bool workers_optimize = false;
  // The attempts from one exchange of a tensor to the next, which `fragments` divides.
  int64_t period = 1;
  int64_t fragments = 1;
  // The attempts from the start of an exchange to its merging. It is at most the stride.
  int64_t delay = 0;
  // The first attempts, none of which begins an exchange.
  int64_t alone = 0;
  // Whether the workers' optimizers have a pace.
  bool paces = false;
  // Whether the norm is that of the mean gradient, or else each worker's own.
  bool shards_measure = false;
  // Whether the workers' weights can differ from those that training ends with.
  bool needs_settling = false;
  // Whether both ends have state that must start again when the members change.
  bool restarts_with_view = false;
};

// All that follows from a JobSpec, as plain data. Every worker and shard works it out alike, with
// MakePlan, and it then never changes, unless it is_open(). The rules point into `compression`.
struct Plan {
  struct Tensor {
    // If not, it is a buffer.
    bool is_parameter() const {
      return role == proto::JobSpec::Tensor::TRAINED || role == proto::JobSpec::Tensor::FROZEN;
    }

    // Whether all its parts are updated together.
    bool is_whole() const { return optimizer.IsWhole() || rule.rank > 0; }
    // Those of the matrix that it counts as.
    size_t rows() const { return shape[0]; }
    size_t columns() const { return size / rows(); }

    std::string name;
    proto::JobSpec::Tensor::Role role;
    std::vector<int64_t> shape;
    size_t size;
    // What the model has it as, and what shards hold it as: float32 or float64.
    at::ScalarType own_type;
    at::ScalarType type;
    Rule rule;
    size_t first_part = 0;
    // What the shards run: the parameter's own, unless the algorithm gives them another.
    Optimizer optimizer;
    // Its place among the tables, if it stands for one.
    std::optional<uint32_t> table;
  };

  // Its rows are on the shards alone, and those run its optimizer whatever the algorithm.
  struct Table {
    uint32_t tensor;
    TableOptions options;
    Optimizer optimizer;
  };
  enum class Stream : uint8_t { kUplink, kDownlink, kParticipation, kBasis, kSample };

  // Returns the plan before an algorithm has set its terms. Returns InvalidArgument for a setting
  // out of range, and ResourceExhausted if a shard's even share would be above `max_shard_bytes`,
  // or the model above a TiB.
  static absl::StatusOr<Plan> Draft(proto::JobSpec spec, double max_shard_bytes);

  // The key of one worker's random choices for one tensor or part.
  uint64_t Key(Stream stream, int64_t attempt, uint32_t rank, uint64_t item) const;
  // What the sum of pushes is multiplied by, with so many workers.
  double Weight(uint32_t members) const { return spec.sum_over_workers() ? 1 : 1.0 / members; }
  bool shards_clip() const { return terms.shards_measure && spec.has_clip_global_norm(); }
  // Whether its compression is automatic, and has yet to choose. Until then each worker trains
  // alone, as at the start of a job with local steps.
  bool is_open() const { return spec.compression() == kAutoSpec; }
  // Whether workers can go and come while the job runs.
  bool is_elastic() const { return spec.servers() > 0 || spec.two_copies(); }
  // Whether any matrix travels in low rank.
  bool HasFactors() const;
  // Tables start at different shards, in case those do not divide the buckets.
  uint32_t ShardOf(uint32_t table, uint32_t bucket) const { return (table + bucket) % shards; }

  const Tensor& TensorOf(uint64_t part) const { return tensors[parts[part].tensor]; }
  // The number of elements that a step's message for this part stands for. It is the part's own,
  // unless the message is a valid segment of one of its matrix's factors.
  size_t LengthOf(uint64_t part, const proto::Segment& message) const;

  proto::JobSpec spec;
  Compression compression;
  uint32_t shards = 1;
  bool synchronous = true;
  Terms terms;
  // That of all the job's optimizers.
  double rescale = 1;
  std::vector<Tensor> tensors;
  std::vector<Part> parts;
  std::vector<Table> tables;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_PLAN_H_
