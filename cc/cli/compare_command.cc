#include <unistd.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/cli/commands.h"
#include "cc/codec/spec_words.h"
#include "cc/experiment/comparison.h"
#include "cc/experiment/folder_name.h"
#include "cc/experiment/report.h"
#include "cc/experiment/settings.h"
#include "cc/experiment/user_text.h"

namespace gradwire {
namespace {

constexpr std::array kFlags = {
    Flag{"problem", "NAME",
         "least_squares or logistic. By default the first, or with --data the second."},
    Flag{"data", "FILE", "A LIBSVM file, in place of synthetic data."},
    Flag{"split", "NAME",
         "Whether the workers' data are like or unlike. By default like, except for synthetic "
         "logistic data."},
    Flag{"features", "N", "Of synthetic data (20, or 2 for logistic)."},
    Flag{"points", "N", "Of synthetic data, for each worker (200)."},
    Flag{"workers", "N", "From 1 to 256 (10).", 'n'},
    Flag{"participation", "P", "The chance that a worker sends in a round (1)."},
    Flag{"rounds", "N", "Steps of each run (3800)."},
    Flag{"batch", "N", "Points for each worker in a round (1)."},
    Flag{"full", "", "Uses full gradients in place of batches."},
    Flag{"rate", "R", "A number such as 0.1, or a multiple of 1/L such as 0.5/L (1/L)."},
    Flag{"step", "RULE",
         "The rate in round k: constant, sqrt for R/sqrt(k), or inverse for R/k (sqrt)."},
    Flag{"momentum", "M", "Of SGD (0)."},
    Flag{"weight_decay", "W", "Adds W |w|^2 / 2 to the loss (0)."},
    Flag{"average", "", "Measures the Polyak-Ruppert average of the weights."},
    Flag{"levels_up", "S", "Levels of a preset's uplink quantizer (1)."},
    Flag{"levels_down", "S", "Levels of a preset's downlink quantizer (1)."},
    Flag{"norm", "P", "The norm of both: a number from 1, or max (2)."},
    Flag{"float64", "", "Trains in float64, which doubles the bytes of exact messages."},
    Flag{"seeds", "N", "Runs of each method (3)."},
    Flag{"seed", "N", "The first of them, which also draws or deals the data (1)."},
    Flag{"out", "FOLDER", "Where the comparison's own folder goes (comparisons)."},
    Flag{"max_features", "N", "Refuses data with more features (2048)."},
    Flag{"max_values", "N", "Refuses data with more points times features (67108864)."},
};

absl::Status ReadRate(const Arguments& arguments, Training& training) {
  if (!arguments.Has("rate")) return absl::OkStatus();
  absl::string_view number = arguments.Text("rate");
  training.rate_over_smoothness =
      absl::ConsumeSuffix(&number, "/L") || absl::ConsumeSuffix(&number, "/l");
  GRADWIRE_ASSIGN_OR_RETURN(training.rate, ParseNumber("--rate, before any /L,", number));
  return absl::OkStatus();
}

absl::Status ReadNorm(const Arguments& arguments, double& norm) {
  if (!arguments.Has("norm") || !absl::EqualsIgnoreCase(arguments.Text("norm"), "max"))
    return arguments.Read("norm", norm);
  norm = std::numeric_limits<double>::infinity();
  return absl::OkStatus();
}

absl::StatusOr<Settings> ReadSettings(const Arguments& arguments) {
  if (arguments.Has("full") && arguments.Has("batch"))
    return Invalid("--full and --batch do not go together");
  if (arguments.Has("data") && (arguments.Has("features") || arguments.Has("points")))
    return Invalid("--features and --points are for synthetic data, and do not go with --data");
  const std::string data(arguments.Text("data"));
  Loss loss = data.empty() ? Loss::kLeastSquares : Loss::kLogistic;
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("problem", kLossNames, loss));

