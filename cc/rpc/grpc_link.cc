#include "cc/rpc/grpc_link.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <set>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/address.h"
#include "cc/rpc/segment_pool.h"
#include "cc/rpc/transport.h"
#include "proto/services.grpc.pb.h"

namespace gradwire {
namespace {

using Channel = std::shared_ptr<grpc::Channel>;

int Millis(absl::Duration time, absl::Duration least) {
  return static_cast<int>(absl::ToInt64Milliseconds(std::clamp(time, least, absl::Hours(24))));
}

absl::Status FromGrpc(const grpc::Status& status) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const std::string& text = status.error_message();
  const auto says = [lower = absl::AsciiStrToLower(text)](const char* words) {
    return absl::StrContains(lower, words);
  };
  if (code == absl::StatusCode::kUnimplemented)
    return absl::UnimplementedError("what listens there is not this kind of Gradwire server");
  if (code != absl::StatusCode::kUnavailable && code != absl::StatusCode::kDeadlineExceeded &&
      code != absl::StatusCode::kCancelled && code != absl::StatusCode::kUnknown &&
      !says("rst_stream")) {
    return {code, text};
  }
  if (says("ssl handshake failed") || says("peer certificate")) {
    return absl::UnauthenticatedError(
        absl::StrCat("TLS failed. Check that it uses TLS, and that its certificate is trusted and "
                     "has the right name (",
                     text, ")"));
  }
  if (says("connection refused"))
    return absl::UnavailableError(
        "nothing listens there. It has died or not started, or the address is wrong");
  const bool silent = code == absl::StatusCode::kDeadlineExceeded || says("timeout") ||
                      says("timed out") || says("unreachable") || says("no route");
  return absl::UnavailableError(
      absl::StrCat(silent ? "it does not answer. It may be frozen, the link cut, the address "
                            "wrong, or a firewall in the way ("
                          : "the connection broke. It may have died, want TLS or a client "
                            "certificate, or not be a Gradwire server (",
                   text, ")"));
}

}  // namespace

struct Dialer::Settings {
  Security security;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  absl::Duration timeout;
  absl::Duration longest_call;
};

class Dialer::GrpcLink : public Link {
 public:
  GrpcLink(std::shared_ptr<const Settings> settings, std::string address)
      : settings_(std::move(settings)), address_(std::move(address)) {}

  absl::StatusOr<proto::CoordinatorReply> Ask(const proto::CoordinatorRequest& request) override {
    absl::Duration longest = settings_->timeout;
    // This is what notices a silent peer: gRPC gives its own pings a minute, whatever it is told
    // of keepalive, and must, since they queue behind gradients.
    if (request.has_heartbeat()) longest /= 5;
    // A worker that reports its own failure has an exception to throw.
    if (request.has_fail()) longest = std::min(longest / 10, absl::Seconds(2));
    proto::CoordinatorReply reply;
    GRADWIRE_RETURN_IF_ERROR(
        Attempt(longest, [&](const Channel& channel, grpc::ClientContext& context) {
          return proto::CoordinatorService::Stub(channel).Ask(&context, request, &reply);
        }));
    return reply;
  }

  absl::StatusOr<std::vector<proto::ShardReply>> Call(
      absl::Span<const proto::ShardRequest> requests) override {
    std::vector<proto::ShardReply> replies;
    if (requests.empty()) return replies;
    const bool is_step = requests.back().read().what() == proto::ShardRequest::Read::DOWNLINK;
    GRADWIRE_RETURN_IF_ERROR(
        Attempt(settings_->longest_call, [&](const Channel& channel, grpc::ClientContext& context) {
          context.set_initial_metadata_corked(true);
          proto::ShardService::Stub stub(channel);
          const auto stream = stub.Call(&context);
          for (const proto::ShardRequest& request : requests) {
            grpc::WriteOptions options;
            if (&request == &requests.back()) options.set_last_message();
            if (!stream->Write(request, options)) break;
          }
          replies.clear();
          while (stream->Read(&replies.emplace_back())) {
            if (is_step) pool_.Adopt(*replies.back().mutable_pieces());
          }
          replies.pop_back();
          return stream->Finish();
        }));
    return replies;
  }

  absl::StatusOr<proto::JobStatus> FetchStatus() {
    proto::JobStatus status;
    GRADWIRE_RETURN_IF_ERROR(
        Attempt(settings_->timeout, [&](const Channel& channel, grpc::ClientContext& context) {
          return proto::CoordinatorService::Stub(channel).Status(&context, {}, &status);
        }));
    return status;
  }

