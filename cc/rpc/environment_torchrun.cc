#include "cc/rpc/environment_torchrun.h"

#include <chrono>
#include <cstdint>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

// The store is up before any worker, while worker 0 may be slow to start.
constexpr std::chrono::seconds kToConnect(10);
constexpr std::chrono::minutes kToHear(10);

absl::StatusOr<int> FreePort(int usual) {
  // Nothing listens on these. The wildcard collides with a holder at any address.
  if (BoundSocket::At({"0.0.0.0", usual}).ok()) return usual;
  GRADWIRE_ASSIGN_OR_RETURN(const BoundSocket any, BoundSocket::At({"0.0.0.0", 0}));
  return any.port();
}

absl::StatusOr<int64_t> Agree(const Address& address, const std::string& key, int rank) {
  c10d::TCPStoreOptions options;
  options.port = address.port;
  options.timeout = kToConnect;
  c10d::TCPStore store(address.host, options);
  // The first choice stands, since by a later call this worker may have the port itself.
  if (rank == 0 && !store.check({key})) {
    GRADWIRE_ASSIGN_OR_RETURN(const int port, FreePort(address.port + 1));
    const std::string text = std::to_string(port);
    store.set(key, std::vector<uint8_t>(text.begin(), text.end()));
  }
  store.wait({key}, kToHear);
  const std::vector<uint8_t> chosen = store.get(key);
  return ParseInteger("worker 0's port", std::string(chosen.begin(), chosen.end()));
}

}  // namespace

int TorchrunPort(const Address& store, const std::string& run, int rank) {
  const int usual = store.port + 1;
  const absl::StatusOr<int64_t> port =
      CatchAsStatus([&] { return Agree(store, "gradwire/port/" + run, rank); });
  if (!port.ok()) {
    // An older torchrun's store does not know this LibTorch's client, and the job can do without.
    Env::System().Warn(absl::StrCat("torchrun's store at ", store.ToString(),
                                    " did not give worker 0's port, so it is taken to be ", usual,
                                    ": ", port.status().message()));
  } else if (rank == 0 && *port != usual) {
    Env::System().Warn(
        absl::StrCat("the port ", usual, " is taken, so worker 0 listens on ", *port, "."));
  }
  return static_cast<int>(port.value_or(usual));
}

}  // namespace gradwire
