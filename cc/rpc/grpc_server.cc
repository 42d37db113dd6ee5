#include "cc/rpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include <chrono>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/transfer.h"
#include "cc/rpc/file_server.h"
#include "cc/rpc/memory_limit.h"
#include "cc/rpc/metrics.h"
#include "cc/rpc/served_folder.h"
#include "cc/rpc/services.h"
#include "cc/rpc/tls_files.h"
#include "cc/rpc/token_keys.h"
#include "cc/rpc/transport.h"
#include "cc/server/server.h"

namespace gradwire {
namespace {

constexpr int kKeepaliveMillis = 60'000;
constexpr int kMostCallsOnAConnection = 16;

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Credentials(const Security& security) {
  if (IsClientToken(security.token))
    return Invalid("the token is a federated client's, and a server needs its own");
  GRADWIRE_ASSIGN_OR_RETURN(const TlsFiles files, TlsFiles::Read(security));
  if (!security.UsesTls()) return grpc::InsecureServerCredentials();
  if (files.key.empty()) {
    return Invalid(
        "under TLS, whatever serves or hosts a shard needs a certificate and its key, as in "
        "GRADWIRE_TLS_CERT and GRADWIRE_TLS_KEY");
  }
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
    absl::Status status = BoundSocket::At(each).status();
    if (!status.ok() && !absl::IsNotFound(status)) return status;
    if (status.ok() && (own.empty() || each.port != 0)) own.push_back(each);
    failure.Update(status);
  }
  if (own.empty()) return failure;
  return own;
}

}  // namespace

struct GrpcServer::State {
  std::shared_ptr<Server> server;
  std::unique_ptr<FileServer> files;
  std::vector<std::unique_ptr<grpc::Service>> services;
  std::unique_ptr<MetricsServer> metrics;
  std::unique_ptr<grpc::Server> grpc;
  int port = 0;
};

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ServeOptions& options) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto credentials, Credentials(options.security));
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Address> addresses, OwnAddresses(options));
  auto state = std::make_unique<State>();
  // A job whose weights alone would fill the process's memory is refused.
  state->server = std::make_shared<Server>(Env::System(), MemoryLimit(), options.witness);
  if (!options.folder.empty()) {
    if (options.federated) return Invalid("a federated server cannot serve a folder too");
    GRADWIRE_ASSIGN_OR_RETURN(ServedFolder folder, ServedFolder::At(options.folder));
    state->files = std::make_unique<FileServer>(std::move(folder));
  }
  state->services = options.federated
                        ? FederatedServices(options.federated, options.security)
                        : JobServices(*state->server, state->files.get(), options.security);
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
  for (const auto& each : state->services) builder.RegisterService(each.get());
  builder.SetMaxReceiveMessageSize(options.federated ? kMostRequestBytes : kMostMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMostCallsOnAConnection);
  // Workers ping as often as their timeout asks. Our own pings free a frozen one's threads.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMillis);
  state->grpc = builder.BuildAndStart();
  if (!state->grpc) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", options.address.ToString(), ": the port may just have been taken"));
  }
  return absl::WrapUnique(new GrpcServer(std::move(state)));
}

GrpcServer::GrpcServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

GrpcServer::~GrpcServer() {
  state_->server->coordinator.Close();
  state_->grpc->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

const std::shared_ptr<Server>& GrpcServer::server() const { return state_->server; }

int GrpcServer::port() const { return state_->port; }

int GrpcServer::metrics_port() const { return state_->metrics ? state_->metrics->port() : 0; }

bool GrpcServer::AreFilesInUse() const { return state_->files && state_->files->IsInUse(); }

}  // namespace gradwire
