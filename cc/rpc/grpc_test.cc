// Servers and links on real loopback sockets.

#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/federated_dial.h"
#include "cc/rpc/grpc_link.h"
#include "cc/rpc/grpc_network.h"
#include "cc/rpc/grpc_server.h"
#include "cc/rpc/token_keys.h"
#include "cc/rpc/transport.h"
#include "cc/server/server.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::FailsWith;
using ::testing::HasSubstr;
using testing::IsInvalid;
using testing::TestWorker;
using testing::Trainable;
using Code = absl::StatusCode;

constexpr const char* kLoopback = "127.0.0.1";

std::unique_ptr<GrpcServer> Serve(const Security& security = {}) {
  return GrpcServer::Start({{kLoopback, 0}, security, Address{kLoopback, 0}}).value();
}

std::string At(int port) { return Address{kLoopback, port}.ToString(); }

absl::StatusOr<proto::JobStatus> Fetch(const std::string& address, const Security& security = {}) {
  GRADWIRE_ASSIGN_OR_RETURN(const Dialer dialer,
                            Dialer::Create(security, absl::Seconds(20), absl::Seconds(20)));
  return dialer.FetchStatus(address);
}

// The certificates name localhost and 127.0.0.1. "rogue" has another authority.
Security Tls(const std::string& identity = "", bool mutual = false) {
  const std::string own = "cc/testing/" + identity;
  return {"",
          "cc/testing/authority.pem",
          identity.empty() ? "" : own + ".pem",
          identity.empty() ? "" : own + ".key",
          "",
          mutual};
}

Security InTheClear(const std::string& token) {
  Security security{token};
  security.insecure = true;
  return security;
}

// Sends bytes over plain TCP, and returns all that comes back.
std::string Exchange(int port, const std::string& bytes) {
  const int socket = ::socket(AF_INET, SOCK_STREAM, 0);
  const absl::Cleanup closing = [socket] { close(socket); };
  const sockaddr_in peer{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(connect(socket, reinterpret_cast<const sockaddr*>(&peer), sizeof(peer)), 0);
  send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  std::string reply;
  std::array<char, 4096> part{};
  for (ssize_t size = 0; (size = recv(socket, part.data(), part.size(), 0)) > 0;)
    reply.append(part.data(), size);
  return reply;
}

// Calls any method with any bytes.
std::pair<grpc::StatusCode, std::string> CallRaw(int port, const std::string& method,
                                                 const std::string& bytes) {
  grpc::ChannelArguments direct;
  direct.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel("ipv4:" + At(port), grpc::InsecureChannelCredentials(), direct));
  const grpc::Slice slice(bytes);
  const grpc::ByteBuffer request(&slice, 1);
  grpc::ByteBuffer reply;
  grpc::ClientContext context;
  std::promise<grpc::StatusCode> code;
  stub.UnaryCall(&context, method, {}, &request, &reply,
                 [&](const grpc::Status& status) { code.set_value(status.error_code()); });
  const grpc::StatusCode result = code.get_future().get();
  grpc::Slice whole;
  return {result,
          reply.DumpToSingleSlice(&whole).ok() ? std::string(whole.begin(), whole.end()) : ""};
}

Cluster Hosting(int rank, int workers, const std::string& address, const Security& security = {}) {
  Cluster cluster{rank, workers, rank, address};
  UseGrpc(cluster, {security});
  return cluster;
}

int FreePort() { return BoundSocket::At({kLoopback, 0})->port(); }

TEST(GrpcTest, WorkersHostShardsOfAModelLargerThanAnyMessageUnderMutualTls) {
  const std::string address = absl::StrCat("localhost:", FreePort());
  Security security = Tls("member", /*mutual=*/true);
  security.token = "secret";
  security.server_name = "localhost";
  constexpr int64_t kSize = kMostMessageBytes / sizeof(float) * 2 + 300000;
  testing::InThreads(2, [&](int rank) {
    if (rank == 0) absl::SleepFor(absl::Milliseconds(300));
    TestWorker worker({{"w", Trainable(at::full({kSize}, 10.0F + static_cast<float>(rank)))}},
                      {Sgd{}}, {}, Hosting(rank, 2, address, security));
    ASSERT_OK(worker.server->Resume());
    ASSERT_OK(worker.Step({{"w", at::full({kSize}, 2.0F * static_cast<float>(rank + 1))}}, 1));
    EXPECT_TRUE(worker.tensors["w"].eq(7).all().item<bool>());
  });
}

