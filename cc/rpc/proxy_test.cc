#include "cc/rpc/proxy.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/rpc/federated_dial.h"
#include "cc/rpc/grpc_link.h"
#include "cc/rpc/grpc_server.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using testing::FailsWith;
using Code = absl::StatusCode;
using Variables = std::map<std::string, std::string>;

// Only the test's proxy knows this name.
constexpr const char* kServer = "federation.invalid:29500";

absl::StatusOr<std::optional<Proxy>> Choose(const std::string& server, Variables variables) {
  return Proxy::For(Address::Parse(server).value(),
                    [&](const char* name) { return variables[name]; });
}

std::string Chosen(const std::string& server, const Variables& variables) {
  const std::optional<Proxy> proxy = Choose(server, variables).value();
  return proxy ? proxy->address.ToString() : "none";
}

TEST(ProxyChoiceTest, TheFirstVariableThatIsSetCounts) {
  Variables variables;
  EXPECT_EQ(Chosen(kServer, variables), "none");
  int port = 0;
  for (const char* name :
       {"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "grpc_proxy"}) {
    variables[name] = absl::StrCat("http://gate:", ++port, "/");
    EXPECT_EQ(Chosen(kServer, variables), absl::StrCat("gate:", port));
  }
  EXPECT_EQ(Chosen(kServer, {{"https_proxy", " gate:3128\r"}}), "gate:3128");
  EXPECT_EQ(Chosen(kServer, {{"https_proxy", "http://[fd00::1]"}}), "[fd00::1]:80");
}

TEST(ProxyChoiceTest, LoopbackAndListedServersHaveNone) {
  const Variables variables = {
      {"https_proxy", "http://gate:1"},
      {"NO_PROXY", "lab.test, .corp.test,*.site.test,10.16.0.0/12,fd00::/8,one:7"}};
  for (const char* direct :
       {"localhost:1", "127.0.1.1:1", "[::1]:1", "lab.test:1", "a.LAB.test:1", "a.corp.test:1",
        "a.site.test:1", "10.31.0.1:1", "[fd12::5]:1", "one:7"})
    EXPECT_EQ(Chosen(direct, variables), "none") << direct;
  for (const char* proxied : {"collab.test:1", "10.32.0.1:1", "[fe00::5]:1", "one:8", "127.test:1"})
    EXPECT_EQ(Chosen(proxied, variables), "gate:1") << proxied;
  EXPECT_EQ(Chosen(kServer, {{"https_proxy", "nonsense://"}, {"no_proxy", "*"}}), "none");
}

TEST(ProxyChoiceTest, ABadVariableIsNamedAndNotShown) {
  for (const char* url :
       {"socks5://me:secret@gate:1", "https://me:secret@gate:1", "http://me:secret@gate:x"}) {
    const absl::Status status = Choose(kServer, {{"HTTPS_PROXY", url}}).status();
    EXPECT_THAT(status, testing::IsInvalid("HTTPS_PROXY must be like http://HOST:PORT"));
    EXPECT_FALSE(absl::StrContains(status.message(), "secret"));
  }
}

// Opens a tunnel to one loopback port for "CONNECT kServer", if the user is me and the password
// p@ss.
class LoopbackProxy {
 public:
  explicit LoopbackProxy(int target) : target_(target) {
    EXPECT_EQ(listen(listener_.descriptor(), 16), 0);
    acceptor_ = std::thread([this] {
      std::vector<std::thread> tunnels;
      for (pollfd wanted{listener_.descriptor(), POLLIN, 0}; !stopping_;) {
        if (poll(&wanted, 1, 20) > 0)
          tunnels.emplace_back(
              [this, caller = accept(wanted.fd, nullptr, nullptr)] { Serve(caller); });
      }
      for (std::thread& each : tunnels) each.join();
    });
  }

  ~LoopbackProxy() {
    stopping_ = true;
    acceptor_.join();
  }

  std::string Url(const std::string& user = "me:p%40ss") const {
    return absl::StrCat("http://", user, "@127.0.0.1:", listener_.port());
  }

 private:
  void Serve(int caller) const {
    std::string request;
    for (char next = 0; !absl::EndsWith(request, "\r\n\r\n") && read(caller, &next, 1) == 1;)
      request += next;
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in peer{AF_INET, htons(target_), {htonl(INADDR_LOOPBACK)}};
    int code = 200;
    if (!absl::StrContains(request, " Basic bWU6cEBzcw==\r\n")) {
      code = 407;
    } else if (!absl::StartsWith(request, absl::StrCat("CONNECT ", kServer, " "))) {
      code = 403;
    } else if (connect(server, reinterpret_cast<const sockaddr*>(&peer), sizeof(peer)) != 0) {
      code = 502;
    }
    const std::string reply = absl::StrCat("HTTP/1.1 ", code, " So\r\n\r\n");
    send(caller, reply.data(), reply.size(), MSG_NOSIGNAL);
    if (code == 200) Carry({{{caller, POLLIN, 0}, {server, POLLIN, 0}}});
    close(server);
    close(caller);
  }

  void Carry(std::array<pollfd, 2> ends) const {
    std::array<char, 4096> bytes{};
    while (!stopping_) {
      if (poll(ends.data(), ends.size(), 20) <= 0) continue;
      const int from = ends[0].revents != 0 ? 0 : 1;
      const ssize_t size = read(ends[from].fd, bytes.data(), bytes.size());
      if (size <= 0) return;
      send(ends[1 - from].fd, bytes.data(), size, MSG_NOSIGNAL);
    }
  }

  const int target_;
  const BoundSocket listener_ = BoundSocket::At({"127.0.0.1", 0}).value();
  std::atomic<bool> stopping_ = false;
  std::thread acceptor_;
};

std::unique_ptr<GrpcServer> ServeFederation(const Security& security) {
  proto::Federation settings;
  settings.set_clients(1);
  return GrpcServer::Start({{"127.0.0.1", 0},
                            security,
                            std::nullopt,
                            FederatedServer::Create({}, {}, settings).value()})
      .value();
}

void UseProxy(const std::string& url) {
  setenv("https_proxy", url.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): no call is being made.
}

absl::Status Poll(const std::string& server, const Security& security = {}) {
  GRADWIRE_ASSIGN_OR_RETURN(FederatedLink link, DialFederatedServer(server, security));
  ClientOptions options;
  options.patience = absl::Milliseconds(200);
  return FederatedClient(std::move(link), options).Next(/*wait=*/false).status();
}

TEST(ProxyTest, AFederatedClientReachesAServerThatOnlyItsProxyKnows) {
  const Security tls = {"", "cc/testing/authority.pem", "cc/testing/member.pem",
                        "cc/testing/member.key", "localhost"};
  for (const Security& security : {Security(), tls}) {
    const auto server = ServeFederation(security);
    const LoopbackProxy proxy(server->port());
    UseProxy(proxy.Url());
    EXPECT_OK(Poll(kServer, security));
    EXPECT_THAT(Poll(kServer, security.UsesTls() ? Security() : tls),
                FailsWith(Code::kUnauthenticated,
                          security.UsesTls() ? "it wants TLS" : "it does not use TLS"));
  }
}

TEST(ProxyTest, AProxysRefusalIsToldWithTheProxyAndItsVariable) {
  const BoundSocket nobody = BoundSocket::At({"127.0.0.1", 0}).value();
  const LoopbackProxy proxy(nobody.port());
  UseProxy(proxy.Url("me:wrong"));
  EXPECT_THAT(Poll(kServer), FailsWith(Code::kUnauthenticated,
                                       "of https_proxy: the proxy answers with the status 407"));
  UseProxy(proxy.Url());
  EXPECT_THAT(Poll("other.invalid:1"), FailsWith(Code::kUnauthenticated, "status 403"));
  EXPECT_THAT(Poll(kServer), FailsWith(Code::kUnavailable, "status 502. The server may be down"));
  UseProxy(absl::StrCat("http://127.0.0.1:", nobody.port()));
  EXPECT_THAT(Poll(kServer),
              FailsWith(Code::kUnavailable, "of https_proxy: nothing listens there"));
}

TEST(ProxyTest, TheLinksOfAClusterUseNone) {
  const auto server = GrpcServer::Start({{"127.0.0.1", 0}}).value();
  const LoopbackProxy proxy(server->port());
  UseProxy(proxy.Url("me:wrong"));
  EXPECT_OK(Dialer::Create({}, absl::Seconds(20), absl::Seconds(20))
                ->FetchStatus(absl::StrCat("127.0.0.1:", server->port())));
}

}  // namespace
}  // namespace gradwire
