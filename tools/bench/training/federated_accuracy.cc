// What clients of mixed sizes reach on Fashion-MNIST, beside federations of one size.
// docs/federated-accuracy.md has the method and the results.
//
//   tools/bazel run //tools/bench/training:federated_accuracy -- [FLAGS]

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/engine/fast_operators.h"
#include "cc/engine/tensor_cache.h"
#include "tools/bench/training/federated_data.h"
#include "tools/bench/training/federated_rows.h"
#include "tools/bench/training/federated_trial.h"

ABSL_FLAG(std::string, data, "/usr/share/datasets/fashion-mnist",
          "The folder of the gzipped IDX files, as Debian's dataset-fashion-mnist has them.");
ABSL_FLAG(std::vector<std::string>, rows, {}, "The names of the rows to run. By default all.");
ABSL_FLAG(std::vector<std::string>, seeds, std::vector<std::string>({"1", "2", "3"}),
          "One run for each.");
ABSL_FLAG(int64_t, rounds, 0,
          "In place of each row's own. The learning rate falls after 60% and after 85% of them.");
ABSL_FLAG(bool, tune, false,
          "Tries each row with each of the candidates, and then with the best one and no masks.");
ABSL_FLAG(std::vector<std::string>, candidates,
          std::vector<std::string>({"learning_rate: 0.1", "learning_rate: 0.3", "learning_rate: 1",
                                    "learning_rate: 0.01 optimizer: FEDAVGM",
                                    "learning_rate: 0.03 optimizer: FEDAVGM",
                                    "learning_rate: 0.1 optimizer: FEDAVGM",
                                    "learning_rate: 0.1 optimizer: FEDADAM server_rate: 0.03"}),
          "For --tune. Each has fields of the message Federation, as text.");

namespace gradwire::bench {
namespace {

absl::StatusOr<std::vector<Row>> ChosenRows() {
  const std::vector<Row> all = AllRows();
  std::vector<Row> chosen;
  for (const std::string& name : absl::GetFlag(FLAGS_rows)) {
    const auto found = absl::c_find_if(all, [&](const Row& row) { return row.name == name; });
    if (found == all.end()) {
      std::string names;
      for (const Row& row : all) absl::StrAppend(&names, " ", row.name);
      return Invalid(Quoted(name), " is not one of the rows:", names);
    }
    chosen.push_back(*found);
  }
  return chosen.empty() ? all : chosen;
}

absl::StatusOr<std::vector<uint64_t>> ChosenSeeds() {
  std::vector<uint64_t> seeds;
  for (const std::string& text : absl::GetFlag(FLAGS_seeds)) {
    if (!absl::SimpleAtoi(text, &seeds.emplace_back()))
      return Invalid(Quoted(text), " is not a seed");
  }
  if (seeds.empty()) return Invalid("--seeds needs at least one");
  return seeds;
}

// Prints a line with each seed's accuracy, and returns their mean.
absl::StatusOr<double> Measure(const ImageSet& images, const Row& row, const Tuning& tuning,
                               const std::vector<uint64_t>& seeds) {
  Trial trial = row.With(tuning);
  if (absl::GetFlag(FLAGS_rounds) > 0) trial.rounds = absl::GetFlag(FLAGS_rounds);
  std::cout << absl::StrFormat("%-24s", row.name);
  double mean = 0;
  for (const uint64_t seed : seeds) {
    trial.seed = seed;
    GRADWIRE_ASSIGN_OR_RETURN(const double accuracy, RunTrial(images, trial));
    std::cout << absl::StrFormat(" %5.1f", accuracy) << std::flush;
    mean += accuracy / static_cast<double>(seeds.size());
  }
  std::cout << absl::StrFormat("  mean %5.1f  %s%s\n", mean, tuning.settings,
                               tuning.masks ? "" : ", no masks")
            << std::flush;
  return mean;
}

absl::Status Tune(const ImageSet& images, const Row& row, const std::vector<uint64_t>& seeds) {
  const std::vector<std::string> candidates = absl::GetFlag(FLAGS_candidates);
  if (candidates.empty()) return Invalid("--candidates needs at least one");
  std::vector<double> means;
  for (const std::string& each : candidates) {
    GRADWIRE_ASSIGN_OR_RETURN(means.emplace_back(), Measure(images, row, {each}, seeds));
  }
  const std::string& best = candidates[absl::c_max_element(means) - means.begin()];
  return Measure(images, row, {best, /*masks=*/false}, seeds).status();
}

absl::Status Run() {
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Row> rows, ChosenRows());
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<uint64_t> seeds, ChosenSeeds());
  if (absl::GetFlag(FLAGS_rounds) < 0) return Invalid("--rounds cannot be negative");
  // So that the figures do not depend on the number of cores.
  at::set_num_threads(1);
  at::Context::setFlushDenormal(true);
  const TensorCache cache;
  const FastOperators operators({/*may_change_layouts=*/true});
  GRADWIRE_ASSIGN_OR_RETURN(const ImageSet images, ReadPooledImages(absl::GetFlag(FLAGS_data)));
  for (const Row& row : rows) {
    GRADWIRE_RETURN_IF_ERROR(absl::GetFlag(FLAGS_tune)
                                 ? Tune(images, row, seeds)
                                 : Measure(images, row, row.best, seeds).status());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "[FLAGS]\n\n"
      "Measures the accuracy of federations with clients of mixed sizes, on Fashion-MNIST.\n\n"
      "Example:\n  tools/bazel run //tools/bench/training:federated_accuracy -- --seeds 1"
      " --rows smallest,fixed-rolling");
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = gradwire::CatchAsStatus(gradwire::bench::Run);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
