#include "cc/experiment/report.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "cc/base/atomic_file.h"
#include "cc/base/byte_count.h"
#include "cc/base/status_macros.h"
#include "cc/experiment/plot.h"
#include "cc/experiment/user_text.h"

namespace gradwire {
namespace {

// How far a plot's log10 excess loss goes above its start.
constexpr double kHeadroom = 1;

std::string Counted(int64_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// The samples of several seeds at one round.
struct MeanSample {
  int64_t round = 0;
  // The mean, least and greatest of log10 excess loss.
  double log_excess = 0;
  double lowest = 0;
  double highest = 0;
  double bytes_up = 0;
  double bytes_down = 0;
};

// Returns the means over seeds, at the rounds that every seed reached.
std::vector<MeanSample> MeanCurve(const Outcome& outcome) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto seeds = static_cast<double>(outcome.curves.size());
  std::vector<MeanSample> means;
  for (size_t index = 0; seeds > 0; ++index) {
    MeanSample mean{0, 0, kInfinity, -kInfinity};
    for (const Curve& curve : outcome.curves) {
      if (index == curve.samples.size()) return means;
      const Sample& sample = curve.samples[index];
      const double log_excess = std::log10(sample.excess_loss);
      mean.round = sample.round;
      mean.log_excess += log_excess / seeds;
      mean.lowest = std::min(mean.lowest, log_excess);
      mean.highest = std::max(mean.highest, log_excess);
      mean.bytes_up += static_cast<double>(sample.bytes_up) / seeds;
      mean.bytes_down += static_cast<double>(sample.bytes_down) / seeds;
    }
    means.push_back(mean);
  }
  return means;
}

// Says how many of the runs diverged, if any did.
std::optional<std::string> Divergence(const Outcome& outcome) {
  std::vector<int64_t> rounds;
  for (const Curve& curve : outcome.curves) {
    if (curve.diverged_by) rounds.push_back(*curve.diverged_by);
  }
  if (rounds.empty()) return std::nullopt;
  return absl::StrCat("diverged by round ", *absl::c_max_element(rounds), ", with ", rounds.size(),
                      " of ", Counted(static_cast<int64_t>(outcome.curves.size()), "seed"));
}

Plot MakePlot(const Settings& settings, absl::Span<const Outcome> outcomes, bool against_bytes) {
  Plot plot{DescribeData(settings), DescribeTraining(settings),
            against_bytes ? "bytes sent, both ways and over all workers" : "rounds",
            "log10 excess loss", against_bytes ? Plot::Scale::kLogBytes : Plot::Scale::kLinear};
  for (const Outcome& outcome : outcomes) {
    Plot::Line& line = plot.lines.emplace_back();
    line.name = absl::StrCat(outcome.name, Divergence(outcome) ? " (diverged)" : "");
    for (const MeanSample& mean : MeanCurve(outcome)) {
      if (mean.round == 0) plot.ceiling = mean.log_excess + kHeadroom;
      const double bytes = mean.bytes_up + mean.bytes_down;
      if (against_bytes && bytes == 0) continue;
      line.points.push_back({against_bytes ? std::log10(bytes) : static_cast<double>(mean.round),
                             mean.log_excess, mean.lowest, mean.highest});
    }
  }
  return plot;
}

}  // namespace

std::string DescribeData(const Settings& settings) {
  return absl::StrCat(
      settings.loss == Loss::kLogistic ? "Logistic regression on " : "Least squares on ",
      settings.data.empty() ? Counted(settings.features, "synthetic feature")
                            : Printable(std::filesystem::path(settings.data).filename().string()),
      ", ",
      Counted(settings.workers,
              absl::StrCat(kSplitNames[static_cast<size_t>(settings.split)], " worker")));
}

std::string DescribeTraining(const Settings& settings) {
  constexpr std::array<absl::string_view, 3> kRules = {"", " over sqrt(k)", " over k"};
  const Training& training = settings.training;
  const MethodDefaults& methods = settings.method_defaults;
  std::string text = absl::StrCat(
      training.full_gradient ? "Full gradients" : absl::StrCat("Batch ", training.batch), ", rate ",
      training.rate, training.rate_over_smoothness ? "/L" : "",
      kRules[static_cast<size_t>(training.step_rule)]);
  if (training.momentum != 0) absl::StrAppend(&text, ", momentum ", training.momentum);
  if (settings.weight_decay != 0) absl::StrAppend(&text, ", weight decay ", settings.weight_decay);
  if (methods.participation != 1) absl::StrAppend(&text, ", participation ", methods.participation);
  return absl::StrCat(text, methods.average ? ", averaged" : "",
                      training.float64 ? ", float64, " : ", float32, ",
                      Counted(training.rounds, "round"), ", ", Counted(settings.seeds, "seed"));
}

std::string FormatTable(absl::Span<const Outcome> outcomes) {
  int width = 6;
  for (const Outcome& outcome : outcomes)
    width = std::max(width, static_cast<int>(outcome.name.size()));
  constexpr absl::string_view kRow = "%-*s  %17s  %16s  %9s  %10s  %9s\n";
  std::string table = absl::StrFormat(kRow, width, "method", "log10 excess loss", "over seeds",
                                      "bytes up", "bytes down", "in all");
  for (const Outcome& outcome : outcomes) {
    const std::string name = Printable(outcome.name);
    if (const std::optional<std::string> divergence = Divergence(outcome)) {
      absl::StrAppendFormat(&table, "%-*s  %s\n", width, name, *divergence);
      continue;
    }
    const MeanSample last = MeanCurve(outcome).back();
    absl::StrAppendFormat(&table, kRow, width, name, absl::StrFormat("%.2f", last.log_excess),
                          absl::StrFormat("%.2f to %.2f", last.lowest, last.highest),
                          FormatBytes(last.bytes_up), FormatBytes(last.bytes_down),
                          FormatBytes(last.bytes_up + last.bytes_down));
  }
  return table;
}

std::string FormatCsv(absl::Span<const Outcome> outcomes) {
  std::string csv = "method,seed,round,excess_loss,bytes_up,bytes_down,diverged\n";
  for (const Outcome& outcome : outcomes) {
    const std::string name = CsvField(outcome.name);
    for (const Curve& curve : outcome.curves) {
      for (const Sample& sample : curve.samples) {
        absl::StrAppendFormat(&csv, "%s,%d,%d,%.9g,%d,%d,%d\n", name, curve.seed, sample.round,
                              sample.excess_loss, sample.bytes_up, sample.bytes_down,
                              curve.diverged_by ? 1 : 0);
      }
    }
  }
  return csv;
}

absl::Status WriteReport(FileSystem& files, const std::string& folder, const Settings& settings,
                         absl::Span<const Outcome> outcomes) {
  const auto write = [&](absl::string_view name, const std::string& text) {
    return WriteAtomically(files, absl::StrCat(folder, "/", name),
                           [&](ByteSink& sink) { return sink.Append(text); });
  };
  GRADWIRE_RETURN_IF_ERROR(write("curves.csv", FormatCsv(outcomes)));
  GRADWIRE_RETURN_IF_ERROR(
      write("rounds.svg", MakePlot(settings, outcomes, /*against_bytes=*/false).Svg()));
  return write("bytes.svg", MakePlot(settings, outcomes, /*against_bytes=*/true).Svg());
}

}  // namespace gradwire
