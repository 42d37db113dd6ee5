#include "cc/rpc/grpc_link.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/transfer.h"
#include "cc/rpc/address.h"
#include "cc/rpc/federated_dial.h"  // IWYU pragma: keep
#include "cc/rpc/grpc_stream.h"
#include "cc/rpc/probe.h"
#include "cc/rpc/proxy.h"
#include "cc/rpc/segment_pool.h"
#include "cc/rpc/tls_files.h"
#include "cc/rpc/transport.h"
#include "proto/cluster.pb.h"
#include "proto/rounds.pb.h"
#include "proto/services.grpc.pb.h"

namespace gradwire {
namespace {

using Channel = std::shared_ptr<grpc::Channel>;

// Arguments of a channel that gRPC reads, and leaves out of its public headers.
constexpr const char* kPingTimeoutArgument = "grpc.http2.ping_timeout_ms";
constexpr const char* kTunnelTargetArgument = "grpc.http_connect_server";
constexpr const char* kTunnelHeadersArgument = "grpc.http_connect_headers";

int Millis(absl::Duration time, absl::Duration least) {
  return static_cast<int>(absl::ToInt64Milliseconds(std::clamp(time, least, absl::Hours(24))));
}

template <class Reply>
void Parse(grpc::ByteBuffer& bytes, Reply& reply) {
  if (!grpc::SerializationTraits<Reply>::Deserialize(&bytes, &reply).ok())
    throw std::runtime_error("its reply cannot be read, so it may not be a Gradwire server");
}

// gRPC's refusal would have the code of a server that is only busy.
absl::Status CheckSize(const google::protobuf::Message& request, size_t most) {
  if (request.ByteSizeLong() <= most) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("a request has ", request.ByteSizeLong(),
                                                   " bytes, and the server takes at most ", most));
}

}  // namespace

struct Dialer::Settings {
  absl::Duration LongestConnecting() const {
    return std::max(timeout / 10, absl::Milliseconds(100));
  }

  Security security;
  TlsFiles files;
  std::shared_ptr<grpc::ChannelCredentials> credentials;
  absl::Duration timeout;
  absl::Duration longest_call;
};

class Dialer::GrpcLink : public Link {
 public:
  GrpcLink(std::shared_ptr<const Settings> settings, std::string address,
           std::optional<Proxy> proxy = std::nullopt)
      : settings_(std::move(settings)),
        address_(std::move(address)),
        proxy_(std::move(proxy)),
        longest_ping_(settings_->timeout / 2) {}

