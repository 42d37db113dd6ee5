#include "cc/optim/optimizer_proto.h"

#include "cc/base/errors.h"

namespace gradwire {
namespace {

struct AlgorithmWriter {
  void operator()(const Sgd& sgd) const { out.mutable_sgd()->set_momentum(sgd.momentum); }
  void operator()(const Nag& nag) const { out.mutable_nag()->set_momentum(nag.momentum); }

  template <bool kDecoupled>
  void operator()(const BasicAdam<kDecoupled>& adam) const {
    proto::OptimizerSpec::Adam& to = kDecoupled ? *out.mutable_adam_w() : *out.mutable_adam();
    to.set_beta1(adam.beta1);
    to.set_beta2(adam.beta2);
    to.set_epsilon(adam.epsilon);
  }

  void operator()(const Adagrad& adagrad) const {
    out.mutable_adagrad()->set_epsilon(adagrad.epsilon);
  }

  void operator()(const RmsProp& rms) const {
    proto::OptimizerSpec::RmsProp& to = *out.mutable_rms_prop();
    to.set_rho(rms.rho);
    to.set_momentum(rms.momentum);
    to.set_epsilon(rms.epsilon);
    to.set_centered(rms.centered);
  }

  void operator()(const Adadelta& adadelta) const {
    out.mutable_adadelta()->set_rho(adadelta.rho);
    out.mutable_adadelta()->set_epsilon(adadelta.epsilon);
  }

  proto::OptimizerSpec& out;
};

}  // namespace

proto::OptimizerSpec OptimizerToProto(const Optimizer& optimizer) {
  proto::OptimizerSpec message;
  std::visit(AlgorithmWriter{message}, optimizer.algorithm);
  message.set_rescale(optimizer.rescale);
  if (optimizer.clip) message.set_clip(*optimizer.clip);
  message.set_weight_decay(optimizer.weight_decay);
  message.set_begin_count(optimizer.begin_count);
  return message;
}

absl::StatusOr<Optimizer> OptimizerFromProto(const proto::OptimizerSpec& message) {
  const auto with = [&](const auto& algorithm) {
    Optimizer optimizer{algorithm, message.weight_decay()};
    if (message.has_rescale()) optimizer.rescale = message.rescale();
    if (message.has_clip()) optimizer.clip = message.clip();
    optimizer.begin_count = message.begin_count();
    return optimizer;
  };
  switch (message.algorithm_case()) {
    case proto::OptimizerSpec::kSgd:
      return with(Sgd{message.sgd().momentum()});
    case proto::OptimizerSpec::kNag:
      return with(Nag{message.nag().momentum()});
    case proto::OptimizerSpec::kAdam:
      return with(Adam{message.adam().beta1(), message.adam().beta2(), message.adam().epsilon()});
    case proto::OptimizerSpec::kAdamW:
      return with(
          AdamW{message.adam_w().beta1(), message.adam_w().beta2(), message.adam_w().epsilon()});
    case proto::OptimizerSpec::kAdagrad:
      return with(Adagrad{message.adagrad().epsilon()});
    case proto::OptimizerSpec::kRmsProp:
      return with(RmsProp{message.rms_prop().rho(), message.rms_prop().momentum(),
                          message.rms_prop().epsilon(), message.rms_prop().centered()});
    case proto::OptimizerSpec::kAdadelta:
      return with(Adadelta{message.adadelta().rho(), message.adadelta().epsilon()});
    case proto::OptimizerSpec::ALGORITHM_NOT_SET:
      break;
  }
  return Invalid("the optimizer's message names no algorithm that this version knows");
}

}  // namespace gradwire
