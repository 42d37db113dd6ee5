// DIANA (Mishchenko et al., 2019). A worker sends its gradient's difference from a memory, which
// follows what it has sent. The shards keep the mean of those memories, and add it back.

#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/arrays.h"
#include "cc/algorithm/catalog.h"
#include "cc/algorithm/parameter_shard_end.h"
#include "cc/algorithm/parameter_worker_end.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

constexpr const char* kOwnMemory = "memory";
constexpr const char* kMeanMemory = "exchange-memory";

class MemoryWorkerEnd : public ParameterWorkerEnd {
 public:
  using ParameterWorkerEnd::ParameterWorkerEnd;

  void Advance() override {
    ParameterWorkerEnd::Advance();
    if (!outgoing.empty())
      AddSegments(outgoing, MemoryRate(*tensor_.rule.up, tensor_.size), State(kOwnMemory));
  }

  void Restart() override { state_.erase(kOwnMemory); }

 protected:
  bool EncodeGradient(const Input& input) override {
    TensorEncodeOptions options = OptionsFor(input);
    if (!tensor_.rule.up_feedback) {
      options.addend = State(kOwnMemory);
      options.factor = -1;
      options.remainder = Array(next_residual_);
      return Send(*tensor_.rule.up, input.gradient, options);
    }
    AddArrays(input.gradient, -1, State(kOwnMemory), options.remainder);
    return Send(*tensor_.rule.up, options.remainder, options);
  }
};

class MemoryShardEnd : public ParameterShardEnd {
 public:
  using ParameterShardEnd::ParameterShardEnd;

  void Apply(const Commitment& commitment, absl::Span<PartState> parts) const override {
    for (PartState& state : parts) {
      if (commitment.begins_view) state.arrays.erase(kMeanMemory);
    }
    ParameterShardEnd::Apply(commitment, parts);
  }

 protected:
  bool ReducesBySum() const override { return false; }

  // The memory is the mean of the workers', so it moves even if the parameter is frozen.
  double Reduce(const Commitment& commitment, Reals sum, PartState& state) const override {
    thread_local RealScratch room;
    const Reals memory = state.Array(kMeanMemory);
    const Reals gradient = room.Like(sum);
    const double weight = plan_.Weight(commitment.decision.members());
    AddReals(memory, Factor(commitment), sum, gradient);
    AddReals(memory, MemoryRate(*tensor_.rule.up, tensor_.size) * weight, sum, memory);
    CopyReals(gradient, sum);
    return 1;
  }
};

struct Memory : AlgorithmWith<MemoryWorkerEnd, MemoryShardEnd> {
  const char* AskedBy(const Plan& plan) const override {
    return plan.compression.memory ? "a memory" : nullptr;
  }

  absl::Status Adapt(Plan& plan) const override {
    GRADWIRE_RETURN_IF_ERROR(RequireSynchrony(plan, AskedBy(plan)));
    plan.terms.restarts_with_view = true;
    return Algorithm::Adapt(plan);
  }
};

}  // namespace

const Algorithm& MemoryAlgorithm() { return TheOnly<Memory>(); }

}  // namespace gradwire