TEST(GrpcTest, OneAddressServesJobsInTurn) {
  const std::string address = At(FreePort());
  testing::InThreads(3, [&](int rank) {
    for (int job = 1; job <= 5; ++job) {
      TestWorker worker({{"w", Trainable(at::zeros({job}))}}, {Sgd{}}, {},
                        Hosting(rank, 3, address));
      ASSERT_OK(worker.server->Resume());
      ASSERT_OK(worker.Step({{"w", at::ones({job}).mul(rank)}}, 1));
      EXPECT_EQ(worker.tensors["w"].sum().item<int>(), -job);
    }
  });
}

// Starts worker 0 of one job and worker 1 of another, and then the other two. Returns what each
// ends with after a step whose gradient is the number of its job.
std::array<absl::StatusOr<int>, 4> StartTwoJobsCrosswise(const std::array<std::string, 2>& names) {
  const auto server = Serve();
  std::array<absl::StatusOr<int>, 4> ends;
  testing::InThreads(4, [&](int turn) {
    const int job = turn % 2;
    Cluster cluster{/*rank=*/turn == 1 || turn == 2 ? 1 : 0, 2};
    cluster.servers = {At(server->port())};
    cluster.timeout = absl::Seconds(8);
    cluster.job_name = names[job];
    UseGrpc(cluster);
    while (turn >= 2 && server->server()->Describe().workers_size() < 2)
      absl::SleepFor(absl::Milliseconds(1));
    TestWorker worker({{"w", Trainable(at::zeros({1}))}}, {Sgd{}}, {}, cluster);
    ends[turn] = [&]() -> absl::StatusOr<int> {
      GRADWIRE_RETURN_IF_ERROR(worker.server->Resume());
      // Jobs with no names have swapped by now, and train until they are told.
      do {
        GRADWIRE_RETURN_IF_ERROR(
            worker.Step({{"w", at::full({1}, 10.0F * static_cast<float>(job + 1))}}, 1));
      } while (cluster.job_name.empty());
      return -worker.tensors["w"].item<int>();
    }();
  });
  return ends;
}

TEST(GrpcTest, TwoJobsOnOneServerKeepTheirWorkersOrAreToldToTakeNames) {
  EXPECT_EQ(StartTwoJobsCrosswise({"a", "b"}),
            (std::array<absl::StatusOr<int>, 4>{10, 20, 10, 20}));
  EXPECT_THAT(StartTwoJobsCrosswise({"", ""}),
              ::testing::Each(FailsWith(Code::kFailedPrecondition, "GRADWIRE_JOB")));
}

TEST(GrpcTest, MetricsLeaveSignalsAloneAndDoNotShareAPort) {
  const auto before = signal(SIGPIPE, SIG_DFL);
  const auto server = Serve();
  EXPECT_EQ(signal(SIGPIPE, before), SIG_DFL);
  EXPECT_THAT(GrpcServer::Start({{kLoopback, 0}, {}, Address{kLoopback, server->metrics_port()}}),
              FailsWith(Code::kAlreadyExists, "the port is taken"));
}

TEST(GrpcTest, AWorkerServesMetricsAtThePortOfItsLocalRank) {
  const std::string address = At(FreePort());
  const int port = FreePort();
  testing::InThreads(2, [&](int rank) {
    Cluster cluster{rank, 2, /*local_rank=*/1 - rank, address};
    UseGrpc(cluster, {{}, "", rank == 0 ? At(port - 1) : ""});
    TestWorker worker({}, {Sgd{}}, {}, cluster);
    ASSERT_OK(worker.server->Resume());
    EXPECT_THAT(Exchange(port, "GET /metrics HTTP/1.1\r\n\r\n"),
                HasSubstr("gradwire_worker_up{rank=\"1\"} 1"));
  });
}

