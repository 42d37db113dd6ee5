// The processes of `federated/secure` and `federated/crowd`. Each answer is a line of numbers.
//
//   crowd_worker secure NEIGHBOURS  The counterpart of flower_secure_worker.py.
//   crowd_worker serve SETTINGS     Serves a few rounds of a tiny model at MASTER_PORT.
//   crowd_worker clients COUNT      Is their clients, each with a thread and a connection.

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <future>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/spec_text.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/federated_dial.h"
#include "cc/rpc/grpc_server.h"
#include "tools/bench/training/process_status.h"

namespace gradwire::bench {
namespace {

constexpr int64_t kSecureClients = 50;
constexpr int64_t kSecureValues = 1'000'000;
constexpr int64_t kTinyValues = 1000;
constexpr int kCrowdRounds = 3;

absl::StatusOr<std::shared_ptr<FederatedServer>> NewServer(int64_t values,
                                                           const std::string& text) {
  proto::Federation settings;
  if (!google::protobuf::TextFormat::ParseFromString(text, &settings))
    return Invalid("bad settings");
  GRADWIRE_ASSIGN_OR_RETURN(const proto::ModelSpec spec,
                            ParseModelSpec(absl::StrCat("parameter w [", values, "]")));
  return FederatedServer::Create(spec, {{"w", at::zeros({values})}}, settings);
}

absl::Status SecureRound(int64_t neighbours, const at::Tensor& pattern) {
  GRADWIRE_ASSIGN_OR_RETURN(
      const auto server,
      NewServer(kSecureValues, absl::StrCat("clients: ", kSecureClients,
                                            " secure_aggregation {neighbours: ", neighbours, "}")));
  size_t up = 0;
  size_t down = 0;
  const FederatedLink link = [&](const proto::ClientRequest& request) {
    absl::StatusOr<proto::ClientReply> reply = server->Handle(request);
    up += request.ByteSizeLong();
    down += reply.ok() ? reply->ByteSizeLong() : 0;
    return reply;
  };
  std::vector<FederatedClient> clients;
  clients.reserve(kSecureClients);
  for (int64_t id = 0; id < kSecureClients; ++id) clients.emplace_back(link, ClientOptions{id});
  const absl::Time start = absl::Now();
  GRADWIRE_RETURN_IF_ERROR(server
                               ->SimulateRound([&](int64_t id) {
                                 return clients[id].RunOnce([&](ClientTask& task) {
                                   task.weights["w"] = pattern.narrow(0, id, kSecureValues);
                                   task.samples = id % 10 == 9 ? 0 : 1;
                                   return absl::OkStatus();
                                 });
                               })
                               .status());
  const absl::Duration took = absl::Now() - start;
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights, server->Weights());
  std::cout << absl::ToDoubleMilliseconds(took) << ' '
            << weights.at("w").narrow(0, 0, 50).sum().item<double>() << ' ' << up << ' ' << down
            << '\n'
            << std::flush;
  return absl::OkStatus();
}

// Answers with this process's milliseconds of CPU for a round, their share of the handshakes
// included, the fewest replies in a round, and its peak MiB with and without the mapped files.
absl::Status Serve(const std::string& settings, const Address& address, const Security& security) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto server, NewServer(kTinyValues, settings));
  GRADWIRE_ASSIGN_OR_RETURN(const auto hosted,
                            GrpcServer::Start({address, security, std::nullopt, server}));
  const std::clock_t start = std::clock();
  int64_t fewest = server->settings().clients();
  for (int round = 0; round < kCrowdRounds; ++round) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::RoundReport report, server->RunRound());
    fewest = std::min(fewest, report.accepted());
  }
  const double millis = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  const double peak = Kilobytes("VmHWM:");
  std::cout << millis / kCrowdRounds << ' ' << fewest << ' ' << peak / 1024 << ' '
            << (peak - Kilobytes("RssFile:")) / 1024 << '\n'
            << std::flush;
  server->Finish();
  absl::SleepFor(kFarewell);
  return absl::OkStatus();
}

absl::Status PlayClient(const FederatedLink& link, int64_t id) {
  return FederatedClient(link, {id}).Run([](ClientTask& task) {
    task.weights["w"].add_(0.5);
    task.samples = 1;
    return absl::OkStatus();
  });
}

absl::Status PlayClients(int64_t count, const Address& address, const Security& security) {
  std::cout << "0 0 0 0\n" << std::flush;
  std::vector<std::future<absl::Status>> all;
  for (int64_t id = 0; id < count; ++id) {
    Security own = security;
    own.token = ClientToken(security.token, id);
    GRADWIRE_ASSIGN_OR_RETURN(FederatedLink link, DialFederatedServer(address.ToString(), own));
    all.push_back(std::async(std::launch::async, PlayClient, std::move(link), id));
  }
  for (auto& each : all) GRADWIRE_RETURN_IF_ERROR(each.get());
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& words) {
  int64_t number = 0;
  if (words.size() != 2 || (words[0] != "serve" && !absl::SimpleAtoi(words[1], &number)))
    return Invalid("see crowd_worker.cc for its usage");
  if (words[0] == "secure") {
    const at::Tensor pattern =
        at::arange(kSecureValues + kSecureClients, at::kFloat).remainder_(97).div_(97);
    for (std::string line; std::getline(std::cin, line);)
      GRADWIRE_RETURN_IF_ERROR(SecureRound(number, pattern));
    return absl::OkStatus();
  }
  GRADWIRE_ASSIGN_OR_RETURN(const Security security, SecurityFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(const Address address,
                            Address::Parse("127.0.0.1:" + ProcessEnvironment("MASTER_PORT")));
  return words[0] == "serve" ? Serve(words[1], address, security)
                             : PlayClients(number, address, security);
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  const absl::Status status =
      gradwire::CatchAsStatus([&] { return gradwire::bench::Run({argv + 1, argv + argc}); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
