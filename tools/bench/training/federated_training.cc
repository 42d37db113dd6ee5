#include "tools/bench/training/federated_training.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randperm.h>

#include <cstdint>

#include "cc/base/status_macros.h"
#include "cc/worker/parameter_server.h"
#include "tools/bench/training/federated_network.h"

namespace gradwire::bench {

absl::Status TrainClient(const ClientData& data, const LocalTraining& how, ClientTask& task) {
  constexpr int64_t kBatch = 25;
  GRADWIRE_ASSIGN_OR_RETURN(const auto optimizer,
                            ParameterServer::Create({Sgd{}}, {/*clip_global_norm=*/1}));
  for (auto& [name, weight] : task.weights)
    GRADWIRE_RETURN_IF_ERROR(optimizer->Register(name, {weight.requires_grad_()}));
  task.samples = data.images.labels.size(0);
  if (how.masks) task.labels = data.labels;
  const at::Tensor mask = at::full({kClasses}, how.masks ? -1e9F : 0);
  for (const int64_t label : data.labels) mask[label] = 0;

  const at::Generator generator = at::detail::createCPUGenerator(task.assignment.seed());
  for (const at::Tensor& rows : at::randperm(task.samples, generator, at::kLong).split(kBatch)) {
    const at::Tensor scores = TrainingScores(task.weights, data.images.pixels.index_select(0, rows),
                                             how.scaler ? task.assignment.rate() : 1);
    at::cross_entropy_loss(scores.add(mask), data.images.labels.index_select(0, rows)).backward();
    GRADWIRE_RETURN_IF_ERROR(optimizer->Step(task.assignment.learning_rate()));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::bench