TEST(GrpcTest, ATokenIsRequiredAndNeverShown) {
  const auto server = Serve(InTheClear("right-secret"));
  EXPECT_OK(Fetch(At(server->port()), InTheClear("right-secret")));
  EXPECT_THAT(Fetch(At(server->port())),
              FailsWith(Code::kUnauthenticated, "needs the job's token"));
  for (const char* wrong : {"wrong-secret", "right-secre", "right-secretright-secret"}) {
    const absl::Status status = Fetch(At(server->port()), InTheClear(wrong)).status();
    EXPECT_THAT(status, FailsWith(Code::kUnauthenticated, "another token"));
    EXPECT_THAT(status.message(), ::testing::Not(HasSubstr("secre")));
  }
  for (const char* method :
       {"/gradwire.proto.CoordinatorService/Ask", "/gradwire.proto.ShardService/Call"}) {
    EXPECT_EQ(CallRaw(server->port(), method, "").first, grpc::UNAUTHENTICATED);
  }
  EXPECT_THAT(Fetch(At(server->port()), {"two words"}), IsInvalid("printable ASCII"));
}

TEST(GrpcTest, ATokenAloneGivesTlsAndBothEndsMustHaveIt) {
  const auto server = Serve({"right-secret"});
  const std::string address = At(server->port());
  EXPECT_OK(Fetch(address, {"right-secret"}));
  EXPECT_THAT(Fetch(address), FailsWith(Code::kUnauthenticated, "needs the job's token"));
  EXPECT_THAT(Fetch(address, InTheClear("right-secret")),
              FailsWith(Code::kUnauthenticated, "it wants TLS"));
  EXPECT_THAT(Fetch(address, {"wrong-secret"}), FailsWith(Code::kUnauthenticated, "another token"));
  // A caller never falls back, which would show its token to whatever answers.
  EXPECT_THAT(Fetch(At(Serve(InTheClear("right-secret"))->port()), {"right-secret"}),
              FailsWith(Code::kUnauthenticated, "it does not use TLS"));
  EXPECT_THAT(Fetch(At(Serve(Tls("member"))->port()), {"right-secret"}),
              FailsWith(Code::kUnauthenticated, "another token"));
}

TEST(GrpcTest, AFederatedClientsTokenPinsItsServerAndCannotServe) {
  const std::string token = ClientToken("secret", 3);
  EXPECT_THAT(GrpcServer::Start({{kLoopback, 0}, {token}}), IsInvalid("a server needs its own"));
  EXPECT_EQ(DeriveKeys(token).value().key, "");
  EXPECT_THAT(DeriveKeys(token.substr(0, token.size() - 4)), IsInvalid("cut short"));
  // A client that serves with what it knows is not taken for the server by another.
  EXPECT_THAT(
      Fetch(At(Serve({token.substr(token.find('.') + 1)})->port()), {ClientToken("secret", 4)}),
      FailsWith(Code::kUnauthenticated, "another token"));
  // It is let into no job of that secret either.
  EXPECT_THAT(Fetch(At(Serve({"secret"})->port()), {token}),
              FailsWith(Code::kUnauthenticated, "token"));
}

TEST(GrpcTest, BeyondLoopbackAnOpenServerDoesNotStart) {
  for (const Security& open : {Security(), Tls("member")}) {
    EXPECT_THAT(GrpcServer::Start({{"0.0.0.0", 0}, open}),
                FailsWith(Code::kFailedPrecondition, "GRADWIRE_INSECURE=true"));
  }
  // An address that is kept for documentation gets past that check, and no machine has it.
  Security insecure;
  insecure.insecure = true;
  for (const Security& allowed : {Security{"secret"}, Tls("member", /*mutual=*/true), insecure}) {
    EXPECT_THAT(GrpcServer::Start({{"203.0.113.7", 0}, allowed}),
                FailsWith(Code::kNotFound, "not an address of this machine"));
  }
}

