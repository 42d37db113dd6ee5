#include "cc/testing/federation.h"

#include <ATen/ops/arange.h>
#include <google/protobuf/text_format.h>

#include <stdexcept>
#include <utility>

#include "cc/federated/model_layout.h"
#include "cc/federated/spec_text.h"

namespace gradwire::testing {

proto::Federation Settings(const std::string& text) {
  proto::Federation settings;
  if (!google::protobuf::TextFormat::ParseFromString(text, &settings))
    throw std::invalid_argument(text);
  return settings;
}

TensorMap Indices(const std::string& spec) {
  const ModelLayout layout = ModelLayout::Of(ParseModelSpec(spec).value()).value();
  TensorMap weights;
  for (const ModelLayout::Tensor& each : layout.tensors) {
    if (each.GoesDown())
      weights[each.name] =
          at::arange(static_cast<int64_t>(layout.Size(each, 1)),
                     each.role == ModelLayout::Role::COUNTER ? at::kLong : at::kFloat)
              .view(layout.Shape(each, 1));
  }
  return weights;
}

std::vector<float> Values(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<float>(), tensor.const_data_ptr<float>() + tensor.numel()};
}

absl::StatusOr<std::unique_ptr<FederatedServer>> NewFederation(const std::string& spec,
                                                               const std::string& settings,
                                                               FileSystem& files, Env* env) {
  return FederatedServer::Create(ParseModelSpec(spec).value(), Indices(spec), Settings(settings),
                                 files, env);
}

absl::StatusOr<proto::RoundReport> TryRound(const std::shared_ptr<FederatedServer>& server,
                                            Training train) {
  return server->SimulateRound([&](int64_t id) {
    return FederatedClient(SimulatedLink(server), {id}).RunOnce([&](ClientTask& task) {
      task.samples = 1;
      train(id, task);
      return absl::OkStatus();
    });
  });
}

proto::RoundReport Simulation::Play(absl::FunctionRef<void()> play) const {
  bool first = true;
  return server
      ->SimulateRound([&](int64_t /*client*/) {
        if (std::exchange(first, false)) play();
        return absl::OkStatus();
      })
      .value();
}

std::vector<float> Simulation::Seen(const std::string& name) const {
  std::vector<float> seen;
  Round([&](int64_t /*client*/, ClientTask& task) { seen = Values(task.weights[name]); });
  return seen;
}

at::Tensor Simulation::Moved(const std::string& name) const {
  return server->Weights().value().at(name).sub(start.at(name));
}

ClientTask Fetch(FederatedClient& client, float change) {
  ClientTask task = client.Next(/*wait=*/false).value().value_or(ClientTask());
  task.weights.at("w").add_(change);
  task.samples = 1;
  return task;
}

}  // namespace gradwire::testing
