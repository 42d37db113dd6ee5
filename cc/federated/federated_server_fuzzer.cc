// Brings a script of requests to a FederatedServer, which is all of FederatedService, while that
// runs one round after another. A tenth of a second passes after each request.

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <google/protobuf/text_format.h>

#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/file_system.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/spec_text.h"
#include "cc/federated/transfer.h"
#include "cc/tensor/tensor_map.h"
#include "cc/testing/fuzzer.h"
#include "cc/testing/manual_env.h"
#include "cc/testing/script.h"
#include "proto/federated.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire::testing {
namespace {

constexpr const char* kModel = R"(
    group L 2 labels
    group H 2 scaled
    parameter out [L, H]
    statistic running_var [H]
    counter batches [])";

std::unique_ptr<FederatedServer> NewServer(const char* more_settings, ManualEnv& env) {
  proto::Federation settings;
  Require(google::protobuf::TextFormat::ParseFromString(more_settings, &settings),
          "the fuzzer's own settings parse");
  settings.set_clients(3);
  settings.set_deadline_millis(2000);
  const TensorMap weights = {{"out", at::ones({2, 2})},
                             {"running_var", at::ones({2})},
                             {"batches", at::ones({}, at::kLong)}};
  return FederatedServer::Create(ParseModelSpec(kModel).value(), weights, settings,
                                 FileSystem::Posix(), &env)
      .value();
}

std::vector<double> WeightsOf(const FederatedServer& server) {
  std::vector<double> values;
  const TensorMap weights = server.Weights().value();
  for (const auto& [name, tensor] : weights) {
    const at::Tensor wide = tensor.to(at::kDouble).contiguous();
    const auto* first = wide.const_data_ptr<double>();
    values.insert(values.end(), first, first + wide.numel());
  }
  return values;
}

void Serve(FederatedServer& server, const ScriptLine& line) {
  proto::ClientRequest request;
  if (!ParseRequest(line, request)) return;
  // So that the seeds outlast a change of version.
  if (request.protocol() == 0) request.set_protocol(kFederatedProtocol);
  const absl::StatusOr<proto::ClientReply> reply = server.Handle(request);
  if (!reply.ok()) {
    Require(!reply.status().message().empty(), "an error has a message");
    return;
  }
  Require(reply->ByteSizeLong() < 1024, "a reply is no larger than the model needs");
}

void Run(const std::vector<ScriptLine>& lines, const char* settings) {
  ManualEnv env;
  const std::unique_ptr<FederatedServer> server = NewServer(settings, env);
  auto next = lines.begin();
  const auto meanwhile = [&] {
    if (next == lines.end()) return absl::CancelledError("the script has ended");
    env.Pass(next->pause);
    Serve(*server, *next++);
    return absl::OkStatus();
  };
  while (next != lines.end()) {
    const std::vector<double> before = WeightsOf(*server);
    const int64_t round = server->round();
    const absl::StatusOr<proto::RoundReport> report = server->RunRound(meanwhile);
    Require(report.ok() || absl::IsCancelled(report.status()), "no client can make a round fail");
    const bool applied = report.ok() && report->applied();
    const std::vector<double> after = WeightsOf(*server);
    Require(server->round() == round + (applied ? 1 : 0), "only a round that is applied counts");
    Require(applied || after == before, "only a round that is applied changes the weights");
    Require(!applied || (report->accepted() >= 1 && report->accepted() <= report->clients_size()),
            "a round that is applied has a reply, and at most one from each client");
    Require(absl::c_all_of(after, [](double each) { return std::isfinite(each); }),
            "no client can make a weight infinite");
  }
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  const std::vector<ScriptLine> lines = LinesOf(input);
  Run(lines, "");
  Run(lines, "scheme: RANDOM optimizer: FEDADAM weight_by_samples: true max_change_norm: 1");
  Run(lines, "per_round: 1 concurrency: 3");
  Run(lines, "secure_aggregation {fewest_clients: 2}");
}

}  // namespace gradwire::testing
