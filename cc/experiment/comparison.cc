#include "cc/experiment/comparison.h"

#include <string>
#include <utility>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/experiment/libsvm.h"
#include "cc/experiment/method.h"
#include "cc/experiment/test_bed.h"
#include "cc/experiment/trial.h"
#include "cc/experiment/user_text.h"

namespace gradwire {
namespace {

absl::StatusOr<Points> LoadPoints(FileSystem& files, const Settings& settings) {
  if (settings.data.empty()) return settings.Bed().Draw(settings.seed);
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Open(settings.data));
  const absl::StatusOr<Points> points =
      ReadLibsvm(*file, settings.loss == Loss::kLogistic ? Labels::kTwoClasses : Labels::kNumbers,
                 settings.limits);
  if (!points.ok()) return Annotate(Printable(settings.data), points.status());
  return Deal(*points, settings.split, settings.seed);
}

}  // namespace

absl::StatusOr<Problem> LoadProblem(FileSystem& files, const Settings& settings) {
  GRADWIRE_ASSIGN_OR_RETURN(Points points, LoadPoints(files, settings));
  return Problem::Solve({settings.loss, std::move(points), settings.weight_decay},
                        settings.workers);
}

absl::Status CheckMethods(const Problem& problem, const Settings& settings) {
  Settings brief = settings;
  brief.training.rounds = brief.seeds = 1;
  return Compare(problem, brief).status();
}

absl::StatusOr<std::vector<Outcome>> Compare(const Problem& problem, const Settings& settings,
                                             OnProgress on_progress) {
  std::vector<Outcome> outcomes;
  int64_t run = 0;
  for (const std::string& method : settings.methods) {
    GRADWIRE_ASSIGN_OR_RETURN(const Compression compression,
                              ParseMethod(method, settings.method_defaults));
    Outcome& outcome = outcomes.emplace_back(Outcome{method, {}});
    for (int64_t index = 0; index < settings.seeds; ++index, ++run) {
      absl::StatusOr<Curve> curve = RunTrial(problem, settings.training, compression,
                                             static_cast<uint64_t>(settings.seed) + index,
                                             [&](int64_t round) { on_progress(run, round); });
      if (!curve.ok()) return Annotate(Quoted(method), curve.status());
      outcome.curves.push_back(*std::move(curve));
    }
  }
  return outcomes;
}

}  // namespace gradwire
