#include "cc/jni/federated_methods.h"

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
#include "cc/jni/interrupts.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/tensor_handles.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/cluster_spec.h"
#include "cc/rpc/federated_dial.h"
#include "cc/rpc/grpc_link.h"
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

template <class Function>
jbyteArray BytesOrThrow(JNIEnv* env, Function function) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string bytes, function());
    return ToBytes(env, bytes);
  });
}

template <class Message>
absl::StatusOr<std::string> Serialized(const absl::StatusOr<Message>& message) {
  if (!message.ok()) return message.status();
  return message->SerializeAsString();
}

jbyteArray ParseSpec(JNIEnv* env, jclass /*type*/, jbyteArray text) {
  return BytesOrThrow(env, [&] { return Serialized(ParseModelSpec(ToString(env, text))); });
}

jbyteArray SpecText(JNIEnv* env, jclass /*type*/, jbyteArray spec) {
  return BytesOrThrow(env, [&]() -> absl::StatusOr<std::string> {
    GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::ModelSpec>(env, spec));
    return ModelSpecText(message);
  });
}

jlong Kept(JNIEnv* /*env*/, jclass /*type*/, jlong size, jlong multiple, jdouble rate) {
  return KeptWidth(size, multiple, rate);
}

void CutInto(JNIEnv* env, jclass /*type*/, jbyteArray spec, jobjectArray names, jlongArray from,
             jdouble rate, jlongArray to) {
  CallOrThrow(env, [&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::ModelSpec>(env, spec));
    GRADWIRE_ASSIGN_OR_RETURN(const TensorMap cut,
                              CutAtRandom(message, ToTensorMap(env, names, from), rate));
    return CopyInto(ToTensorMap(env, names, to), cut);
  });
}

jbyteArray TokenOf(JNIEnv* env, jclass /*type*/, jbyteArray token, jlong client) {
  return BytesOrThrow(env, [&]() -> absl::StatusOr<std::string> {
    return ClientToken(ToString(env, token), client);
  });
}

jlong CreateServer(JNIEnv* env, jclass /*type*/, jbyteArray spec, jobjectArray names,
                   jlongArray tensors, jbyteArray settings, jbyteArray network) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    GRADWIRE_ASSIGN_OR_RETURN(const auto model, ToMessage<proto::ModelSpec>(env, spec));
    GRADWIRE_ASSIGN_OR_RETURN(const auto federation, ToMessage<proto::Federation>(env, settings));
    GRADWIRE_ASSIGN_OR_RETURN(const auto cluster, ToMessage<proto::ClusterSpec>(env, network));
    auto self = std::make_unique<JavaServer>();
    GRADWIRE_ASSIGN_OR_RETURN(
        self->server, FederatedServer::Create(model, ToTensorMap(env, names, tensors), federation));
    if (!cluster.address().empty()) {
      GRADWIRE_ASSIGN_OR_RETURN(Address address, Address::Parse(cluster.address()));
      GRADWIRE_ASSIGN_OR_RETURN(
          self->grpc, GrpcServer::Start({std::move(address), ToSecurity(cluster.security()),
                                         std::nullopt, self->server}));
    }
    return ToHandle(self.release());
  });
}

void DestroyServer(JNIEnv* /*env*/, jclass /*type*/, jlong server) {
  delete &FromHandle<JavaServer>(server);
}

jint Port(JNIEnv* /*env*/, jclass /*type*/, jlong server) {
  const auto& grpc = FromHandle<JavaServer>(server).grpc;
  return grpc ? grpc->port() : 0;
}

jlong RoundNumber(JNIEnv* /*env*/, jclass /*type*/, jlong server) {
  return FromHandle<JavaServer>(server).server->round();
}

// `play` is a LongConsumer, or null for real clients.
jbyteArray RunRound(JNIEnv* env, jclass /*type*/, jlong handle, jobject play) {
  return BytesOrThrow(env, [&, &server = *FromHandle<JavaServer>(handle).server] {
    if (play == nullptr) {
      return Serialized(server.RunRound([check = InterruptCheck(env)] {
        return check() ? absl::CancelledError("the thread was interrupted in a round")
                       : absl::OkStatus();
      }));
    }
    jmethodID accept = env->GetMethodID(env->GetObjectClass(play), "accept", "(J)V");
    return Serialized(server.SimulateRound([&](int64_t client) {
      env->CallVoidMethod(play, accept, static_cast<jlong>(client));
      return env->ExceptionCheck() == JNI_TRUE ? absl::CancelledError("a client has thrown")
                                               : absl::OkStatus();
    }));
  });
}

