#include "cc/rpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/metrics.h"
#include "cc/rpc/transport.h"
#include "proto/services.grpc.pb.h"

namespace gradwire {
namespace {

// Longer texts could pass gRPC's limit on headers, and hide the error.
constexpr size_t kMostErrorBytes = 2000;
constexpr int kKeepaliveMillis = 60'000;
constexpr int kMostCallsOnAConnection = 16;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMostErrorBytes))};
}

class Services : public proto::CoordinatorService::Service, public proto::ShardService::Service {
 public:
  Services(Server& server, std::string token) : server_(server), token_(std::move(token)) {}

  grpc::Status Ask(grpc::ServerContext* context, const proto::CoordinatorRequest* request,
                   proto::CoordinatorReply* reply) override {
    return Guarded(*context, [&] {
      GRADWIRE_ASSIGN_OR_RETURN(*reply, server_.coordinator.Handle(*request));
      return absl::OkStatus();
    });
  }

  grpc::Status Status(grpc::ServerContext* context, const proto::StatusRequest* /*request*/,
                      proto::JobStatus* reply) override {
    return Guarded(*context, [&] {
      *reply = server_.Describe();
      return absl::OkStatus();
    });
  }

  grpc::Status Call(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<proto::ShardReply, proto::ShardRequest>* stream) override {
    return Guarded(*context, [&] {
      const auto send = [&](const proto::ShardReply& reply) {
        return stream->Write(reply) ? absl::OkStatus()
                                    : absl::UnavailableError("the caller has gone");
      };
      proto::ShardRequest request;
      bool any = false;
      for (; stream->Read(&request); any = true)
        GRADWIRE_RETURN_IF_ERROR(server_.shard.Handle(request, send));
      // A message that does not parse looks like the end of the stream.
      return any && !stream->Read(&request) ? absl::OkStatus()
                                            : Invalid("a request is missing or malformed");
    });
  }

 private:
  template <class Function>
  grpc::Status Guarded(const grpc::ServerContext& context, Function function) const {
    if (!token_.empty()) {
      const auto found = context.client_metadata().find(kTokenHeader);
      if (found == context.client_metadata().end())
        return {grpc::UNAUTHENTICATED, "it needs the job's token, as in GRADWIRE_TOKEN"};
      if (!IsSameSecret(
              absl::StripPrefix({found->second.data(), found->second.size()}, kTokenPrefix),
              token_)) {
        return {grpc::UNAUTHENTICATED, "it has another token, so it may belong to another job"};
      }
    }
    return ToGrpc(CatchAsStatus(function));
  }

  Server& server_;
  const std::string token_;
};

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Credentials(const Security& security) {
  GRADWIRE_ASSIGN_OR_RETURN(const TlsFiles files, TlsFiles::Read(security));
  if (!security.UsesTls()) return grpc::InsecureServerCredentials();
  if (files.key.empty())
    return Invalid("under TLS, whatever hosts a shard needs a certificate and its key");
  grpc::SslServerCredentialsOptions options(
      security.mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                      : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = files.authority;
  options.pem_key_cert_pairs = {{files.key, files.certificate}};
  return grpc::SslServerCredentials(options);
}

// Tries each address first, because gRPC does not say why it cannot listen.
absl::StatusOr<std::vector<Address>> OwnAddresses(const ServeOptions& options) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Address> all, options.address.Resolve());
  const Security& security = options.security;
  std::vector<Address> own;
  absl::Status failure;
  for (const Address& each : all) {
    if (!each.IsLoopback() && security.token.empty() && !security.mutual && !security.insecure) {
      return absl::FailedPreconditionError(
          absl::StrCat("anyone who can reach ", each.ToString(),
                       " could read and change the model. Give the job a token (GRADWIRE_TOKEN) or "
                       "mutual TLS, or accept that with GRADWIRE_INSECURE=true"));
    }
    const absl::Status status = BoundSocket::At(each).status();
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    if (status.ok() && (own.empty() || each.port != 0)) own.push_back(each);
    failure.Update(status);
  }
  if (own.empty()) return failure;
  return own;
}

}  // namespace

struct GrpcServer::State {
  explicit State(const std::string& token) : services(*server, token) {}

  // A job whose weights alone would fill the machine is refused.
  const std::shared_ptr<Server> server = std::make_shared<Server>(
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE)));
  Services services;
  std::unique_ptr<MetricsServer> metrics;
  std::unique_ptr<grpc::Server> grpc;
  int port = 0;
};

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServeOptions& options) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto credentials, Credentials(options.security));
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Address> addresses, OwnAddresses(options));
  auto state = std::make_unique<State>(options.security.token);
  if (options.metrics) {
    GRADWIRE_ASSIGN_OR_RETURN(state->metrics,
                              MetricsServer::Start(*options.metrics, [server = state->server] {
                                return MetricsText(server->Describe());
                              }));
  }

  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  for (const Address& each : addresses)
    builder.AddListeningPort(each.ToString(), credentials, &state->port);
  builder.RegisterService(static_cast<proto::CoordinatorService::Service*>(&state->services));
  builder.RegisterService(static_cast<proto::ShardService::Service*>(&state->services));
  builder.SetMaxReceiveMessageSize(kMostMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOnAConnection);
  // Workers ping as often as their timeout asks. Our own pings free a frozen one's threads.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMillis);
  state->grpc = builder.BuildAndStart();
  if (!state->grpc) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot listen on ", options.address.ToString(), ": ",
                     options.security.UsesTls() ? "the key may not be that of the certificate"
                                                : "the port may just have been taken"));
  }
  return absl::WrapUnique(new GrpcServer(std::move(state)));
}

GrpcServer::GrpcServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

GrpcServer::~GrpcServer() {
  state_->grpc->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

const std::shared_ptr<Server>& GrpcServer::server() const { return state_->server; }

int GrpcServer::port() const { return state_->port; }

int GrpcServer::metrics_port() const { return state_->metrics ? state_->metrics->port() : 0; }

}  // namespace gradwire