TEST(GrpcTest, TlsVerifiesTheServer) {
  const auto server = Serve(Tls("member"));
  EXPECT_OK(Fetch(At(server->port()), Tls()));
  EXPECT_THAT(Fetch(At(server->port())), FailsWith(Code::kUnauthenticated, "it wants TLS"));
  Security other_name = Tls();
  other_name.server_name = "elsewhere";
  EXPECT_THAT(Fetch(At(server->port()), other_name),
              FailsWith(Code::kUnauthenticated, "TLS failed"));
  EXPECT_THAT(Fetch(At(Serve(Tls("rogue"))->port()), Tls()),
              FailsWith(Code::kUnauthenticated, "TLS failed"));
  EXPECT_THAT(Fetch(At(Serve()->port()), Tls()).status().message(), HasSubstr("TLS"));
}

TEST(GrpcTest, TlsNamesTheServerWithoutItsPort) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const absl::Cleanup close_listener = [&] { close(listener); };
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  ASSERT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size), 0);
  ASSERT_EQ(listen(listener, 1), 0);
  const auto caller = std::async(std::launch::async, [&] {
    Fetch(absl::StrCat("localhost:", ntohs(address.sin_port)), Tls()).IgnoreError();
  });
  const int connection = accept(listener, nullptr, nullptr);
  std::string hello(4096, 0);
  EXPECT_GT(read(connection, hello.data(), hello.size()), 0);
  close(connection);
  caller.wait();
  EXPECT_THAT(hello, HasSubstr("localhost"));
  EXPECT_THAT(hello, ::testing::Not(HasSubstr("localhost:")));
}

TEST(GrpcTest, MutualTlsVerifiesTheCaller) {
  const auto server = Serve(Tls("member", /*mutual=*/true));
  EXPECT_OK(Fetch(At(server->port()), Tls("member")));
  for (const Security& stranger : {Tls(), Tls("rogue")})
    EXPECT_THAT(Fetch(At(server->port()), stranger).status().message(), HasSubstr("certificate"));
}

TEST(GrpcTest, AFederatedClientCannotAnswerForAnother) {
  proto::Federation settings;
  settings.set_clients(5);
  const auto ask = [&](const Security& of_server, const Security& of_client, int64_t client) {
    const auto server = GrpcServer::Start({{kLoopback, 0},
                                           of_server,
                                           std::nullopt,
                                           FederatedServer::Create({}, {}, settings).value()})
                            .value();
    EXPECT_THAT(Fetch(At(server->port()), of_client),
                FailsWith(Code::kUnimplemented, "not this kind"));
    return FederatedClient(DialFederatedServer(At(server->port()), of_client).value(), {client})
        .Next(/*wait=*/false)
        .status();
  };
  EXPECT_THAT(ask({"secret"}, {"secret"}, 4),
              FailsWith(Code::kUnauthenticated, "not that of client 4"));
  EXPECT_OK(ask({"secret"}, {ClientToken("secret", 3)}, 3));
  EXPECT_THAT(ask({"secret"}, {ClientToken("secret", 3)}, 4),
              FailsWith(Code::kUnauthenticated, "not that of client 4"));
  EXPECT_THAT(ask(InTheClear("secret"), {}, 4),
              FailsWith(Code::kUnauthenticated, "not that of client 4"));
  EXPECT_OK(ask(Tls("member", /*mutual=*/true), Tls("client-3"), 3));
  EXPECT_THAT(ask(Tls("member", /*mutual=*/true), Tls("client-3"), 4),
              FailsWith(Code::kUnauthenticated, "common name client-4"));
}

TEST(GrpcTest, BadTlsFilesAreNamed) {
  const auto start = [](void (*spoil)(Security&)) {
    Security security = Tls("member");
    spoil(security);
    return GrpcServer::Start({{kLoopback, 0}, security}).status();
  };
  EXPECT_THAT(start([](Security& s) { s.key_file = "missing.key"; }),
              FailsWith(Code::kNotFound, "missing.key"));
  EXPECT_THAT(start([](Security& s) { s.key_file = s.certificate_file; }),
              IsInvalid("member.pem holds no private key"));
  EXPECT_THAT(start([](Security& s) { s.key_file = ""; }), IsInvalid("together"));
  EXPECT_THAT(start([](Security& s) { s = Tls(); }), IsInvalid("needs a certificate"));
  EXPECT_THAT(start([](Security& s) { s.key_file = Tls("rogue").key_file; }),
              IsInvalid("rogue.key is not that of the first certificate in cc/testing/member.pem"));
}

