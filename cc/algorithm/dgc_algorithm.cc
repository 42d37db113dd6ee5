// Deep Gradient Compression (Lin et al., 2018). A worker sends a velocity in place of its gradient,
// and clears that wherever it has sent. The shards treat it as a gradient.

#include <ATen/core/Tensor.h>

#include <utility>

#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/arrays.h"
#include "cc/algorithm/catalog.h"
#include "cc/algorithm/parameter_shard_end.h"
#include "cc/algorithm/parameter_worker_end.h"
#include "cc/codec/compression.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

constexpr const char* kVelocity = "velocity";

class DgcWorkerEnd : public ParameterWorkerEnd {
 public:
  DgcWorkerEnd(const Plan& plan, uint32_t number)
      : ParameterWorkerEnd(plan, number), dgc_(plan.compression.dgc.value_or(Dgc())) {}

  void Advance() override {
    if (outgoing.empty()) return;
    ParameterWorkerEnd::Advance();
    std::swap(state_[kVelocity], next_velocity_);
    if (tensor_.rule.up_feedback) ClearSegments(outgoing, State(kVelocity));
  }

 protected:
  bool EncodeGradient(const Input& input) override {
    AddArrays(input.gradient, dgc_.momentum, State(kVelocity), Array(next_velocity_));
    TensorEncodeOptions options = OptionsFor(input);
    if (const int64_t step = input.position.steps(); step < dgc_.warm_up_steps)
      options.warm_up = static_cast<double>(step) / static_cast<double>(dgc_.warm_up_steps);
    return Send(*tensor_.rule.up, Array(next_velocity_), options);
  }

 private:
  const Dgc dgc_;
  // It takes the place of the velocity, if the step is applied.
  at::Tensor next_velocity_;
};

struct DeepGradientCompression : AlgorithmWith<DgcWorkerEnd, ParameterShardEnd> {
  const char* AskedBy(const Plan& plan) const override {
    return plan.compression.dgc ? "DGC" : nullptr;
  }
};

}  // namespace

const Algorithm& DgcAlgorithm() { return TheOnly<DeepGradientCompression>(); }

}  // namespace gradwire
