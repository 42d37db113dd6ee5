#include "cc/experiment/folder_name.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <filesystem>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

constexpr size_t kLongestText = 40;
constexpr size_t kLongestName = 240;

// The shortest text that reads back as `value`.
std::string Number(double value) {
  std::array<char, 32> text{};
  return {
      text.data(),
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general).ptr};
}

template <class Array>
std::string Checksum(const Array& array) {
  return absl::StrFormat("%08x", crc32_z(0, reinterpret_cast<const Bytef*>(array.data()),
                                         array.size() * sizeof(array[0])));
}

// Cuts a user's text short, and keeps only what any file system and shell take.
std::string Plain(std::string text) {
  text.resize(std::min(text.size(), kLongestText));
  for (char& each : text) {
    if (!absl::ascii_isalnum(each) && each != '.') each = '-';
  }
  return text;
}

std::string MethodsPart(const std::vector<std::string>& methods) {
  const std::string all = NormalizeSpec(absl::StrJoin(methods, "|"));
  const bool only_names = all.size() <= kLongestText && absl::c_all_of(all, [](char each) {
                            return absl::ascii_isalnum(each) || each == '|';
                          });
  return only_names ? Plain(all) : absl::StrCat(Plain(all), "-", Checksum(all));
}

}  // namespace

std::string FolderName(const Settings& settings, const Points& points) {
  const Training& training = settings.training;
  const MethodDefaults& methods = settings.method_defaults;
  std::string name =
      absl::StrCat(kLossNames[static_cast<size_t>(settings.loss)], "_m", Number(training.momentum),
                   "_lr", Number(training.rate), training.rate_over_smoothness ? "overL" : "",
                   "_sup", methods.levels_up, "_sdwn", methods.levels_down, "_b", training.batch,
                   "_wd", Number(settings.weight_decay), "_norm-",
                   std::isinf(methods.norm) ? "max" : Number(methods.norm),
                   training.full_gradient ? "-full" : "");

  const auto add_if = [&](bool differs, const auto&... parts) {
    if (differs) absl::StrAppend(&name, "_", parts...);
  };
  const Settings usual = Settings::For(settings.loss, settings.data);
  if (!settings.data.empty()) {
    absl::StrAppend(&name, "_", Plain(std::filesystem::path(settings.data).filename()), "-",
                    Checksum(Checksum(points.values) + Checksum(points.labels)));
  }
  add_if(settings.split != usual.split, kSplitNames[static_cast<size_t>(settings.split)]);
  add_if(settings.features != usual.features, "features", settings.features);
  add_if(settings.points_each != usual.points_each, "points", settings.points_each);
  add_if(settings.workers != usual.workers, "workers", settings.workers);
  add_if(training.rounds != usual.training.rounds, "rounds", training.rounds);
  add_if(training.step_rule != usual.training.step_rule,
         kStepRuleNames[static_cast<size_t>(training.step_rule)]);
  add_if(methods.participation != 1, "p", Number(methods.participation));
  add_if(methods.average, "average");
  add_if(training.float64, "float64");
  add_if(settings.seeds != usual.seeds, "seeds", settings.seeds);
  add_if(settings.seed != usual.seed, "seed", settings.seed);
  add_if(settings.methods != usual.methods, MethodsPart(settings.methods));
  return name.size() <= kLongestName
             ? name
             : absl::StrCat(name.substr(0, kLongestName), "-", Checksum(name));
}

}  // namespace gradwire
