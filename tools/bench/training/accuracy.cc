// What each codec costs in accuracy on Fashion-MNIST, and what it saves in bytes.
//
//   tools/bazel run //tools/bench/training:accuracy -- [FLAGS] [SPEC...]

#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "tools/bench/training/images.h"
#include "tools/bench/training/perceptron.h"

ABSL_FLAG(std::string, data, "/usr/share/datasets/fashion-mnist",
          "The folder of the gzipped IDX files, as Debian's dataset-fashion-mnist has them.");
ABSL_FLAG(std::vector<std::string>, workers, std::vector<std::string>({"2", "8"}),
          "The numbers of workers.");
ABSL_FLAG(uint64_t, seed, 0, "Of the weights, the order of the data and the codecs.");
ABSL_FLAG(double, rate, 0.001, "Adam's first rate.");

namespace gradwire::bench {
namespace {

absl::Status Run(std::vector<std::string> specs) {
  if (specs.empty()) {
    specs = {"exact",
             "topk:0.01,values=bf16",
             "topk:0.01",
             "randomk:0.01",
             "threshold:0.005",
             "qsgd:4",
             "fp16",
             "bf16",
             "int8",
             "int4",
             "sign"};
  }
  GRADWIRE_ASSIGN_OR_RETURN(const ImageSet images, ReadImageSet(absl::GetFlag(FLAGS_data)));
  Training training;
  training.options.seed = absl::GetFlag(FLAGS_seed);
  training.rate = absl::GetFlag(FLAGS_rate);
  std::cout << absl::StrFormat("%-40s %7s %8s %8s %8s %11s\n", "spec", "workers", "accuracy",
                               "MB up", "MB down", "times fewer");
  for (const std::string& spec : specs) {
    GRADWIRE_ASSIGN_OR_RETURN(training.options.compression, Compression::Parse(spec));
    for (const std::string& text : absl::GetFlag(FLAGS_workers)) {
      int workers = 0;
      if (!absl::SimpleAtoi(text, &workers) || workers < 1 || training.batch % workers != 0) {
        return Invalid("--workers needs numbers that divide ", training.batch, ", but has ", text);
      }
      GRADWIRE_ASSIGN_OR_RETURN(const Outcome outcome, TrainInProcess(training, images, workers));
      const auto up = static_cast<double>(outcome.progress.bytes_up);
      const auto down = static_cast<double>(outcome.progress.bytes_down);
      std::cout << absl::StrFormat(
                       "%-40s %7d %8.2f %8.1f %8.1f %11.1f\n", spec, workers,
                       100 * outcome.accuracy, up / 1e6, down / 1e6,
                       2 * static_cast<double>(outcome.progress.dense_bytes) / (up + down))
                << std::flush;
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "[FLAGS] [SPEC...]\n\n"
      "Measures each compression spec's accuracy and bytes on Fashion-MNIST.\n\n"
      "Example:\n  tools/bazel run //tools/bench/training:accuracy -- --workers 2 exact sign");
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);
  const absl::Status status = gradwire::CatchAsStatus(
      [&] { return gradwire::bench::Run({words.begin() + 1, words.end()}); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
