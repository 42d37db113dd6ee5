#include "tools/bench/training/federated_trial.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <google/protobuf/text_format.h>

#include <memory>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "tools/bench/training/federated_data.h"
#include "tools/bench/training/federated_network.h"

namespace gradwire::bench {
namespace {

absl::StatusOr<proto::Federation> SettingsOf(const Trial& trial) {
  proto::Federation settings;
  settings.set_clients(trial.clients);
  settings.set_per_round(10);
  settings.set_learning_rate_decay(0.2);
  settings.add_learning_rate_milestones(trial.rounds * 60 / 100);
  settings.add_learning_rate_milestones(trial.rounds * 85 / 100);
  settings.set_seed(trial.seed);
  if (!google::protobuf::TextFormat::MergeFromString(trial.settings, &settings))
    return Invalid(Quoted(trial.settings), " is not the text of a Federation");
  if (settings.clients() > trial.clients)
    return Invalid("only ", trial.clients, " clients have data");
  return settings;
}

at::Tensor TenthOfEach(absl::Span<const ClientData> clients) {
  std::vector<at::Tensor> parts;
  parts.reserve(clients.size());
  for (const ClientData& each : clients)
    parts.push_back(each.images.pixels.slice(0, 0, std::nullopt, /*step=*/10));
  return at::cat(parts);
}

}  // namespace

absl::StatusOr<double> RunTrial(const ImageSet& images, const Trial& trial) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<ClientData> clients,
                            Deal(images.train, trial.clients, trial.images_each, trial.seed));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Federation settings, SettingsOf(trial));
  GRADWIRE_ASSIGN_OR_RETURN(const proto::ModelSpec spec, NetworkSpec(trial.channels));
  GRADWIRE_ASSIGN_OR_RETURN(
      const std::shared_ptr<FederatedServer> server,
      FederatedServer::Create(spec, InitialWeights(trial.channels, trial.seed), settings));
  const auto play = [&](int64_t id) {
    return FederatedClient(SimulatedLink(server), {id}).RunOnce([&](ClientTask& task) {
      return TrainClient(clients[id], trial.local, task);
    });
  };
  for (int64_t round = 0; round < trial.rounds; ++round)
    GRADWIRE_RETURN_IF_ERROR(server->SimulateRound(play).status());
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights, server->Weights());
  return Accuracy(weights, TenthOfEach(absl::MakeSpan(clients).subspan(trial.first_calibrating)),
                  images.test);
}

}  // namespace gradwire::bench
