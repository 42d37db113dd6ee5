// What each way to cut sub-models reaches on Fashion-MNIST: 100 clients with 2 labels each, 10 a
// round, each for one epoch of its own data.
//
//   tools/bazel run //tools/bench/training:federated_accuracy -- [FLAGS]

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/zeros.h>
#include <google/protobuf/text_format.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/spec_builders.h"
#include "cc/worker/parameter_server.h"
#include "tools/bench/training/images.h"

ABSL_FLAG(std::string, data, "/usr/share/datasets/fashion-mnist",
          "The folder of the gzipped IDX files, as Debian's dataset-fashion-mnist has them.");
ABSL_FLAG(int64_t, rounds, 300, "The learning rate falls after 60% and after 85% of them.");
ABSL_FLAG(std::vector<std::string>, seeds, std::vector<std::string>({"1", "2", "3"}),
          "One run for each.");

namespace gradwire::bench {
namespace {

constexpr int64_t kClients = 100;
constexpr int64_t kClasses = 10;
constexpr int64_t kBatch = 50;
constexpr std::array<int64_t, 4> kWidths = {784, 256, 128, kClasses};

struct Client {
  Images images;
  std::vector<int64_t> labels;
  // 0 for those, and far below for the others.
  at::Tensor mask;
};

// Twenty clients share each label. Which client has which pair is shuffled.
std::vector<Client> Deal(const Images& all, const at::Generator& generator) {
  std::vector<std::vector<at::Tensor>> parts;
  parts.reserve(kClasses);
  for (int64_t label = 0; label < kClasses; ++label)
    parts.push_back(all.labels.eq(label).nonzero().view(-1).chunk(2 * kClients / kClasses));
  const at::Tensor order = at::randperm(kClients, generator, at::kLong);
  std::vector<Client> clients;
  for (const int64_t each : absl::MakeSpan(order.const_data_ptr<int64_t>(), kClients)) {
    Client& client = clients.emplace_back();
    client.labels = {each % kClasses, (each + 1 + each / kClasses % (kClasses - 1)) % kClasses};
    client.mask = at::full({kClasses}, -1e9F);
    std::vector<at::Tensor> rows;
    for (const int64_t label : client.labels) {
      client.mask[label] = 0;
      rows.push_back(parts[label].back());
      parts[label].pop_back();
    }
    client.images = {all.pixels.index_select(0, at::cat(rows)),
                     all.labels.index_select(0, at::cat(rows))};
  }
  return clients;
}

// `rate` is the scaler's.
at::Tensor Forward(const TensorMap& weights, at::Tensor x, double rate) {
  for (size_t i = 1; i < kWidths.size(); ++i)
    x = at::linear(i == 1 ? x : x.relu().div(rate), weights.at(absl::StrCat("fc", i, ".weight")),
                   weights.at(absl::StrCat("fc", i, ".bias")));
  return x;
}

absl::Status TrainClient(const Client& client, ClientTask& task) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto optimizer,
                            ParameterServer::Create({Sgd{}}, {/*clip_global_norm=*/1}));
  for (auto& [name, weight] : task.weights)
    GRADWIRE_RETURN_IF_ERROR(optimizer->Register(name, {weight.requires_grad_()}));
  task.samples = client.images.labels.size(0);
  task.labels = client.labels;
  for (const at::Tensor& rows :
       at::randperm(task.samples, at::detail::createCPUGenerator(task.assignment.seed()), at::kLong)
           .split(kBatch)) {
    const at::Tensor scores =
        Forward(task.weights, client.images.pixels.index_select(0, rows), task.assignment.rate());
    at::cross_entropy_loss(scores.add(client.mask), client.images.labels.index_select(0, rows))
        .backward();
    GRADWIRE_RETURN_IF_ERROR(optimizer->Step(task.assignment.learning_rate()));
  }
  return absl::OkStatus();
}