jbyteArray RoundText(JNIEnv* env, jclass /*type*/, jbyteArray report) {
  return BytesOrThrow(env, [&]() -> absl::StatusOr<std::string> {
    GRADWIRE_ASSIGN_OR_RETURN(const auto message, ToMessage<proto::RoundReport>(env, report));
    return DescribeRound(message);
  });
}

void FinishRounds(JNIEnv* /*env*/, jclass /*type*/, jlong handle) {
  const auto& self = FromHandle<JavaServer>(handle);
  self.server->Finish();
  if (self.grpc) absl::SleepFor(kFarewell);
}

void StopRounds(JNIEnv* /*env*/, jclass /*type*/, jlong server) {
  FromHandle<JavaServer>(server).server->Stop();
}

void GlobalWeights(JNIEnv* env, jclass /*type*/, jlong server, jobjectArray names,
                   jlongArray tensors) {
  CallOrThrow(env, [&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights,
                              FromHandle<JavaServer>(server).server->Weights());
    return CopyInto(ToTensorMap(env, names, tensors), weights);
  });
}

jlong CreateClient(JNIEnv* env, jclass /*type*/, jlong server, jbyteArray network, jlong id,
                   jdouble max_rate, jlong patience_millis) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    GRADWIRE_ASSIGN_OR_RETURN(const auto cluster, ToMessage<proto::ClusterSpec>(env, network));
    ClientOptions options{id, max_rate, absl::Milliseconds(patience_millis)};
    options.interrupted = InterruptCheck(env);
    GRADWIRE_ASSIGN_OR_RETURN(
        FederatedLink link,
        server != 0 ? SimulatedLink(FromHandle<JavaServer>(server).server)
                    : DialFederatedServer(cluster.address(), ToSecurity(cluster.security())));
    return ToHandle(new JavaClient{FederatedClient(std::move(link), std::move(options))});
  });
}

void DestroyClient(JNIEnv* /*env*/, jclass /*type*/, jlong client) {
  delete &FromHandle<JavaClient>(client);
}

jbyteArray NextTask(JNIEnv* env, jclass /*type*/, jlong handle, jboolean wait) {
  return BytesOrThrow(env,
                      [&, &self = FromHandle<JavaClient>(handle)]() -> absl::StatusOr<std::string> {
                        GRADWIRE_ASSIGN_OR_RETURN(std::optional<ClientTask> task,
                                                  self.client.Next(wait == JNI_TRUE));
                        self.task = std::move(task).value_or(ClientTask());
                        return self.task.assignment.SerializeAsString();
                      });
}

void TakeWeights(JNIEnv* env, jclass /*type*/, jlong client, jobjectArray names,
                 jlongArray tensors) {
  CallOrThrow(env, [&] {
    return CopyInto(ToTensorMap(env, names, tensors),
                    std::exchange(FromHandle<JavaClient>(client).task.weights, {}));
  });
}

jbyteArray Reply(JNIEnv* env, jclass /*type*/, jlong handle, jobjectArray names, jlongArray tensors,
                 jlong samples, jlongArray labels) {
  return BytesOrThrow(env, [&, &self = FromHandle<JavaClient>(handle)] {
    const std::vector<jlong> own = ToLongs(env, labels);
    return self.client.Reply({self.task.assignment,
                              ToTensorMap(env, names, tensors),
                              samples,
                              {own.begin(), own.end()}});
  });
}

}  // namespace

std::vector<JNINativeMethod> FederatedMethods() {
  return {
      Method("parseModelSpec", "([B)[B", ParseSpec),
      Method("modelSpecText", "([B)[B", SpecText),
      Method("keptWidth", "(JJD)J", Kept),
      Method("cutAtRandom", "([B[[B[JD[J)V", CutInto),
      Method("clientToken", "([BJ)[B", TokenOf),
      Method("createFederatedServer", "([B[[B[J[B[B)J", CreateServer),
      Method("destroyFederatedServer", "(J)V", DestroyServer),
      Method("federatedPort", "(J)I", Port),
      Method("roundNumber", "(J)J", RoundNumber),
      Method("runRound", "(JLjava/util/function/LongConsumer;)[B", RunRound),
      Method("roundText", "([B)[B", RoundText),
      Method("finishRounds", "(J)V", FinishRounds),
      Method("stopRounds", "(J)V", StopRounds),
      Method("globalWeights", "(J[[B[J)V", GlobalWeights),
      Method("createFederatedClient", "(J[BJDJ)J", CreateClient),
      Method("destroyFederatedClient", "(J)V", DestroyClient),
      Method("nextTask", "(JZ)[B", NextTask),
      Method("takeTaskWeights", "(J[[B[J)V", TakeWeights),
      Method("reply", "(J[[B[JJ[J)[B", Reply),
  };
}

}  // namespace gradwire::jni
