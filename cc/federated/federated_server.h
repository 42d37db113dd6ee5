#ifndef GRADWIRE_CC_FEDERATED_FEDERATED_SERVER_H_
#define GRADWIRE_CC_FEDERATED_FEDERATED_SERVER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/base/file_system.h"
#include "cc/federated/federated_link.h"
#include "cc/tensor/tensor_map.h"
#include "proto/federated.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

class Env;

// Holds the global model, and runs rounds on it. It knows no network and has no thread: one
// thread drives the rounds, while any others bring it clients' requests.
class FederatedServer {
 public:
  // Copies `weights`, unless it resumes from the settings' checkpoint folder. InvalidArgument
  // names what is wrong with the spec, the weights, the settings or the checkpoint. `env` is for a
  // test, and null is the machine's own.
  static absl::StatusOr<std::unique_ptr<FederatedServer>> Create(
      const proto::ModelSpec& spec, const TensorMap& weights, const proto::Federation& settings,
      FileSystem& files = FileSystem::Posix(), Env* env = nullptr);

  ~FederatedServer();

  // Runs a round, until it has its replies, its deadline passes or it is stopped. `meanwhile`
  // is called about ten times a second, and an error from it ends the round unapplied. Without a
  // quorum nothing changes, and the next call draws other clients for the same round. If only
  // the checkpoint fails, the round stands and the error says so.
  absl::StatusOr<proto::RoundReport> RunRound(absl::FunctionRef<absl::Status()> meanwhile = [] {
    return absl::OkStatus();
  });

  // The same with no deadline. It calls `play` for each client that is drawn, in a fixed order,
  // and that makes the client's requests on this thread.
  absl::StatusOr<proto::RoundReport> SimulateRound(
      absl::FunctionRef<absl::Status(int64_t client)> play);

  // Serves one message of federated.proto. The caller has checked who sent it.
  absl::StatusOr<proto::ClientReply> Handle(const proto::ClientRequest& request,
                                            bool use_threads = false);

  // Each ends any round unapplied. From then on clients are told that training has ended or,
  // after Stop, to wait for another server.
  void Finish();
  void Stop();

  // The number of rounds that have been applied, counting those before a resume.
  int64_t round() const;

  // Returns copies of the global weights.
  absl::StatusOr<TensorMap> Weights() const;

 private:
  struct State;

  explicit FederatedServer(std::unique_ptr<State> state);

  absl::StatusOr<proto::RoundReport> Run(
      absl::Duration length,
      absl::FunctionRef<absl::Status(const std::vector<int64_t>& clients)> await);

  const std::unique_ptr<State> state_;
};

// How long a server goes on answering after Finish, so that clients that are polling hear of it.
inline constexpr absl::Duration kFarewell = absl::Seconds(2);

// A link that is a function call, for the clients of SimulateRound.
FederatedLink SimulatedLink(std::shared_ptr<FederatedServer> server);

// Returns a line for a log.
std::string DescribeRound(const proto::RoundReport& report);

// Returns a sub-model with random positions of every scaled group. At the rate 1 it is the same
// model in another order, so if the spec is right it computes the same function.
absl::StatusOr<TensorMap> CutAtRandom(const proto::ModelSpec& spec, const TensorMap& weights,
                                      double rate = 1);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_FEDERATED_SERVER_H_
