#include "cc/experiment/settings.h"

#include <cmath>
#include <cstddef>
#include <limits>
#include <set>
#include <utility>

#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

constexpr int64_t kMostWorkers = 256;
constexpr int64_t kMostMethods = 32;
constexpr int64_t kMostCount = 1'000'000'000;

struct Bounded {
  absl::string_view name;
  int64_t value;
  int64_t least;
  int64_t most;
};

absl::Status CheckNumbers(const Settings& settings) {
  constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
  const Training& training = settings.training;
  const MethodDefaults& defaults = settings.method_defaults;
  for (const auto& [name, value, least, most] : {
           Bounded{"--workers", settings.workers, 1, kMostWorkers},
           Bounded{"--rounds", training.rounds, 1, kMostCount},
           Bounded{"--batch", training.batch, 1, kMostCount},
           Bounded{"--features", settings.features, 1, kMostCount},
           Bounded{"--points", settings.points_each, 1, kMostCount},
           Bounded{"--seeds", settings.seeds, 1, 1000},
           Bounded{"--seed", settings.seed, 0, kAny},
           Bounded{"--levels_up", defaults.levels_up, 0, 32767},
           Bounded{"--levels_down", defaults.levels_down, 0, 32767},
           Bounded{"--max_features", settings.limits.max_features, 1, kMostCount},
           Bounded{"--max_values", settings.limits.max_values, 1, kAny},
           Bounded{"the number of methods", static_cast<int64_t>(settings.methods.size()), 1,
                   kMostMethods},
       }) {
    if (value < least || value > most)
      return Invalid(name, " must be from ", least, " to ", most, ", but is ", value);
  }
  if (training.rate <= 0 || !std::isfinite(training.rate))
    return Invalid("--rate must be above 0, but is ", training.rate);
  if (training.momentum < 0 || training.momentum >= 1)
    return Invalid("--momentum must be at least 0 and below 1, but is ", training.momentum);
  if (!(settings.weight_decay >= 0))
    return Invalid("--weight_decay must be at least 0, but is ", settings.weight_decay);
  if (!(defaults.norm >= 1)) return Invalid("--norm must be at least 1, but is ", defaults.norm);
  if (defaults.participation <= 0 || defaults.participation > 1)
    return Invalid("--participation must be above 0 and at most 1, but is ",
                   defaults.participation);
  return absl::OkStatus();
}

}  // namespace

Settings Settings::For(Loss loss, std::string data) {
  Settings settings;
  settings.loss = loss;
  if (loss == Loss::kLogistic && data.empty()) {
    settings.features = 2;
    settings.split = Split::kUnlike;
  }
  settings.data = std::move(data);
  return settings;
}

absl::Status Settings::Validate() const {
  GRADWIRE_RETURN_IF_ERROR(CheckNumbers(*this));
  if (data.empty()) GRADWIRE_RETURN_IF_ERROR(limits.Check(workers * points_each, features));
  std::set<std::string> seen;
  for (const std::string& method : methods) {
    GRADWIRE_RETURN_IF_ERROR(ParseMethod(method, method_defaults).status());
    if (!seen.insert(NormalizeSpec(method)).second)
      return Invalid("the method ", Quoted(method), " is given twice");
  }
  return absl::OkStatus();
}

TestBed Settings::Bed() const {
  return {loss, split, static_cast<size_t>(workers), static_cast<size_t>(points_each),
          static_cast<size_t>(features)};
}

}  // namespace gradwire
