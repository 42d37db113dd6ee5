#include "tools/bench/training/federated_training.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/randperm.h>

#include <cmath>
#include <cstdint>

#include "cc/base/status_macros.h"
#include "cc/federated/label_mask.h"
#include "cc/worker/parameter_server.h"
#include "tools/bench/training/federated_network.h"

namespace gradwire::bench {
namespace {

float MarginOf(Masks masks) {
  if (masks == Masks::kNone) return 0;
  return masks == Masks::kSoft ? 2 : kHardMask;
}

}  // namespace

absl::Status TrainClient(const ClientData& data, const LocalTraining& how, ClientTask& task) {
  constexpr int64_t kBatch = 25;
  GRADWIRE_ASSIGN_OR_RETURN(const auto optimizer,
                            ParameterServer::Create({Sgd{}}, {/*clip_global_norm=*/1}));
  for (auto& [name, weight] : task.weights)
    GRADWIRE_RETURN_IF_ERROR(optimizer->Register(name, {weight.requires_grad_()}));
  const int64_t count = data.images.labels.size(0);
  // In sixteenths, which keeps it whole.
  task.samples = count * (how.weight_by_rate ? std::lround(16 * task.assignment.rate()) : 1);
  if (how.masks == Masks::kHard) task.labels = data.labels;
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor mask,
                            LabelMask(kClasses, data.labels, MarginOf(how.masks)));

  const at::Generator generator = at::detail::createCPUGenerator(task.assignment.seed());
  for (const at::Tensor& rows : at::randperm(count, generator, at::kLong).split(kBatch)) {
    const at::Tensor scores = TrainingScores(task.weights, data.images.pixels.index_select(0, rows),
                                             how.scaler ? task.assignment.rate() : 1);
    at::cross_entropy_loss(scores.add(mask), data.images.labels.index_select(0, rows)).backward();
    GRADWIRE_RETURN_IF_ERROR(optimizer->Step(task.assignment.learning_rate()));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::bench