  absl::StatusOr<proto::ClientReply> AskFederated(const proto::ClientRequest& request) {
    proto::ClientReply reply;
    const absl::Status status =
        Attempt(settings_->longest_call, [&](const Channel& channel, grpc::ClientContext& context) {
          return proto::FederatedService::Stub(channel).Ask(&context, request, &reply);
        });
    if (request.upload().last()) {
      // gRPC's server keeps a buffer as large as a connection's largest read until it closes.
      const absl::MutexLock lock(&mutex_);
      channel_.reset();
    }
    if (!status.ok()) return Annotate(address_, status);
    return reply;
  }

  bool IsLocal() const override { return false; }

  void Cancel() override {
    const absl::MutexLock lock(&mutex_);
    cancelled_ = true;
    for (grpc::ClientContext* each : calls_) each->TryCancel();
  }

 private:
  using Body = absl::FunctionRef<grpc::Status(const Channel&, grpc::ClientContext&)>;

  // A channel is kept only while it works. The next attempt resolves the name again and
  // connects at once, where gRPC would back off for up to two minutes.
  absl::Status Attempt(absl::Duration longest, Body body) {
    absl::ReleasableMutexLock lock(&mutex_);
    const Channel kept = channel_;
    lock.Release();
    if (kept) return AttemptOn(kept, longest, body);
    GRADWIRE_ASSIGN_OR_RETURN(const Address address, Address::Parse(address_));
    GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Address> resolved, address.Resolve());
    absl::Status status;
    for (const Address& each : resolved) {
      status = AttemptOn(NewChannel(address, each), longest, body);
      if (!absl::IsUnavailable(status)) break;
    }
    return status;
  }

  absl::Status AttemptOn(const Channel& channel, absl::Duration longest, Body body) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + longest));
    if (!settings_->security.token.empty())
      context.AddMetadata(kTokenHeader, kTokenPrefix + settings_->security.token);
    {
      const absl::MutexLock lock(&mutex_);
      if (cancelled_) return absl::UnavailableError("the call was cancelled");
      calls_.insert(&context);
    }
    absl::Status status = CatchAsStatus([&] { return FromGrpc(body(channel, context)); });
    const absl::MutexLock lock(&mutex_);
    calls_.erase(&context);
    channel_ = absl::IsUnavailable(status) ? nullptr : channel;
    return status;
  }

  Channel NewChannel(const Address& named, const Address& resolved) const {
    const Security& security = settings_->security;
    const int ping = Millis(settings_->timeout / 8, absl::Milliseconds(50));
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kMostMessageBytes);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // So that heartbeats never queue behind gradients.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ping);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // The larger of these two is the longest wait for a connection.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                     Millis(settings_->timeout / 10, absl::Milliseconds(100)));
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    if (security.UsesTls()) {
      // It is sent as the server's name, which may have no port.
      const std::string host =
          absl::StrContains(named.host, ':') ? "[" + named.host + "]" : named.host;
      arguments.SetSslTargetNameOverride(security.server_name.empty() ? host
                                                                      : security.server_name);
    }
    return grpc::CreateCustomChannel(
        (absl::StrContains(resolved.host, ':') ? "ipv6:" : "ipv4:") + resolved.ToString(),
        settings_->credentials, arguments);
  }

  const std::shared_ptr<const Settings> settings_;
  const std::string address_;
  const SegmentPool pool_;

  absl::Mutex mutex_;
  Channel channel_;
  std::set<grpc::ClientContext*> calls_;
  bool cancelled_ = false;
};

absl::StatusOr<Dialer> Dialer::Create(const Security& security, absl::Duration timeout,
                                      absl::Duration longest_call) {
  GRADWIRE_ASSIGN_OR_RETURN(const TlsFiles files, TlsFiles::Read(security));
  if (security.UsesTls() && files.authority.empty())
    return Invalid("under TLS, a caller needs the certificates to trust");
  return Dialer(std::make_shared<Settings>(Settings{
      security,
      security.UsesTls() ? grpc::SslCredentials({files.authority, files.key, files.certificate})
                         : grpc::InsecureChannelCredentials(),
      timeout, longest_call}));
}

std::unique_ptr<Link> Dialer::Connect(const std::string& address) const {
  return std::make_unique<GrpcLink>(settings_, address);
}

absl::StatusOr<proto::JobStatus> Dialer::FetchStatus(const std::string& address) const {
  return GrpcLink(settings_, address).FetchStatus();
}

FederatedLink Dialer::ConnectFederated(const std::string& address) const {
  return [link = std::make_shared<GrpcLink>(settings_, address)](
             const proto::ClientRequest& request) { return link->AskFederated(request); };
}

absl::StatusOr<FederatedLink> DialFederatedServer(const std::string& address,
                                                  const Security& security) {
  GRADWIRE_RETURN_IF_ERROR(Address::Parse(address).status());
  GRADWIRE_ASSIGN_OR_RETURN(const Dialer dialer,
                            Dialer::Create(security, absl::Minutes(2), absl::Minutes(10)));
  return dialer.ConnectFederated(address);
}

}  // namespace gradwire
