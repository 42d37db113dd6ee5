// What a worker is told when its TLS is set up wrongly, on real loopback sockets.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <fstream>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "cc/algorithm/choice.h"
#include "cc/base/status_macros.h"
#include "cc/base/text.h"
#include "cc/client/client.h"
#include "cc/client/cluster.h"
#include "cc/rpc/grpc_network.h"
#include "cc/rpc/grpc_server.h"
#include "cc/rpc/security.h"
#include "cc/testing/status_matchers.h"
#include "proto/cluster.pb.h"

namespace gradwire {
namespace {

using testing::FailsWith;
using testing::IsInvalid;

auto IsRefused(const std::string& text) {
  return FailsWith(absl::StatusCode::kUnauthenticated, text);
}

Security Tls(const std::string& identity = "", bool mutual = false) {
  const std::string own = "cc/testing/" + identity;
  return {"",
          "cc/testing/authority.pem",
          identity.empty() ? "" : own + ".pem",
          identity.empty() ? "" : own + ".key",
          "",
          mutual};
}

std::string Text(const std::string& name) {
  return ReadTextFile("cc/testing/" + name, 1 << 20).value();
}

std::string Save(const std::string& name, const std::string& text) {
  std::string path = ::testing::TempDir() + "/" + name;
  std::ofstream(path, std::ios::binary) << text;
  return path;
}

// A failure that is tried again ends as Unavailable, which no test here expects.
absl::Status Join(const Security& of_server, const Security& of_worker) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto server, GrpcServer::Start({{"127.0.0.1", 0}, of_server}));
  Cluster cluster;
  cluster.servers = {absl::StrCat("127.0.0.1:", server->port())};
  cluster.start_timeout = absl::Seconds(5);
  UseGrpc(cluster, {of_worker});
  proto::JobSpec spec;
  spec.set_workers(1);
  spec.set_min_workers(1);
  spec.set_compression("exact");
  spec.mutable_optimizer()->mutable_sgd();
  return Client::Join(cluster, *MakePlan(spec).value(), /*recovering=*/false).status();
}

// Each side must refuse these files as its own, whatever the other has.
void ExpectBadFiles(const Security& bad, const std::string& cause) {
  EXPECT_THAT(Join(bad, Tls("member")), IsInvalid(cause));
  EXPECT_THAT(Join(Tls("member", /*mutual=*/true), bad), IsInvalid(cause));
}

TEST(TlsTest, ACertificateOutsideItsDatesIsNamedWithTheDate) {
  ExpectBadFiles(Tls("expired"), "cc/testing/expired.pem expired on 2021-01-01 00:00 UTC");
  ExpectBadFiles(Tls("early"), "cc/testing/early.pem is not valid until 2110-01-01");
  Security security = Tls("member");
  security.authority_file = "cc/testing/expired.pem";
  ExpectBadFiles(security, "cc/testing/expired.pem expired on");
}

TEST(TlsTest, AKeyOfAnotherCertificateIsNamed) {
  Security security = Tls("member");
  security.key_file = "cc/testing/rogue.key";
  ExpectBadFiles(security,
                 "rogue.key is not that of the first certificate in cc/testing/member.pem");
}

TEST(TlsTest, AFileThatIsCutShortIsNamed) {
  for (const auto file :
       {&Security::authority_file, &Security::certificate_file, &Security::key_file}) {
    Security security = Tls("member");
    const std::string whole = ReadTextFile(security.*file, 1 << 20).value();
    for (const size_t size :
         {size_t{0}, size_t{10}, size_t{40}, whole.size() / 2, whole.size() - 9}) {
      security.*file = Save("cut", whole.substr(0, size));
      ExpectBadFiles(security, security.*file + (size < 40 ? " holds no" : " is cut short"));
    }
  }
  Security security = Tls("member");
  security.authority_file = Save("two", Text("rogue.pem") + Text("authority.pem").substr(0, 200));
  ExpectBadFiles(security, "two is cut short or damaged, in certificate 2");
}

TEST(TlsTest, FilesAsPeopleKeepThemWork) {
  Security security = Tls("member", /*mutual=*/true);
  const auto from_windows = [](const std::string& text) {
    return "\xEF\xBB\xBF" + absl::StrReplaceAll(text, {{"\n", "\r\n"}});
  };
  security.authority_file =
      Save("bundle", from_windows(Text("expired.pem") + "# Ours\n" + Text("authority.pem")));
  security.certificate_file = security.key_file =
      Save("both", from_windows(Text("member.pem") + Text("authority.pem") + Text("member.key")));
  EXPECT_OK(Join(security, security));
}

TEST(TlsTest, ANameAloneDoesNotMeanPlainText) {
  Security named;
  named.server_name = "localhost";
  EXPECT_THAT(Join({}, named), IsInvalid("needs the certificates to trust, as in GRADWIRE_TLS_CA"));
  EXPECT_THAT(Join(named, {}), IsInvalid("needs a certificate and its key"));
}

TEST(TlsTest, TlsOnOneSideOnlyIsToldAtOnce) {
  EXPECT_THAT(Join(Tls("member"), {}), IsRefused("it wants TLS, and this process has none"));
  EXPECT_THAT(Join({}, Tls()), IsRefused("it does not use TLS"));
}

TEST(TlsTest, WhatIsWrongWithTheServersCertificateIsToldAtOnce) {
  EXPECT_THAT(Join(Tls("rogue"), Tls()), IsRefused("not trusted by cc/testing/authority.pem"));
  EXPECT_THAT(Join(Tls("client-3"), Tls()), IsRefused("is not for the name 127.0.0.1"));
  Security other_name = Tls();
  other_name.server_name = "elsewhere";
  EXPECT_THAT(Join(Tls("member"), other_name), IsRefused("is not for the name elsewhere"));
}

TEST(TlsTest, ACallerThatTheServerDoesNotAcceptIsToldAtOnce) {
  const Security mutual = Tls("member", /*mutual=*/true);
  EXPECT_THAT(Join(mutual, Tls()), IsRefused("it wants a certificate of each caller"));
  EXPECT_THAT(Join(mutual, Tls("rogue")),
              IsRefused("not accept the certificate in cc/testing/rogue.pem"));
  EXPECT_OK(Join(mutual, Tls("client-3")));
}

}  // namespace
}  // namespace gradwire