  ~GrpcLink() override {
    const absl::MutexLock lock(&mutex_);
    closed_ = true;
    for (const auto& each : calls_) each->TryCancel();
    env_.Await(mutex_, [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return attempts_ == 0; });
  }

  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) override {
    absl::Duration longest = settings_->timeout;
    // This is what first notices a silent peer. Pings must wait longer, behind gradients.
    if (request.has_heartbeat() || request.has_proposal()) longest /= 5;
    // A worker that reports its own failure has an exception to throw.
    if (request.has_fail()) longest = std::min(longest / 10, absl::Seconds(2));
    const auto own = std::make_shared<proto::CoordinatorRequest>(request);
    const absl::Status fits = CheckSize(request, kMostMessageBytes);
    !fits.ok()
        ? done(fits)
        : Unary<proto::CoordinatorReply>("/gradwire.proto.CoordinatorService/Ask", *own, longest,
                                         [own, done](auto reply) { done(std::move(reply)); });
  }

  void Call(std::shared_ptr<const ShardRequests> requests, Done<ShardReplies> done) override {
    if (requests->empty()) {
      done(ShardReplies());
      return;
    }
    const proto::ShardRequest::Read& read = requests->back().read();
    const bool is_step = read.what() == proto::ShardRequest::Read::DOWNLINK;
    // A worker that takes its moments back makes no more steps, and needs the room.
    if (read.what() == proto::ShardRequest::Read::STATE && read.first_part() == 0) pool_.Shrink();
    const auto replies = std::make_shared<ShardReplies>();
    StreamCall call{
        "/gradwire.proto.ShardService/Call", {}, [=](size_t i, grpc::ByteBuffer& bytes) {
          replies->resize(i + 1);
          Parse(bytes, replies->back());
          if (is_step) pool_.Adopt(*replies->back().mutable_pieces());
        }};
    for (const proto::ShardRequest& request : *requests) call.requests.push_back(&request);
    Attempt(settings_->longest_call, call,
            [requests, replies, done = std::move(done)](const absl::Status& status) {
              status.ok() ? done(std::move(*replies)) : done(status);
            });
  }

  absl::StatusOr<proto::JobStatus> FetchStatus() {
    return Await<proto::JobStatus>("/gradwire.proto.CoordinatorService/Status",
                                   proto::StatusRequest(), settings_->timeout);
  }

  absl::StatusOr<proto::ClientReply> AskFederated(const proto::ClientRequest& request) {
    GRADWIRE_RETURN_IF_ERROR(CheckSize(request, kMostRequestBytes));
    absl::StatusOr<proto::ClientReply> reply = Await<proto::ClientReply>(
        "/gradwire.proto.FederatedService/Ask", request, settings_->longest_call);
    if (EndsLargeUpload(request)) {
      // gRPC's server keeps a buffer as large as a connection's largest read until it closes.
      const absl::MutexLock lock(&mutex_);
      channel_.reset();
    }
    if (reply.ok()) return reply;
    return Annotate(proxy_ ? absl::StrCat(address_, ", through the proxy ",
                                          proxy_->address.ToString(), " of ", proxy_->source)
                           : address_,
                    reply.status());
  }

  absl::StatusOr<proto::FileReply> AskFiles(const proto::FileRequest& request,
                                            absl::Duration longest) {
    return Await<proto::FileReply>("/gradwire.proto.FileService/Ask", request, longest);
  }

  void AskEtcd(const proto::etcd::TxnRequest& request, Done<proto::etcd::TxnResponse> done) {
    const auto own = std::make_shared<proto::etcd::TxnRequest>(request);
    Unary<proto::etcd::TxnResponse>(
        "/etcdserverpb.KV/Txn", *own, settings_->longest_call,
        [own, done = std::move(done)](auto reply) { done(std::move(reply)); });
  }

  bool IsLocal() const override { return false; }

 private:
  using Finished = std::function<void(const absl::Status&)>;

  // `request` must live until `done` is called.
  template <class Reply>
  void Unary(const char* method, const google::protobuf::Message& request, absl::Duration longest,
             const Done<Reply>& done) {
    const auto reply = std::make_shared<Reply>();
    const auto take = [reply](size_t /*i*/, grpc::ByteBuffer& bytes) { Parse(bytes, *reply); };
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a std::function.
    Attempt(longest, {method, {&request}, take}, [reply, done](const absl::Status& status) {
      status.ok() ? done(std::move(*reply)) : done(status);
    });
  }

  template <class Reply>
  absl::StatusOr<Reply> Await(const char* method, const google::protobuf::Message& request,
                              absl::Duration longest) {
    return AwaitResult<Reply>(env_,
                              [&](const auto& done) { Unary(method, request, longest, done); });
  }

  // A channel is kept only while it works. The next attempt resolves the name again and connects at
  // once, where gRPC would back off for up to two minutes. Only that takes a thread.
  void Attempt(absl::Duration longest, const StreamCall& call, const Finished& done) {
    const Finished finished = [this, done](const absl::Status& status) {
      done(status);
      const absl::MutexLock lock(&mutex_);
      --attempts_;
    };
    absl::ReleasableMutexLock lock(&mutex_);
    ++attempts_;
    const Channel kept = channel_;
    lock.Release();
    try {
      kept ? AttemptOn(kept, longest, call, finished)
           : env_.Spawn([=] { finished(CatchAsStatus([&] { return Dial(longest, call); })); });
    } catch (...) {
      finished(CurrentExceptionAsStatus());
    }
  }

  absl::Status Dial(absl::Duration longest, const StreamCall& call) {
    absl::ReleasableMutexLock lock(&mutex_);
    const absl::Duration longest_ping = longest_ping_;
    lock.Release();
    GRADWIRE_ASSIGN_OR_RETURN(const Address server, Address::Parse(address_));
    GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Address> resolved,
                              (proxy_ ? proxy_->address : server).Resolve());
    absl::Status status;
    bool all_refuse = true;
    for (const Address& each : resolved) {
      const Route route{server, proxy_, each};
      const Channel channel = NewChannel(route, longest_ping);
      const absl::Time start = absl::Now();
      status = AwaitResult<bool>(env_, [&](const Done<bool>& done) {
                 AttemptOn(channel, longest, call,
                           [done](const absl::Status& end) { end.ok() ? done(true) : done(end); });
               }).status();
      if (absl::IsUnavailable(status) &&
          channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY)
        status = Diagnose(route, absl::Now() - start, status);
      if (!absl::IsUnavailable(status)) break;
      all_refuse &= IsRefused(status);
    }
    return IsRefused(status) && !all_refuse ? absl::UnavailableError(status.message()) : status;
  }

  absl::Status Diagnose(const Route& route, absl::Duration took, const absl::Status& failure) {
    if (const absl::MutexLock lock(&mutex_); closed_) return failure;
    // A probe would only wait as long again.
    if (took >= 0.9 * settings_->LongestConnecting()) return NoAnswer();
    const absl::Status cause = Probe(route, settings_->security, settings_->files,
                                     absl::Now() + settings_->LongestConnecting());
    return cause.ok() ? failure : cause;
  }

  // Unless it throws, it calls `finished`.
  void AttemptOn(const Channel& channel, absl::Duration longest, const StreamCall& call,
                 const Finished& finished) {
    const absl::Time start = absl::Now();
    const auto context = std::make_shared<grpc::ClientContext>();
    context->set_deadline(absl::ToChronoTime(start + longest));
    if (!settings_->security.token.empty())
      context->AddMetadata(kTokenHeader, kTokenPrefix + settings_->security.token);
    {
      const absl::MutexLock lock(&mutex_);
      if (closed_) context->TryCancel();
      calls_.insert(context);
    }
    StartStream(channel, *context, call, [=](const absl::Status& status) {
      {
        const absl::MutexLock lock(&mutex_);
        calls_.erase(context);
        channel_ = absl::IsUnavailable(status) ? nullptr : channel;
        if (longest >= settings_->timeout)
          AdaptPings(!absl::IsUnavailable(status), absl::Now() - start);
      }
      finished(status);
    });
  }

  // A ping that gets no answer ends its connection. But it may only have queued behind gradients,
  // so the next connection waits twice as long, unless the repeated call shows that the link is
  // fast.
  void AdaptPings(bool answered, absl::Duration took) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!answered && took >= longest_ping_) {
      longest_ping_ *= 2;
      repeating_ = true;
    } else if (answered && std::exchange(repeating_, false) && took < settings_->timeout / 4) {
      longest_ping_ = settings_->timeout / 2;
      channel_.reset();
    }
  }

  Channel NewChannel(const Route& route, absl::Duration longest_ping) const {
    const Security& security = settings_->security;
    const int ping = Millis(settings_->timeout / 8, absl::Milliseconds(50));
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(kMostMessageBytes);
    // gRPC's own choice of a proxy would be made for an IP address, and hidden from the probe.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    if (route.proxy) {
      arguments.SetString(kTunnelTargetArgument, route.server.ToString());
      if (!route.proxy->authorization.empty())
        arguments.SetString(kTunnelHeadersArgument, route.proxy->authorization);
    }
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    // So that heartbeats never queue behind gradients.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ping);
    // The second bounds a write that is stuck, behind which no ping is sent.
    for (const char* name : {kPingTimeoutArgument, GRPC_ARG_KEEPALIVE_TIMEOUT_MS})
      arguments.SetInt(name, Millis(longest_ping, absl::Milliseconds(100)));
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // The larger of these two is the longest wait for a connection.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                     Millis(settings_->LongestConnecting(), absl::ZeroDuration()));
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    if (security.UsesTls()) {
      // It is sent as the server's name, which may have no port.
      const Address& named = route.server;
      const std::string host =
          absl::StrContains(named.host, ':') ? "[" + named.host + "]" : named.host;
      const std::string& name = settings_->files.server_name;
      arguments.SetSslTargetNameOverride(name.empty() ? host : name);
    }
    return grpc::CreateCustomChannel(
        (absl::StrContains(route.first_hop.host, ':') ? "ipv6:" : "ipv4:") +
            route.first_hop.ToString(),
        settings_->credentials, arguments);
  }

  const std::shared_ptr<const Settings> settings_;
  const std::string address_;
  const std::optional<Proxy> proxy_;
  const SegmentPool pool_;

  Env& env_ = Env::System();

  absl::Mutex mutex_;
  Channel channel_ ABSL_GUARDED_BY(mutex_);
  absl::Duration longest_ping_ ABSL_GUARDED_BY(mutex_);
  bool repeating_ ABSL_GUARDED_BY(mutex_) = false;
  std::set<std::shared_ptr<grpc::ClientContext>> calls_ ABSL_GUARDED_BY(mutex_);
  // Those that have yet to finish, which the destructor waits for.
  int attempts_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