// Returns the accuracy and the coverage of the model that has the share `width` of kWidths.
absl::StatusOr<std::string> Trial(const ImageSet& images, const std::string& text, int64_t divisor,
                                  uint64_t seed) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  const std::vector<Client> clients = Deal(images.train, generator);
  const std::vector<int64_t> widths = {kWidths[0], kWidths[1] / divisor, kWidths[2] / divisor,
                                       kClasses};
  TensorMap weights;
  for (size_t i = 1; i < widths.size(); ++i) {
    const double bound = 1 / std::sqrt(widths[i - 1]);
    weights[absl::StrCat("fc", i, ".weight")] =
        at::empty({widths[i], widths[i - 1]}).uniform_(-bound, bound, generator);
    weights[absl::StrCat("fc", i, ".bias")] = at::zeros({widths[i]});
  }
  const int64_t rounds = absl::GetFlag(FLAGS_rounds);
  proto::Federation settings;
  google::protobuf::TextFormat::ParseFromString(
      absl::StrCat(
          text, " clients: ", kClients,
          " per_round: 10 learning_rate: 0.1 learning_rate_decay: 0.2 learning_rate_milestones: [",
          rounds * 60 / 100, ", ", rounds * 85 / 100, "] seed: ", seed),
      &settings);
  GRADWIRE_ASSIGN_OR_RETURN(const proto::ModelSpec spec, MlpSpec(widths));
  GRADWIRE_ASSIGN_OR_RETURN(const std::shared_ptr<FederatedServer> server,
                            FederatedServer::Create(spec, weights, settings));
  proto::RoundReport report;
  for (int64_t round = 0; round < rounds; ++round) {
    GRADWIRE_ASSIGN_OR_RETURN(report, server->SimulateRound([&](int64_t id) {
      return FederatedClient(SimulatedLink(server), {id}).RunOnce([&](ClientTask& task) {
        return TrainClient(clients[id], task);
      });
    }));
  }
  GRADWIRE_ASSIGN_OR_RETURN(weights, server->Weights());
  return absl::StrFormat("%5.1f%% (coverage %3.0f%%)",
                         100 * Forward(weights, images.test.pixels, 1)
                                   .argmax(1)
                                   .eq(images.test.labels)
                                   .to(at::kDouble)
                                   .mean()
                                   .item<double>(),
                         100 * report.coverage());
}

absl::Status Run() {
  GRADWIRE_ASSIGN_OR_RETURN(const ImageSet images, ReadImageSet(absl::GetFlag(FLAGS_data)));
  const std::string small = "rates {rate: 0.25} rates {rate: 0.125} rates {rate: 0.0625}";
  const std::string all = "rates {rate: 1} rates {rate: 0.5} " + small;
  const std::vector<std::tuple<const char*, std::string, int64_t>> rows = {
      {"all largest", "", 1},
      {"rolling", all, 1},
      {"static", all + " scheme: STATIC", 1},
      {"random", all + " scheme: RANDOM", 1},
      {"all smallest", "", 16},
      {"rolling, up to 1/4", small, 1},
      {"covering, up to 1/4", small + " scheme: COVERING", 1}};
  for (const auto& [name, settings, divisor] : rows) {
    std::cout << absl::StrFormat("%-20s", name);
    for (const std::string& text : absl::GetFlag(FLAGS_seeds)) {
      uint64_t seed = 0;
      if (!absl::SimpleAtoi(text, &seed)) return Invalid(text, " is not a seed");
      GRADWIRE_ASSIGN_OR_RETURN(const std::string result, Trial(images, settings, divisor, seed));
      std::cout << "  " << result << std::flush;
    }
    std::cout << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "[FLAGS]\n\n"
      "Measures the accuracy of each way to cut sub-models, on Fashion-MNIST.\n\n"
      "Example:\n  tools/bazel run //tools/bench/training:federated_accuracy -- --seeds 1");
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = gradwire::CatchAsStatus(gradwire::bench::Run);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
