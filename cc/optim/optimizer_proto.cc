#include "cc/optim/optimizer_proto.h"

#include "cc/base/errors.h"

namespace gradwire {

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
