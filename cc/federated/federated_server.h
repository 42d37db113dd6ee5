#ifndef GRADWIRE_CC_FEDERATED_FEDERATED_SERVER_H_
#define GRADWIRE_CC_FEDERATED_FEDERATED_SERVER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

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

class ClientMemory;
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
  // the checkpoint fails, the round stands and the error says so. It is ResourceExhausted once the
  // privacy budget is spent.
  absl::StatusOr<proto::RoundReport> RunRound(absl::FunctionRef<absl::Status()> meanwhile = [] {
    return absl::OkStatus();
  });

  // The same with no deadline. It calls `play` for each client that is drawn, in a fixed order,
  // and that makes the client's requests on this thread. A secure round calls it again for each
  // stage.
  absl::StatusOr<proto::RoundReport> SimulateRound(
      absl::FunctionRef<absl::Status(int64_t client)> play);

  // Like those two, but `clients` clients measure the model on their own data. It is refused under
  // secure aggregation or differential privacy, which do not cover what they report.
  absl::StatusOr<proto::EvaluationReport> RunEvaluation(
      int64_t clients,
      absl::FunctionRef<absl::Status()> meanwhile = [] { return absl::OkStatus(); });
  absl::StatusOr<proto::EvaluationReport> SimulateEvaluation(
      int64_t clients, absl::FunctionRef<absl::Status(int64_t client)> play);

  // Serves one message of rounds.proto. The caller has checked who sent it.
  absl::StatusOr<proto::ClientReply> Handle(const proto::ClientRequest& request,
                                            bool use_threads = false);

  // The same, but it may hold a request that would be told to wait. `done` is called once, on any
  // thread, unless this is destroyed first. `is_gone` says whether the caller has hung up.
  void Handle(const proto::ClientRequest& request,
              const std::function<void(absl::StatusOr<proto::ClientReply>)>& done,
              std::function<bool()> is_gone);

  // Each ends any round unapplied. From then on clients are told that training has ended or,
  // after Stop, to wait for another server.
  void Finish();
  void Stop();

  // The number of rounds that have been applied, counting those before a resume.
  int64_t round() const;

  // With the defaults filled in.
  const proto::Federation& settings() const;

  // Whether differential privacy allows no more rounds.
  bool IsBudgetSpent() const;

  // Returns copies of the global weights.
  absl::StatusOr<TensorMap> Weights() const;

 private:
  friend class SimulatedLink;
  struct State;

  explicit FederatedServer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

// How long a server goes on answering after Finish, so that clients that are polling hear of it.
inline constexpr absl::Duration kFarewell = absl::Seconds(2);

// A FederatedLink that is a function call, for the clients of SimulateRound. A client that is made
// with one keeps what it must remember in the server, so it may be made anew for each call.
class SimulatedLink {
 public:
  explicit SimulatedLink(std::shared_ptr<FederatedServer> server) : server_(std::move(server)) {}

  absl::StatusOr<proto::ClientReply> operator()(const proto::ClientRequest& request) const {
    return server_->Handle(request, /*use_threads=*/true);
  }

  std::shared_ptr<ClientMemory> MemoryOf(int64_t client) const;

 private:
  std::shared_ptr<FederatedServer> server_;
};

// Each returns a line for a log.
std::string DescribeRound(const proto::RoundReport& report);
std::string DescribeEvaluation(const proto::EvaluationReport& report);

// Returns a sub-model with random positions of every scaled group. At the rate 1 it is the same
// model in another order, so if the spec is right it computes the same function.
absl::StatusOr<TensorMap> CutAtRandom(const proto::ModelSpec& spec, const TensorMap& weights,
                                      double rate = 1);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_FEDERATED_SERVER_H_
