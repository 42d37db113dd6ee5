// How a Run shows other weights than those that it trains on.

#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/base/status_macros.h"
#include "cc/client/shard_calls.h"
#include "cc/tensor/kinds.h"
#include "cc/worker/foresight.h"
#include "cc/worker/run.h"

namespace gradwire {

absl::StatusOr<TensorMap> Run::Result(ModelSpan model) {
  TensorMap result;
  const std::vector<ModelTensor> own = loan_ ? loan_->Own(model) : std::vector<ModelTensor>();
  for (const ModelTensor& each : loan_ ? own : model)
    result[each.name] = OnHost(each.replicas[0], each.replicas[0].scalar_type(), /*copy=*/true);
  if (!seat_) return result;
  GRADWIRE_RETURN_IF_ERROR(seat_->AwaitExchange());
  GRADWIRE_RETURN_IF_ERROR(ReadResult(seat_->client(), training_.ties, result));
  return result;
}

absl::Status Run::LendResult(ModelSpan model) {
  if (!seat_ || loan_) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(const Foresight result, seat_->Foresee(model));
  Lend(result.values, model);
  training_.report.set_lent_only_trained(!result.written);
  return absl::OkStatus();
}

absl::Status Run::LendEma(ModelSpan model) {
  const FusedShard& own = training_.local->shard();
  if (loan_)
    return absl::FailedPreconditionError("the model has the average of its weights already");
  if (absl::c_none_of(model, [&](const ModelTensor& each) {
        return each.id && own.OptimizerOf(*each.id).ema_decay;
      })) {
    return absl::FailedPreconditionError(
        "this run keeps no average of its weights. Ask for one with Recipe.Builder.optEma in Java, "
        "or ema_decay in C++");
  }
  GRADWIRE_RETURN_IF_ERROR(torn_);
  if (in_cluster()) GRADWIRE_RETURN_IF_ERROR(CheckSeated());
  TensorMap averages;
  if (seat_) {
    GRADWIRE_RETURN_IF_ERROR(seat_->AwaitExchange());
    GRADWIRE_ASSIGN_OR_RETURN(averages, ReadEma(seat_->client()));
  }
  for (const auto& [name, replicas, id, is_buffer] : model) {
    if (!id || seat_) continue;
    if (const auto average = own.GetState(*id).extract(kEmaState))
      averages[name] = average.mapped();
  }
  Lend(averages, model);
  return absl::OkStatus();
}

void Run::Lend(const TensorMap& values, ModelSpan model) {
  const Loan& loan = loan_.emplace(values, model);
  if (seat_) seat_->Remember(loan.Own(model));
}

void Run::TakeBack(ModelSpan model) {
  const std::optional<Loan> loan = std::exchange(loan_, std::nullopt);
  if (!loan) return;
  loan->TakeBack(model);
  if (seat_) seat_->Remember(model);
}

}  // namespace gradwire
