#include "cc/optim/passes.h"

#include "cc/optim/pace.h"

namespace gradwire {
namespace {

// With the weights for its gradient, this takes `rate * (average - weights)` from an average.
Optimizer Averaging() { return {Sgd{}, /*weight_decay=*/1, /*rescale=*/-1}; }

}  // namespace

Passes::Passes(const Optimizer& optimizer)
    : optimizer_(optimizer),
      is_whole_(optimizer.IsWhole()),
      has_small_moments_(optimizer.IsAdam() && optimizer.moment_bits < 32),
      kernel_(optimizer),
      aten_(optimizer),
      averages_(Averaging()) {}

void Passes::Reset(size_t tensors) {
  simd_.Reset(tensors);
  kernel_.Reset();
  aten_.Reset();
  tensors_.Reset();
  rows_.Reset();
  averages_.Reset();
}

bool Passes::Add(const Update& update, const ParameterState& state, int64_t count,
                 size_t position) {
  if (update.rows != nullptr) {
    rows_.Add(update, state);
    return false;
  }
  if (!is_whole_ && SimdPass::Takes(update)) {
    simd_.Add(update, state.addresses());
    return false;
  }
  if (state.ema().defined()) {
    const at::Tensor& wide = state.master().defined() ? state.master() : update.weights[0];
    averages_.Add({optimizer_.EmaRate(count), {&wide, 1}, {&state.ema(), 1}, {}}, {}, {});
  }
  if (is_whole_ || has_small_moments_) {
    tensors_.Add(update, state.arrays(), state.master());
    return false;
  }
  if (kernel_.Takes(update)) {
    kernel_.Add(update, state.arrays(), state.master(), position);
    return true;
  }
  aten_.Add(update, state.arrays(), state.master());
  return false;
}

void Passes::CheckRoom() const {
  aten_.CheckRoom();
  tensors_.CheckRoom();
  averages_.CheckRoom();
}

void Passes::Run(int64_t count, double factor, const Gate& gate, double pace) {
  Optimizer scaled = optimizer_;
  scaled.rescale *= factor;
  scaled.weight_decay *= DecayAtPace(optimizer_, pace);
  aten_.Run(scaled, count, gate);
  tensors_.Run(scaled, count, gate);
  rows_.Run(scaled, count);
  kernel_.Run(scaled, count, gate);
  averages_.Run(Averaging(), count, {gate.skip, {}});
  simd_.Run(scaled, count);
}

}  // namespace gradwire