TEST(GrpcTest, ATakenPortOrAWrongAddressIsAnErrorThatSaysSo) {
  const auto resume = [](Cluster cluster) {
    cluster.timeout = cluster.start_timeout = absl::Milliseconds(500);
    return TestWorker({}, {Sgd{}}, {}, cluster).server->Resume();
  };
  const auto taken = Serve();
  EXPECT_THAT(resume(Hosting(0, 2, At(taken->port()))),
              FailsWith(Code::kAlreadyExists, At(taken->port()) + ": the port is taken"));
  const BoundSocket unused = BoundSocket::At({kLoopback, 0}).value();
  EXPECT_THAT(
      resume(Hosting(1, 2, At(unused.port()))),
      FailsWith(Code::kUnavailable,
                At(unused.port()) + " could not be reached for 500ms: nothing listens there"));
  ASSERT_EQ(listen(unused.descriptor(), 100), 0);
  EXPECT_THAT(resume(Hosting(1, 2, At(unused.port()))),
              FailsWith(Code::kUnavailable, "it does not answer"));
  EXPECT_THAT(resume(Hosting(1, 2, "localhost")), IsInvalid("is not an address"));
  EXPECT_THAT(resume(Hosting(1, 2, "")), IsInvalid("needs worker 0's address"));
}

TEST(GrpcTest, ABadMessageEndsOnlyItsCallerAndHealthAndMetricsAnswer) {
  const auto server = Serve();
  const int port = server->port();
  Cluster cluster;
  cluster.servers = {At(port)};
  UseGrpc(cluster);
  TestWorker worker({{"w", Trainable(at::zeros({1000}))}}, {Adam{}},
                    testing::Compressing("up=sign; send=gradient"), cluster);
  ASSERT_OK(worker.server->Resume());
  ASSERT_OK(worker.Step({{"w", at::ones({1000})}}, 1));

  for (const char* method :
       {"/gradwire.proto.CoordinatorService/Ask", "/gradwire.proto.ShardService/Call"}) {
    EXPECT_NE(CallRaw(port, method, "\xFF\xFF\xFF").first, grpc::OK);
    EXPECT_NE(CallRaw(port, method, "").first, grpc::OK);
    EXPECT_EQ(CallRaw(port, method, std::string(kMostMessageBytes + 1, 'x')).first,
              grpc::RESOURCE_EXHAUSTED);
  }
  Exchange(port, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
  EXPECT_EQ(Exchange(server->metrics_port(), std::string(100000, 'x')), "");
  ASSERT_OK(worker.Step({{"w", at::ones({1000})}}, 1));
  EXPECT_TRUE(testing::Near(worker.tensors["w"], at::full({1000}, -2.0F), 1e-4));

  // The reply is HealthCheckResponse{status: SERVING}.
  EXPECT_EQ(CallRaw(port, "/grpc.health.v1.Health/Check", ""),
            std::pair(grpc::OK, std::string("\x08\x01")));
  const std::string page = Exchange(server->metrics_port(), "GET /metrics HTTP/1.1\r\n\r\n");
  for (const char* line : {"200 OK\r\n", "\ngradwire_step 2\n", "\ngradwire_shard_bytes 12000\n",
                           "\n# TYPE gradwire_worker_dense_bytes_total "
                           "counter\ngradwire_worker_dense_bytes_total{rank=\"0\"} 4000\n"}) {
    EXPECT_THAT(page, HasSubstr(line));
  }
  EXPECT_THAT(Exchange(server->metrics_port(), "GET /other HTTP/1.1\r\n\r\n"), HasSubstr("404"));
}

}  // namespace

}  // namespace gradwire
