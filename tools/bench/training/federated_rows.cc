#include "tools/bench/training/federated_rows.h"

#include "absl/strings/str_cat.h"

namespace gradwire::bench {
namespace {

// For docs/privacy.md. The last 200 clients never take part, and so stand for public data.
Trial Crowd(const std::string& privacy) {
  Trial trial{"clients: 2000 per_round: 200 " + privacy, {Masks::kSoft}};
  trial.clients = 2200;
  trial.images_each = 20;
  trial.rounds = 60;
  trial.first_calibrating = 2000;
  return trial;
}

}  // namespace

Trial Row::With(const Tuning& tuning) const {
  Trial tuned = trial;
  absl::StrAppend(&tuned.settings, " ", tuning.settings);
  if (!tuning.masks) tuned.local.masks = Masks::kNone;
  return tuned;
}

std::vector<Row> AllRows() {
  const std::string fixed =
      "rates {rate: 1} rates {rate: 0.5} rates {rate: 0.25} rates {rate: 0.125} "
      "rates {rate: 0.0625}";
  const std::string drawn = fixed + " dynamic: true";
  LocalTraining no_scaler;
  no_scaler.scaler = false;
  Trial smallest;
  smallest.channels /= 16;
  const LocalTraining soft = {Masks::kSoft};
  LocalTraining weighted = soft;
  weighted.weight_by_rate = true;
  const std::string adam = "learning_rate: 0.1 optimizer: FEDADAM server_rate: 0.1";
  return {
      {"largest", {}, {"learning_rate: 0.3 optimizer: FEDAVGM"}},
      {"smallest", smallest, {"learning_rate: 0.3 optimizer: FEDAVGM"}},
      // Fixed rates go to consecutive clients, so these are the ones that have the rate 1 below.
      {"large-clients", {"clients: 20"}, {adam, /*masks=*/false}},
      {"drawn-rolling", {drawn}, {"learning_rate: 0.1", /*masks=*/false}},
      {"drawn-static", {drawn + " scheme: STATIC"}, {"learning_rate: 0.3", /*masks=*/false}},
      {"drawn-random", {drawn + " scheme: RANDOM"}, {"learning_rate: 0.1", /*masks=*/false}},
      {"fixed-rolling", {fixed}, {"learning_rate: 0.3"}},
      {"fixed-static", {fixed + " scheme: STATIC"}, {"learning_rate: 0.01 optimizer: FEDAVGM"}},
      {"fixed-random", {fixed + " scheme: RANDOM"}, {"learning_rate: 0.1"}},
      {"fixed-rolling-no-scaler", {fixed, no_scaler}, {"learning_rate: 1"}},
      {"fixed-static-no-scaler",
       {fixed + " scheme: STATIC", no_scaler},
       {"learning_rate: 0.03 optimizer: FEDAVGM"}},
      {"soft-largest", {"", soft}, {"learning_rate: 1"}},
      {"soft-smallest", {"", soft, smallest.channels}, {adam}},
      {"soft-large-clients", {"clients: 20", soft}, {adam}},
      // As often as the large clients train among the mixed ones.
      {"soft-large-clients-2", {"clients: 20 per_round: 2", soft}, {"learning_rate: 1"}},
      {"soft-drawn-static", {drawn + " scheme: STATIC", soft}, {"learning_rate: 1"}},
      {"soft-fixed-rolling", {fixed + " weight_by_samples: true", weighted}, {"learning_rate: 1"}},
      {"epsilon-none", Crowd(""), {"learning_rate: 0.3 optimizer: FEDAVGM"}},
      {"epsilon-8",
       Crowd("privacy {epsilon: 8 delta: 1e-5 rounds: 60}"),
       {"learning_rate: 0.3 optimizer: FEDAVGM", /*masks=*/false}},
      {"epsilon-2", Crowd("privacy {epsilon: 2 delta: 1e-5 rounds: 60}"), {"learning_rate: 1"}},
  };
}

}  // namespace gradwire::bench
