#include <optional>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/spec_text.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/cluster_spec.h"
#include "cc/rpc/federated_dial.h"
#include "cc/rpc/grpc_server.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire::jni {
namespace {

// What Java's handles point to.
struct JavaServer {
  std::shared_ptr<FederatedServer> server;
  std::unique_ptr<GrpcServer> grpc;
};

struct JavaClient {
  FederatedClient client;
  ClientTask task;
  std::unique_ptr<ProximalTerm> proximal;
};

absl::Status CopyInto(const TensorMap& targets, const TensorMap& values) {
  for (const auto& [name, value] : values) {
    const auto target = targets.find(name);
    if (target == targets.end() || target->second.sizes() != value.sizes()) {
      return AboutTensor(
          name, Invalid("the spec makes it ", Describe(value), ", but the factory's block has ",
                        target == targets.end() ? "none" : Describe(target->second)));
    }
  }
  for (const auto& [name, value] : values) Overwrite(targets.at(name), value);
  return absl::OkStatus();
}

absl::StatusOr<proto::ModelSpec> ParseSpec(const std::string& text) { return ParseModelSpec(text); }

absl::Status CutInto(const proto::ModelSpec& spec, const TensorMap& from, double rate,
                     const TensorMap& to) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap cut, CutAtRandom(spec, from, rate));
  return CopyInto(to, cut);
}

std::string TokenOf(const std::string& token, jlong client) { return ClientToken(token, client); }

absl::StatusOr<std::unique_ptr<JavaServer>> CreateServer(const proto::ModelSpec& spec,
                                                         const TensorMap& weights,
                                                         const proto::Federation& settings,
                                                         const proto::ClusterSpec& network) {
  auto self = std::make_unique<JavaServer>();
  GRADWIRE_ASSIGN_OR_RETURN(self->server, FederatedServer::Create(spec, weights, settings));
  if (!network.address().empty()) {
    GRADWIRE_ASSIGN_OR_RETURN(Address address, Address::Parse(network.address()));
    GRADWIRE_ASSIGN_OR_RETURN(self->grpc,
                              GrpcServer::Start({std::move(address), ToSecurity(network.security()),
                                                 std::nullopt, self->server}));
  }
  return self;
}

jint Port(JavaServer& self) { return self.grpc ? self.grpc->port() : 0; }

jlong RoundNumber(JavaServer& self) { return self.server->round(); }

jboolean IsBudgetSpent(JavaServer& self) {
  return self.server->IsBudgetSpent() ? JNI_TRUE : JNI_FALSE;
}

absl::Status CheckInterrupt() {
  return IsInterrupted() ? absl::CancelledError("the thread was interrupted in a round")
                         : absl::OkStatus();
}

auto Player(LongConsumer* play) {
  JNIEnv* env = Jni();
  jmethodID accept = env->GetMethodID(env->GetObjectClass(play), "accept", "(J)V");
  return [=](jlong client) {
    env->CallVoidMethod(play, accept, client);
    return env->ExceptionCheck() == JNI_TRUE ? absl::CancelledError("a client has thrown")
                                             : absl::OkStatus();
  };
}

// In both, `play` is null for real clients.
absl::StatusOr<proto::RoundReport> RunRound(JavaServer& self, LongConsumer* play) {
  return play == nullptr ? self.server->RunRound(CheckInterrupt)
                         : self.server->SimulateRound(Player(play));
}

absl::StatusOr<proto::EvaluationReport> RunEvaluation(JavaServer& self, jlong clients,
                                                      LongConsumer* play) {
  return play == nullptr ? self.server->RunEvaluation(clients, CheckInterrupt)
                         : self.server->SimulateEvaluation(clients, Player(play));
}

void FinishRounds(JavaServer& self) {
  self.server->Finish();
  if (self.grpc) absl::SleepFor(kFarewell);
}

void StopRounds(JavaServer& self) { self.server->Stop(); }

absl::Status GlobalWeights(JavaServer& self, const TensorMap& targets) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights, self.server->Weights());
  return CopyInto(targets, weights);
}

absl::StatusOr<std::unique_ptr<JavaClient>> CreateClient(jlong server,
                                                         const proto::ClusterSpec& network,
                                                         jlong id, double max_rate,
                                                         jlong patience_millis, jlong fewest_in_sum,
                                                         const std::string& memory_file) {
  ClientOptions options{id, max_rate, absl::Milliseconds(patience_millis)};
  options.interrupted = IsInterrupted;
  options.fewest_in_sum = fewest_in_sum;
  options.memory_file = memory_file;
  if (server != 0)
    return std::make_unique<JavaClient>(
        JavaClient{{SimulatedLink(FromHandle<JavaServer>(server).server), std::move(options)}});
  GRADWIRE_ASSIGN_OR_RETURN(FederatedLink link,
                            DialFederatedServer(network.address(), ToSecurity(network.security())));
  return std::make_unique<JavaClient>(JavaClient{{std::move(link), std::move(options)}});
}

absl::StatusOr<proto::Assignment> NextTask(JavaClient& self, bool wait) {
  GRADWIRE_ASSIGN_OR_RETURN(std::optional<ClientTask> task, self.client.Next(wait));
  self.task = std::move(task).value_or(ClientTask());
  return self.task.assignment;
}

absl::Status TakeWeights(JavaClient& self, const TensorMap& targets) {
  GRADWIRE_RETURN_IF_ERROR(CopyInto(targets, std::exchange(self.task.weights, {})));
  if (!self.task.assignment.is_evaluation())
    self.proximal = std::make_unique<ProximalTerm>(self.task.assignment, targets);
  return self.task.RestoreLocal(targets);
}

absl::StatusOr<std::string> Reply(JavaClient& self, const TensorMap& trained,
                                  const proto::ClientRequest::Evaluation& told,
                                  const std::vector<int64_t>& labels) {
  self.proximal.reset();
  return self.client.Reply({self.task.assignment,
                            trained,
                            told.samples(),
                            labels,
                            {told.metrics().begin(), told.metrics().end()}});
}

}  // namespace

std::vector<JNINativeMethod> FederatedMethods() {
  return {
      Method<ParseSpec>("parseModelSpec"),
      Method<ModelSpecText>("modelSpecText"),
      Method<KeptWidth>("keptWidth"),
      Method<CutInto>("cutAtRandom"),
      Method<TokenOf>("clientToken"),
      Method<CreateServer>("createFederatedServer"),
      Method<Destroy<JavaServer>>("destroyFederatedServer"),
      Method<Port>("federatedPort"),
      Method<RoundNumber>("roundNumber"),
      Method<RunRound>("runRound"),
      Method<DescribeRound>("roundText"),
      Method<RunEvaluation>("runEvaluation"),
      Method<DescribeEvaluation>("evaluationText"),
      Method<IsBudgetSpent>("isBudgetSpent"),
      Method<FinishRounds>("finishRounds"),
      Method<StopRounds>("stopRounds"),
      Method<GlobalWeights>("globalWeights"),
      Method<CreateClient>("createFederatedClient"),
      Method<Destroy<JavaClient>>("destroyFederatedClient"),
      Method<NextTask>("nextTask"),
      Method<TakeWeights>("takeTaskWeights"),
      Method<Reply>("reply"),
  };
}

}  // namespace gradwire::jni
