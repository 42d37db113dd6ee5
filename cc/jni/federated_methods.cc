#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/spec_text.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/methods.h"
#include "cc/jni/tensor_handles.h"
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

template <class Message>
absl::StatusOr<jbyteArray> Serialized(JNIEnv* env, const absl::StatusOr<Message>& message) {
  if (!message.ok()) return message.status();
  return ToBytes(env, message->SerializeAsString());
}

absl::StatusOr<jbyteArray> ParseSpec(JNIEnv* env, jbyteArray text) {
  return Serialized(env, ParseModelSpec(ToString(env, text)));
}

absl::StatusOr<jbyteArray> SpecText(JNIEnv* env, jbyteArray spec) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::ModelSpec>(env, spec));
  return ToBytes(env, ModelSpecText(message));
}

jlong Kept(JNIEnv* /*env*/, jclass /*type*/, jlong size, jlong multiple, jdouble rate) {
  return KeptWidth(size, multiple, rate);
}

absl::Status CutInto(JNIEnv* env, jbyteArray spec, jobjectArray names, jlongArray from,
                     jdouble rate, jlongArray to) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::ModelSpec>(env, spec));
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap cut,
                            CutAtRandom(message, ToTensorMap(env, names, from), rate));
  return CopyInto(ToTensorMap(env, names, to), cut);
}

absl::StatusOr<jbyteArray> TokenOf(JNIEnv* env, jbyteArray token, jlong client) {
  return ToBytes(env, ClientToken(ToString(env, token), client));
}

absl::StatusOr<jlong> CreateServer(JNIEnv* env, jbyteArray spec, jobjectArray names,
                                   jlongArray tensors, jbyteArray settings, jbyteArray network) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto model, ToMessage<proto::ModelSpec>(env, spec));
  GRADWIRE_ASSIGN_OR_RETURN(const auto federation, ToMessage<proto::Federation>(env, settings));
  GRADWIRE_ASSIGN_OR_RETURN(const auto cluster, ToMessage<proto::ClusterSpec>(env, network));
  auto self = std::make_unique<JavaServer>();
  GRADWIRE_ASSIGN_OR_RETURN(
      self->server, FederatedServer::Create(model, ToTensorMap(env, names, tensors), federation));
  if (!cluster.address().empty()) {
    GRADWIRE_ASSIGN_OR_RETURN(Address address, Address::Parse(cluster.address()));
    GRADWIRE_ASSIGN_OR_RETURN(self->grpc,
                              GrpcServer::Start({std::move(address), ToSecurity(cluster.security()),
                                                 std::nullopt, self->server}));
  }
  return ToHandle(self.release());
}

jint Port(JNIEnv* /*env*/, jclass /*type*/, jlong server) {
  const auto& grpc = FromHandle<JavaServer>(server).grpc;
  return grpc ? grpc->port() : 0;
}

jlong RoundNumber(JNIEnv* /*env*/, jclass /*type*/, jlong server) {
  return FromHandle<JavaServer>(server).server->round();
}

// `play` is a LongConsumer, or null for real clients.
absl::StatusOr<jbyteArray> RunRound(JNIEnv* env, jlong handle, jobject play) {
  FederatedServer& server = *FromHandle<JavaServer>(handle).server;
  if (play == nullptr) {
    const auto meanwhile = [check = InterruptCheck(env)] {
      return check() ? absl::CancelledError("the thread was interrupted in a round")
                     : absl::OkStatus();
    };
    return Serialized(env, server.RunRound(meanwhile));
  }
  jmethodID accept = env->GetMethodID(env->GetObjectClass(play), "accept", "(J)V");
  const auto play_one = [&](int64_t client) {
    env->CallVoidMethod(play, accept, static_cast<jlong>(client));
    return env->ExceptionCheck() == JNI_TRUE ? absl::CancelledError("a client has thrown")
                                             : absl::OkStatus();
  };
  return Serialized(env, server.SimulateRound(play_one));
}

absl::StatusOr<jbyteArray> RoundText(JNIEnv* env, jbyteArray report) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::RoundReport>(env, report));
  return ToBytes(env, DescribeRound(message));
}

