#ifndef GRADWIRE_CC_CLI_FEDERATED_SERVING_H_
#define GRADWIRE_CC_CLI_FEDERATED_SERVING_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/federated/federated_server.h"

namespace gradwire {

// What the command line asks of a federated server.
struct Rounds {
  // It stops sooner if its privacy budget is spent.
  int64_t count = 0;
  // 0 for never.
  int64_t evaluate_every = 0;
};

// Makes the server that a folder describes, with model.spec, weights.safetensors and
// settings.txtpb. Unless the settings say otherwise, it saves to checkpoints/ there.
absl::StatusOr<std::unique_ptr<FederatedServer>> OpenFederation(const std::string& folder);

// Runs rounds, and prints each, until there have been `rounds`. Then it writes the model to
// trained.safetensors in the folder. If `stop` says so first, it returns without that.
absl::Status RunFederation(FederatedServer& server, const std::string& folder, const Rounds& rounds,
                           absl::FunctionRef<bool()> stop);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_FEDERATED_SERVING_H_
