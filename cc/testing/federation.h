// A federated server and its clients in one process, for tests.

#ifndef GRADWIRE_CC_TESTING_FEDERATION_H_
#define GRADWIRE_CC_TESTING_FEDERATION_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/tensor/tensor_map.h"
#include "proto/federated.pb.h"

namespace gradwire::testing {

inline constexpr const char* kVector = "group K 8 scaled\nparameter w [K]";

// From text. It throws if that does not parse.
proto::Federation Settings(const std::string& text);

// Each element starts as its own index, so a client can see which it has.
TensorMap Indices(const std::string& spec);

std::vector<float> Values(const at::Tensor& tensor);

absl::StatusOr<std::unique_ptr<FederatedServer>> NewFederation(
    const std::string& spec, const std::string& settings, FileSystem& files = FileSystem::Posix(),
    Env* env = nullptr);

using Training = absl::FunctionRef<void(int64_t client, ClientTask& task)>;

// Simulates a round. Each client has 1 sample, unless `train` says otherwise.
absl::StatusOr<proto::RoundReport> TryRound(const std::shared_ptr<FederatedServer>& server,
                                            Training train);

struct Simulation {
  using Change = Training;

  Simulation(const std::string& spec, const std::string& settings,
             FileSystem& files = FileSystem::Posix(), Env* env = nullptr)
      : start(Indices(spec)), server(NewFederation(spec, settings, files, env).value()) {}

  FederatedClient Client(int64_t id) const { return {SimulatedLink(server), {id}}; }

  absl::StatusOr<proto::RoundReport> Try(Change change) const { return TryRound(server, change); }
  proto::RoundReport Round(Change change = [](int64_t /*client*/, ClientTask& /*task*/) {}) const {
    return Try(change).value();
  }

  // Has `play` act for all the clients of a round.
  proto::RoundReport Play(absl::FunctionRef<void()> play) const;

  // Runs a round, and returns what its last client was given.
  std::vector<float> Seen(const std::string& name) const;

  at::Tensor Moved(const std::string& name) const;

  const TensorMap start;
  const std::shared_ptr<FederatedServer> server;
};

// Takes the client's task, and adds `change` to its tensor "w".
ClientTask Fetch(FederatedClient& client, float change);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FEDERATION_H_