absl::StatusOr<Dialer> Dialer::Create(const Security& security, absl::Duration timeout,
                                      absl::Duration longest_call) {
  GRADWIRE_ASSIGN_OR_RETURN(const TlsFiles files, TlsFiles::Read(security));
  if (security.UsesTls() && files.authority.empty()) {
    return Invalid(
        security.certificate_file.empty() ? "a name for servers' certificates" : "a certificate",
        " turns TLS on, and a caller then needs the certificates to trust, as in "
        "GRADWIRE_TLS_CA");
  }
  return Dialer(std::make_shared<Settings>(Settings{
      security, files,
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

Dialer::EtcdLink Dialer::ConnectEtcd(const std::string& address) const {
  return [link = std::make_shared<GrpcLink>(settings_, address)](
             const proto::etcd::TxnRequest& request, Done<proto::etcd::TxnResponse> done) {
    link->AskEtcd(request, std::move(done));
  };
}

FileLink Dialer::ConnectFiles(const std::string& address) const {
  return [link = std::make_shared<GrpcLink>(settings_, address)](const proto::FileRequest& request,
                                                                 absl::Duration longest) {
    return link->AskFiles(request, longest);
  };
}

absl::StatusOr<FederatedLink> Dialer::ConnectFederated(const std::string& address) const {
  GRADWIRE_ASSIGN_OR_RETURN(const Address server, Address::Parse(address));
  const auto variable = [](const char* name) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): we never set any.
    return std::string(absl::NullSafeStringView(std::getenv(name)));
  };
  GRADWIRE_ASSIGN_OR_RETURN(std::optional<Proxy> proxy, Proxy::For(server, variable));
  return [link = std::make_shared<GrpcLink>(settings_, address, std::move(proxy))](
             const proto::ClientRequest& request) { return link->AskFederated(request); };
}

absl::StatusOr<FederatedLink> DialFederatedServer(const std::string& address,
                                                  const Security& security) {
  GRADWIRE_ASSIGN_OR_RETURN(const Dialer dialer,
                            Dialer::Create(security, absl::Minutes(2), absl::Minutes(10)));
  return dialer.ConnectFederated(address);
}

}  // namespace gradwire
