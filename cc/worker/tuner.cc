#include "cc/worker/tuner.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cc/algorithm/choice.h"
#include "cc/base/env.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/manifest.h"
#include "cc/client/link_probe.h"
#include "cc/plan/plan.h"
#include "cc/plan/tuning.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {
namespace {

constexpr int64_t kStepsAlone = 8;
// The first batches are slow, while libraries start and memory is taken.
constexpr size_t kStepsToWarmUp = 2;

double BytesOfPush(const Plan& plan) {
  double bytes = 0;
  for (const Plan::Tensor& each : plan.tensors) {
    if (each.role == proto::JobSpec::Tensor::TRAINED)
      bytes += static_cast<double>(each.size * c10::elementSize(each.type));
  }
  return bytes;
}

// Returns what the newest checkpoint had chosen, if it is of as many workers. Whatever is wrong
// with a folder that is within reach is for RestoreJob to say.
absl::StatusOr<std::string> SavedChoice(const CheckpointOptions& options, uint32_t workers) {
  const auto paths = ListCheckpoints(*options.files, options.folder);
  if (IsOutOfReach(paths.status())) return paths.status();
  for (const std::string& path : paths.value_or(std::vector<std::string>())) {
    const absl::StatusOr<proto::Manifest> manifest = ReadManifest(*options.files, path);
    if (IsOutOfReach(manifest.status())) return manifest.status();
    if (manifest.ok()) {
      const proto::ExchangeState& saved = manifest->run().exchange();
      return saved.workers() == workers ? saved.choice() : "";
    }
  }
  return "";
}

void TakeSlower(const proto::Measures& other, proto::Measures& slowest) {
  slowest.set_round_trip_seconds(
      std::max(slowest.round_trip_seconds(), other.round_trip_seconds()));
  slowest.set_seconds_a_byte(std::max(slowest.seconds_a_byte(), other.seconds_a_byte()));
  slowest.set_batch_seconds(std::max(slowest.batch_seconds(), other.batch_seconds()));
}

std::string Describe(const proto::Measures& measures, double bytes) {
  return absl::StrFormat(
      "A round trip takes %.1f ms, and sending the whole model up and down %.1f ms",
      1e3 * measures.round_trip_seconds(), 1e3 * measures.seconds_a_byte() * bytes);
}

}  // namespace

absl::StatusOr<Tuner> Tuner::Start(Training& training, Client& client, bool may_resume) {
  Tuner tuner(training, client);
  training.ballot.mutable_position()->clear_choice();
  if (!client.plan().is_open()) return tuner;
  GRADWIRE_RETURN_IF_ERROR(
      client.welcome().has_position()
          ? tuner.Adopt(client.welcome().position().choice(), "The job is under way")
          : tuner.MeetAtStart(may_resume));
  return tuner;
}

absl::Status Tuner::MeetAtStart(bool may_resume) {
  proto::Measures own;
  if (may_resume) {
    GRADWIRE_ASSIGN_OR_RETURN(*own.mutable_choice(),
                              SavedChoice(training_.checkpoint, client_.plan().spec.workers()));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const auto saved, ShareWithAll(client_, "looking for a choice", own));
  const std::string& choice = saved.begin()->second.choice();
  if (!choice.empty() && choice != kAutoSpec) return Adopt(choice, "The checkpoint has a choice");

  const double bytes = BytesOfPush(client_.plan());
  GRADWIRE_ASSIGN_OR_RETURN(own, ProbeLink(client_, bytes));
  GRADWIRE_ASSIGN_OR_RETURN(const auto all, ShareWithAll(client_, "timing its link", own));
  for (const auto& [rank, each] : all) TakeSlower(each, measures_);
  // A run that was saved in its steps alone can go on exactly only with local steps.
  if (!choice.empty() || !IsFastLink(measures_, bytes)) return absl::OkStatus();
  return Adopt("exact", Describe(measures_, bytes));
}

bool Tuner::TimeBatch() {
  if (!client_.plan().is_open()) return false;
  starts_.push_back(client_.env().Now());
  std::vector<absl::Duration> times;
  for (size_t i = kStepsToWarmUp; i < starts_.size(); ++i)
    times.push_back(starts_[i] - starts_[i - 1]);
  absl::c_sort(times);
  if (!times.empty()) measures_.set_batch_seconds(absl::ToDoubleSeconds(times[times.size() / 2]));
  return static_cast<int64_t>(starts_.size()) > kStepsAlone;
}

absl::Status Tuner::Choose(const Standings& all) {
  // A checkpoint that is stuck on its way to the disk still reads the plan.
  if (!training_.writer.Idle()) return training_.write_failure;
  proto::Measures slowest;
  int64_t furthest = 0;
  for (const auto& [rank, each] : all) {
    TakeSlower(each.measures(), slowest);
    furthest = std::max(furthest, each.attempts());
  }
  const double bytes = BytesOfPush(client_.plan());
  return Adopt(absl::StrCat(SpecForSlowLink(slowest, bytes), "; alone=", furthest),
               absl::StrFormat("%s. A batch takes %.1f ms", Describe(slowest, bytes),
                               1e3 * slowest.batch_seconds()));
}

absl::Status Tuner::Adopt(const std::string& choice, const std::string& why) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto chosen, PlanChoice(client_.plan(), choice));
  client_.Adopt(*chosen);
  training_.ballot.mutable_position()->set_choice(choice);
  const bool was_resumed = chosen->terms.alone > kStepsAlone;
  client_.env().Log(
      Env::Level::kNotice,
      absl::StrCat(why, ", so auto stands for \"", choice,
                   "\". Give that spec in its place to repeat this run",
                   was_resumed
                       ? " from the checkpoint that it chose after. In a new run, leave out alone=."
                       : "."));
  return absl::OkStatus();
}

}  // namespace gradwire