  Settings settings = Settings::For(loss, data);
  Training& training = settings.training;
  MethodDefaults& defaults = settings.method_defaults;
  if (!arguments.positional().empty()) settings.methods = arguments.positional();
  training.full_gradient = arguments.Has("full");
  training.float64 = arguments.Has("float64");
  defaults.average = arguments.Has("average");
  for (const absl::Status& status : {
           arguments.Read("split", kSplitNames, settings.split),
           arguments.Read("features", settings.features),
           arguments.Read("points", settings.points_each),
           arguments.Read("workers", settings.workers),
           arguments.Read("participation", defaults.participation),
           arguments.Read("rounds", training.rounds),
           arguments.Read("batch", training.batch),
           ReadRate(arguments, training),
           arguments.Read("step", kStepRuleNames, training.step_rule),
           arguments.Read("momentum", training.momentum),
           arguments.Read("weight_decay", settings.weight_decay),
           arguments.Read("levels_up", defaults.levels_up),
           arguments.Read("levels_down", defaults.levels_down),
           ReadNorm(arguments, defaults.norm),
           arguments.Read("seeds", settings.seeds),
           arguments.Read("seed", settings.seed),
           arguments.Read("max_features", settings.limits.max_features),
           arguments.Read("max_values", settings.limits.max_values),
       }) {
    GRADWIRE_RETURN_IF_ERROR(status);
  }
  GRADWIRE_RETURN_IF_ERROR(settings.Validate());
  return settings;
}

// Runs the comparison, with progress on standard error: one line that changes on a
// terminal, and elsewhere a line for each run.
absl::StatusOr<std::vector<Outcome>> CompareWithProgress(const Problem& problem,
                                                         const Settings& settings) {
  constexpr absl::string_view kClearLine = "\r\x1b[K";
  const bool terminal = isatty(STDERR_FILENO) != 0;
  const int64_t runs = settings.seeds * static_cast<int64_t>(settings.methods.size());
  auto outcomes = Compare(problem, settings, [&](int64_t run, int64_t round) {
    const std::string line = absl::StrFormat("[%d/%d] %.40s", run + 1, runs,
                                             Printable(settings.methods[run / settings.seeds]));
    if (terminal) {
      std::cerr << absl::StrCat(kClearLine, line, ", round ", round, " of ",
                                settings.training.rounds);
    } else if (round == 0) {
      std::cerr << line << '\n';
    }
  });
  if (terminal) std::cerr << kClearLine;
  return outcomes;
}

absl::StatusOr<int> Run(const Settings& settings, const std::filesystem::path& out) {
  FileSystem& files = FileSystem::Posix();
  std::cout << DescribeData(settings) << '\n' << DescribeTraining(settings) << '\n' << std::flush;
  if (!settings.data.empty()) std::cerr << "Reading the data, and finding the least loss...\n";
  GRADWIRE_ASSIGN_OR_RETURN(const Problem problem, LoadProblem(files, settings));
  const Points& points = problem.objective.points;
  std::cout
      << absl::StrFormat(
             "%d points, %d weights, L = %.4g. The loss starts at %.6g, and its least is %.6g.\n",
             points.size(), points.features, problem.smoothness, problem.first_loss,
             problem.least_loss)
      << std::flush;
  GRADWIRE_RETURN_IF_ERROR(CheckMethods(problem, settings));
  const std::string folder = out / FolderName(settings, points);
  GRADWIRE_RETURN_IF_ERROR(files.CreateDirectory(folder));

  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<Outcome> outcomes,
                            CompareWithProgress(problem, settings));
  std::cout << '\n' << FormatTable(outcomes) << '\n';
  GRADWIRE_RETURN_IF_ERROR(WriteReport(files, folder, settings, outcomes));
  std::cout << "Wrote curves.csv, rounds.svg and bytes.svg in " << Printable(folder) << '\n';
  return 0;
}

absl::StatusOr<Command::Action> Prepare(const Arguments& arguments) {
  GRADWIRE_ASSIGN_OR_RETURN(const Settings settings, ReadSettings(arguments));
  const std::string out(arguments.Text("out", "comparisons"));
  return [=] { return Run(settings, out); };
}

}  // namespace

Command CompareCommand() {
  return {
      "compare",
      "Compares presets and codecs on a convex problem, by loss and by bytes.",
      "[METHOD...] [FLAGS]",
      "Trains least squares or logistic regression with each method, on workers in this\n"
      "process. Prints the excess loss and the bytes, and writes a CSV file and two plots.\n\n"
      "A method is a preset (sgd, qsgd, diana, biqsgd, artemis, doublesqueeze, dore, mcm,\n"
      "randmcm, dgc) or a compression spec. The default is sgd qsgd diana biqsgd artemis mcm.",
      {kFlags.begin(), kFlags.end()},
      {"gradwire compare --problem logistic --full --step constant --float64 --rounds 400",
       "gradwire compare sgd mcm topk:0.1 'up=sign; down=int8' --data a9a --workers 20 --batch 50"},
      Prepare};
}

}  // namespace gradwire
