
#include "cc/optim/fused_operators.h"

#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/full.h>

#include <optional>
#include <type_traits>
#include <variant>

namespace gradwire {
namespace {

// One call of an operator. Their formulas are torch::optim's, so the arguments make up for that.
struct Call {
  // Returns what the operator must divide the gradients by, to have them prepared and multiplied by
  // `more`. It writes them back if there is any, which costs a pass.
  std::optional<at::Tensor> Divisor(double more = 1) const {
    const double scale = step.rescale.value_or(1) * more;
    if (gate.factor.defined()) return gate.factor.mul(scale).reciprocal_().to(at::kFloat);
    if (scale == 1) return std::nullopt;
    return at::full({}, 1 / scale,
                    at::TensorOptions(at::kDouble).device(operands.weights[0].device()))
        .to(at::kFloat);
  }

  std::optional<at::Tensor> Skip() const {
    return gate.skip.defined() ? std::optional(gate.skip) : std::nullopt;
  }

  // With `inner` times the gradient going into the velocity, and `outer` times that coming out.
  void RunSgd(double inner, double momentum, bool nesterov, double outer) const {
    at::_fused_sgd_(operands.weights, operands.gradients,
                    operands.state.empty() ? at::TensorList() : at::TensorList(operands.state[0]),
                    inner * step.weight_decay.value_or(0), momentum, outer, /*dampening=*/0,
                    nesterov,
                    /*maximize=*/false, /*is_first_step=*/false, Divisor(inner), Skip());
  }

  void operator()(const Sgd& sgd) const {
    sgd.momentum == 0 ? RunSgd(1, 0, false, step.rate) : RunSgd(step.rate, sgd.momentum, false, 1);
  }

  void operator()(const Nag& nag) const { RunSgd(-step.rate, nag.momentum, true, -1); }

  void operator()(const TorchSgd& sgd) const {
    RunSgd(1, sgd.momentum, sgd.nesterov && sgd.momentum > 0, step.rate);
  }

  // After so many steps the operator corrects no bias, so the rate can.
  template <bool kDecoupled, bool kLikeTorch>
  void operator()(const BasicAdam<kDecoupled, kLikeTorch>& adam) const {
    const std::vector<at::Tensor> steps(operands.weights.size(),
                                        at::full({}, 1e30, operands.weights[0].options()));
    const double decay = step.weight_decay.value_or(0);
    if constexpr (kDecoupled) {
      at::_fused_adamw_(operands.weights, operands.gradients, operands.state[0], operands.state[1],
                        {}, steps, step.rate * step.correction, adam.beta1, adam.beta2,
                        decay / step.correction, step.epsilon_scale * adam.epsilon,
                        /*amsgrad=*/false, /*maximize=*/false, Divisor(), Skip());
    } else {
      at::_fused_adam_(operands.weights, operands.gradients, operands.state[0], operands.state[1],
                       {}, steps, step.rate * step.correction, adam.beta1, adam.beta2, decay,
                       step.epsilon_scale * adam.epsilon,
                       /*amsgrad=*/false, /*maximize=*/false, Divisor(), Skip());
    }
  }

  const StepSettings& step;
  const Gate& gate;
  const Operands& operands;
};

template <class Algorithm>
constexpr bool kIsFused = std::is_invocable_v<Call, Algorithm>;

}  // namespace

bool HasFusedOperator(const Optimizer& optimizer) {
  // No operator clips single elements, and SGD's keeps no velocity if the momentum is 0.
  const auto* nag = std::get_if<Nag>(&optimizer.algorithm);
  return !optimizer.clip && (nag == nullptr || nag->momentum > 0) &&
         std::visit([](auto algorithm) { return kIsFused<decltype(algorithm)>; },
                    optimizer.algorithm);
}

void RunFusedOperator(const Optimizer& optimizer, const StepSettings& step, const Gate& gate,
                      const Operands& operands) {
  std::visit(
      [&](auto algorithm) {
        if constexpr (kIsFused<decltype(algorithm)>) Call{step, gate, operands}(algorithm);
      },
      optimizer.algorithm);
}

}  // namespace gradwire