void FinishRounds(JNIEnv* /*env*/, jclass /*type*/, jlong handle) {
  const auto& self = FromHandle<JavaServer>(handle);
  self.server->Finish();
  if (self.grpc) absl::SleepFor(kFarewell);
}

void StopRounds(JNIEnv* /*env*/, jclass /*type*/, jlong server) {
  FromHandle<JavaServer>(server).server->Stop();
}

absl::Status GlobalWeights(JNIEnv* env, jlong server, jobjectArray names, jlongArray tensors) {
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights,
                            FromHandle<JavaServer>(server).server->Weights());
  return CopyInto(ToTensorMap(env, names, tensors), weights);
}

absl::StatusOr<jlong> CreateClient(JNIEnv* env, jlong server, jbyteArray network, jlong id,
                                   jdouble max_rate, jlong patience_millis) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto cluster, ToMessage<proto::ClusterSpec>(env, network));
  ClientOptions options{id, max_rate, absl::Milliseconds(patience_millis)};
  options.interrupted = InterruptCheck(env);
  GRADWIRE_ASSIGN_OR_RETURN(
      FederatedLink link,
      server != 0 ? SimulatedLink(FromHandle<JavaServer>(server).server)
                  : DialFederatedServer(cluster.address(), ToSecurity(cluster.security())));
  return ToHandle(new JavaClient{FederatedClient(std::move(link), std::move(options))});
}

absl::StatusOr<jbyteArray> NextTask(JNIEnv* env, jlong handle, jboolean wait) {
  auto& self = FromHandle<JavaClient>(handle);
  GRADWIRE_ASSIGN_OR_RETURN(std::optional<ClientTask> task, self.client.Next(wait == JNI_TRUE));
  self.task = std::move(task).value_or(ClientTask());
  return ToBytes(env, self.task.assignment.SerializeAsString());
}

absl::Status TakeWeights(JNIEnv* env, jlong client, jobjectArray names, jlongArray tensors) {
  return CopyInto(ToTensorMap(env, names, tensors),
                  std::exchange(FromHandle<JavaClient>(client).task.weights, {}));
}

absl::StatusOr<jbyteArray> Reply(JNIEnv* env, jlong handle, jobjectArray names, jlongArray tensors,
                                 jlong samples, jlongArray labels) {
  auto& self = FromHandle<JavaClient>(handle);
  const ClientTask task{self.task.assignment, ToTensorMap(env, names, tensors), samples,
                        ToLongs(env, labels)};
  GRADWIRE_ASSIGN_OR_RETURN(const std::string refusal, self.client.Reply(task));
  return ToBytes(env, refusal);
}

}  // namespace

std::vector<JNINativeMethod> FederatedMethods() {
  return {
      Method("parseModelSpec", "([B)[B", Guarded<ParseSpec>::Call),
      Method("modelSpecText", "([B)[B", Guarded<SpecText>::Call),
      Method("keptWidth", "(JJD)J", Kept),
      Method("cutAtRandom", "([B[[B[JD[J)V", Guarded<CutInto>::Call),
      Method("clientToken", "([BJ)[B", Guarded<TokenOf>::Call),
      Method("createFederatedServer", "([B[[B[J[B[B)J", Guarded<CreateServer>::Call),
      Method("destroyFederatedServer", "(J)V", Destroy<JavaServer>),
      Method("federatedPort", "(J)I", Port),
      Method("roundNumber", "(J)J", RoundNumber),
      Method("runRound", "(JLjava/util/function/LongConsumer;)[B", Guarded<RunRound>::Call),
      Method("roundText", "([B)[B", Guarded<RoundText>::Call),
      Method("finishRounds", "(J)V", FinishRounds),
      Method("stopRounds", "(J)V", StopRounds),
      Method("globalWeights", "(J[[B[J)V", Guarded<GlobalWeights>::Call),
      Method("createFederatedClient", "(J[BJDJ)J", Guarded<CreateClient>::Call),
      Method("destroyFederatedClient", "(J)V", Destroy<JavaClient>),
      Method("nextTask", "(JZ)[B", Guarded<NextTask>::Call),
      Method("takeTaskWeights", "(J[[B[J)V", Guarded<TakeWeights>::Call),
      Method("reply", "(J[[B[JJ[J)[B", Guarded<Reply>::Call),
  };
}

}  // namespace gradwire::jni
