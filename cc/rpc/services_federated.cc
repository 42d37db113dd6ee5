// Its calls hold no thread while they wait, since a server may have thousands of clients.

#include <grpcpp/grpcpp.h>
#include <malloc.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/transfer.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/services.h"
#include "cc/rpc/serving.h"
#include "proto/rounds.pb.h"
#include "proto/services.grpc.pb.h"

namespace gradwire {
namespace {

// One call, which is finished once: by its answer, or when its client hangs up.
class OpenCall final : public grpc::ServerUnaryReactor {
 public:
  // gRPC shares in the result until it is done with it.
  static std::shared_ptr<OpenCall> For(grpc::CallbackServerContext& context,
                                       proto::ClientReply& reply) {
    auto call = std::make_shared<OpenCall>(context, reply);
    return call->self_ = call;
  }

  OpenCall(grpc::CallbackServerContext& context, proto::ClientReply& reply)
      : context_(context), reply_(reply) {}

  bool is_finished() const { return is_finished_; }

  void Answer(absl::StatusOr<proto::ClientReply> reply) {
    if (is_finished_.exchange(true)) return;
    const grpc::Status status = AsOwnStatus(context_, reply.status());
    if (reply.ok()) reply_ = *std::move(reply);
    Finish(status);
  }

  void OnCancel() override { Answer(absl::UnavailableError("the call was cut off")); }
  void OnDone() override { const std::shared_ptr<OpenCall> last = std::move(self_); }

 private:
  grpc::CallbackServerContext& context_;
  proto::ClientReply& reply_;
  std::atomic<bool> is_finished_ = false;
  std::shared_ptr<OpenCall> self_;
};

class FederatedService : public proto::FederatedService::CallbackService {
 public:
  FederatedService(std::shared_ptr<FederatedServer> server, Security security)
      : server_(std::move(server)), security_(std::move(security)) {}

  grpc::ServerUnaryReactor* Ask(grpc::CallbackServerContext* context,
                                const proto::ClientRequest* request,
                                proto::ClientReply* reply) override {
    const std::shared_ptr<OpenCall> call = OpenCall::For(*context, *reply);
    const absl::Status status = CatchAsStatus([&] {
      GRADWIRE_RETURN_IF_ERROR(Admit(*context, request->client()));
      server_->Handle(
          *request,
          [call](absl::StatusOr<proto::ClientReply> answer) { call->Answer(std::move(answer)); },
          [call] { return call->is_finished(); });
      // Each of gRPC's threads has an arena, and would keep its share of every client's buffers.
      if (EndsLargeUpload(*request)) ReturnFreeMemory();
      return absl::OkStatus();
    });
    if (!status.ok()) call->Answer(status);
    return call.get();
  }

 private:
  absl::Status Admit(const grpc::CallbackServerContext& context, int64_t client) const {
    if (!security_.token.empty()) {
      if (IsSameSecret(TokenOf(context), ClientToken(security_.token, client)))
        return absl::OkStatus();
      return absl::UnauthenticatedError(
          absl::StrCat("the token is not that of client ", client,
                       ". Make one on the server, with `gradwire token ", client,
                       "` or tokenFor, and keep the server's own there"));
    }
    const std::string name = ClientName(client);
    if (!security_.mutual ||
        absl::c_linear_search(context.auth_context()->FindPropertyValues("x509_common_name"),
                              grpc::string_ref(name)))
      return absl::OkStatus();
    return absl::UnauthenticatedError(absl::StrCat("the certificate needs the common name ", name));
  }

  // It walks the whole process's heap, so it is done a few times a second at most.
  void ReturnFreeMemory() {
    const int64_t tick = absl::ToUnixMillis(absl::Now()) / 200;
    if (last_trim_.exchange(tick) != tick) malloc_trim(0);
  }

  std::atomic<int64_t> last_trim_ = 0;
  const std::shared_ptr<FederatedServer> server_;
  const Security security_;
};

}  // namespace

Services FederatedServices(std::shared_ptr<FederatedServer> server, const Security& security) {
  Services services;
  services.push_back(std::make_unique<FederatedService>(std::move(server), security));
  return services;
}

}  // namespace gradwire
