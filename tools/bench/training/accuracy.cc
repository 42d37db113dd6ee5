// What each spec costs in accuracy, and what it saves in bytes.
//
//   tools/bazel run //tools/bench/training:accuracy -- [FLAGS] [SPEC...]

#include <ATen/Context.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <optional>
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
#include "cc/engine/fast_operators.h"
#include "cc/engine/tensor_cache.h"
#include "tools/bench/training/images.h"
#include "tools/bench/training/tasks.h"
#include "tools/bench/training/training.h"

ABSL_FLAG(std::string, model, "mlp", "mlp, convolutions or transformer.");
ABSL_FLAG(std::string, data, "/usr/share/datasets/fashion-mnist",
          "The folder of the gzipped IDX files, as Debian's dataset-fashion-mnist has them.");
ABSL_FLAG(std::string, text, "/usr/share/games/fortunes", "The folder of Debian's fortunes.");
ABSL_FLAG(std::vector<std::string>, workers, std::vector<std::string>({"2", "8"}),
          "The numbers of workers.");
ABSL_FLAG(uint64_t, seed, 0, "Of the weights, the order of the data and the codecs.");
ABSL_FLAG(uint64_t, seeds, 1, "How many to take the mean of, from that one on.");
ABSL_FLAG(double, rate, 0.001, "Adam's first rate.");
ABSL_FLAG(int64_t, local_steps, 0, "Above 0, those of the cluster, which has an outer optimizer.");
ABSL_FLAG(double, outer_rate, gradwire::LocalSteps().outer_rate, "That optimizer's rate.");
ABSL_FLAG(double, outer_momentum, gradwire::LocalSteps().outer_momentum, "And its momentum.");

namespace gradwire::bench {
namespace {

absl::StatusOr<Task> ChooseTask(Training& training) {
  const std::string model = absl::GetFlag(FLAGS_model);
  if (model == "transformer") {
    training.epochs = 2;
    training.batch = 64;
    return TransformerOn(absl::GetFlag(FLAGS_text));
  }
  if (model != "mlp" && model != "convolutions")
    return Invalid("--model must be mlp, convolutions or transformer, but is ", Quoted(model));
  GRADWIRE_ASSIGN_OR_RETURN(const ImageSet images, ReadImageSet(absl::GetFlag(FLAGS_data)));
  return model == "mlp" ? PerceptronOn(images) : ConvolutionsOn(images);
}

// The bytes are one worker's. They include its share of the starting weights, which the first
// worker gives the shards.
absl::Status PrintRow(const std::string& spec, Training training, const Task& task, int workers) {
  const uint64_t seeds = std::max<uint64_t>(absl::GetFlag(FLAGS_seeds), 1);
  std::vector<double> accuracies;
  double mean = 0;
  double bytes = 0;
  double dense = 0;
  for (uint64_t i = 0; i < seeds; ++i) {
    training.options.seed = absl::GetFlag(FLAGS_seed) + i;
    GRADWIRE_ASSIGN_OR_RETURN(const Outcome outcome, TrainInProcess(training, task, workers));
    const ParameterServer::Progress& progress = outcome.progress;
    const auto each_way = static_cast<double>(progress.dense_bytes);
    const double start = each_way / static_cast<double>(progress.steps) / workers;
    bytes += static_cast<double>(progress.bytes_up + progress.bytes_down) + start;
    dense += 2 * each_way + start;
    mean += accuracies.emplace_back(100 * outcome.accuracy) / static_cast<double>(seeds);
  }
  const auto [least, most] = std::minmax_element(accuracies.begin(), accuracies.end());
  const std::optional<LocalSteps>& local = training.options.cluster.local_steps;
  std::cout << absl::StrFormat("%7d %8.2f %6.2f %6.2f %8.2f %11.1f  %s%s\n", workers, mean, *least,
                               *most, bytes / 1e6 / static_cast<double>(seeds), dense / bytes, spec,
                               local ? absl::StrFormat(" with %d local steps", local->steps) : "")
            << std::flush;
  return absl::OkStatus();
}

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
    // So that the rows differ in the codec alone.
    for (std::string& spec : specs) spec += "; pace=off";
  }
  at::Context::setFlushDenormal(true);
  const TensorCache cache;
  const FastOperators operators;
  Training training;
  GRADWIRE_ASSIGN_OR_RETURN(const Task task, ChooseTask(training));
  training.rate = absl::GetFlag(FLAGS_rate);
  training.options.release_gradients = true;
  if (const int64_t steps = absl::GetFlag(FLAGS_local_steps); steps > 0) {
    training.options.cluster.local_steps = {steps, absl::GetFlag(FLAGS_outer_rate),
                                            absl::GetFlag(FLAGS_outer_momentum)};
  }
  std::cout << "workers accuracy  least   most       MB times fewer  spec\n";
  for (const std::string& spec : specs) {
    GRADWIRE_ASSIGN_OR_RETURN(training.options.compression, Compression::Parse(spec));
    for (const std::string& text : absl::GetFlag(FLAGS_workers)) {
      int workers = 0;
      if (!absl::SimpleAtoi(text, &workers) || workers < 1 || training.batch % workers != 0) {
        return Invalid("--workers needs numbers that divide ", training.batch, ", but has ", text);
      }
      GRADWIRE_RETURN_IF_ERROR(PrintRow(spec, training, task, workers));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "[FLAGS] [SPEC...]\n\n"
      "Measures each compression spec's accuracy and bytes.\n\n"
      "Example:\n  tools/bazel run //tools/bench/training:accuracy -- --workers 2 exact sign");
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);
  const absl::Status status = gradwire::CatchAsStatus(
      [&] { return gradwire::bench::Run({words.begin() + 1, words.end()}); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
