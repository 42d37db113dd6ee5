#include "cc/optim/pace.h"

#include <variant>

namespace gradwire {
namespace {

template <class... Algorithms>
bool IsOneOf(const Optimizer& optimizer) {
  return (std::holds_alternative<Algorithms>(optimizer.algorithm) || ...);
}

// These take their decay from the weight, and do not add it to the gradient.
bool DecouplesDecay(const Optimizer& optimizer) {
  return IsOneOf<AdamW, TorchAdamW, Lion, Muon>(optimizer);
}

}  // namespace

bool TakesPace(const Optimizer& optimizer) {
  return DecouplesDecay(optimizer) || IsOneOf<Adam, TorchAdam, Adagrad, RmsProp, Lamb>(optimizer);
}

double DecayAtPace(const Optimizer& optimizer, double pace) {
  return DecouplesDecay(optimizer) ? 1 / pace : 1;
}

}  // namespace gradwire
