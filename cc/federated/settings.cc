#include "cc/federated/settings.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/model_layout.h"

namespace gradwire {
namespace {

using Federation = proto::Federation;

constexpr int64_t kMostClients = int64_t{1} << 40;
constexpr int64_t kMostNeighbours = 2000;
// The weights of a secure sum must leave some of its 32 bits to the values.
constexpr int64_t kMostWeight = int64_t{1} << 24;

bool IsPositive(double value) { return value > 0 && std::isfinite(value); }

void FillDefaults(Federation::SecureAggregation& secure) {
  Federation::SecureAggregation all;
  all.set_fewest_clients(3);
  all.set_neighbours(2 * std::clamp<int64_t>(secure.fewest_clients(), 16, kMostNeighbours / 2));
  all.set_max_change(8);
  all.set_max_samples(1000);
  all.MergeFrom(secure);
  secure = std::move(all);
}

void FillDefaults(Federation& settings) {
  Federation all;
  all.set_over_selection(1);
  all.set_quorum(1);
  all.set_deadline_millis(600'000);
  all.set_stall_millis(20'000);
  all.set_stride(1);
  all.set_server_rate(settings.optimizer() >= Federation::FEDADAM ? 0.01 : 1);
  all.set_learning_rate(0.01);
  all.set_learning_rate_decay(0.1);
  all.set_per_round(settings.clients());
  all.set_compression("exact");
  all.set_max_growth(30);
  all.MergeFrom(settings);
  if (all.rates().empty()) all.add_rates()->set_rate(1);
  for (Federation::Rate& each : *all.mutable_rates())
    each.set_share(each.has_share() ? each.share() : 1);
  if (all.has_secure_aggregation()) FillDefaults(*all.mutable_secure_aggregation());
  if (all.has_privacy() && all.privacy().clipping_case() == Federation::Privacy::CLIPPING_NOT_SET)
    all.mutable_privacy()->set_first_clip_norm(0.1);
  settings = std::move(all);
}

absl::Status CheckSample(Federation& settings) {
  if (settings.clients() < 1 || settings.clients() > kMostClients)
    return Invalid("the number of clients must be from 1 to 2^40");
  if (settings.has_fraction()) {
    if (!CheckRate(settings.fraction()).ok())
      return Invalid("the fraction of clients must be above 0 and at most 1");
    settings.set_per_round(KeptWidth(settings.clients(), 1, settings.fraction()));
  }
  if (const int64_t most = std::min(settings.clients(), kMostInARound);
      settings.per_round() < 1 || settings.per_round() > most) {
    return Invalid("a round takes from 1 to ", most, " clients, but ", settings.per_round(),
                   " were asked for");
  }
  if (const double factor = settings.over_selection();
      std::isnan(factor) || factor < 1 || factor > 10)
    return Invalid("the over-selection must be from 1 to 10");
  if (settings.quorum() < 1 || settings.quorum() > settings.per_round())
    return Invalid("the quorum must be from 1 to a round's ", settings.per_round(), " clients");
  return absl::OkStatus();
}

absl::Status CheckRanges(const Federation& settings) {
  if (!Federation::Scheme_IsValid(settings.scheme()) ||
      !Federation::Optimizer_IsValid(settings.optimizer()))
    return Invalid("the scheme or the optimizer is unknown");
  if (settings.deadline_millis() < 1 || settings.stall_millis() < 1)
    return Invalid("the deadline and the stall limit must be at least 1 ms");
  if (std::isnan(settings.max_growth()) || settings.max_growth() < 1)
    return Invalid("the largest growth must be at least 1");
  if (settings.stride() < 1) return Invalid("the stride must be at least 1");
  for (const Federation::Rate& each : settings.rates()) {
    GRADWIRE_RETURN_IF_ERROR(CheckRate(each.rate()));
    if (!IsPositive(each.share())) return Invalid("a rate's share must be above 0");
  }
  if (settings.has_max_change_norm() && !IsPositive(settings.max_change_norm()))
    return Invalid("the bound on a change's norm must be above 0");
  if (!IsPositive(settings.server_rate()) || !IsPositive(settings.learning_rate()) ||
      !IsPositive(settings.learning_rate_decay())) {
    return Invalid("the server's rate, the learning rate and its decay must be above 0");
  }
  if (settings.proximal() != 0 && !IsPositive(settings.proximal()))
    return Invalid("FedProx's mu must be 0 or more");
  return absl::OkStatus();
}

// Names the first clash that there is.
absl::Status Refuse(absl::string_view feature,
                    std::initializer_list<std::pair<bool, const char*>> clashes) {
  for (const auto& [is_set, what] : clashes) {
    if (is_set) return Invalid(feature, " cannot go with ", what);
  }
  return absl::OkStatus();
}

absl::Status CheckBuffering(const Federation& settings) {
  if (settings.concurrency() == 0) return absl::OkStatus();
  if (const int64_t most = std::min(settings.clients(), kMostInARound);
      settings.concurrency() < settings.per_round() || settings.concurrency() > most)
    return Invalid("the concurrency must be from a round's ", settings.per_round(), " clients to ",
                   most);
  return Refuse(
      "buffered rounds",
      {{settings.over_selection() != 1, "over-selection, since the concurrency does that job"},
       {settings.has_secure_aggregation(), "secure aggregation, whose clients must keep in step"},
       {settings.has_privacy(),
        "differential privacy, since a client's speed would then decide its chance"}});
}

absl::Status CheckSecureAggregation(const Federation& settings) {
  if (!settings.has_secure_aggregation()) return absl::OkStatus();
  const Federation::SecureAggregation& secure = settings.secure_aggregation();
  if (const int64_t most = std::min(settings.per_round(), kMostNeighbours);
      secure.fewest_clients() < 2 || secure.fewest_clients() > most) {
    return Invalid("the fewest clients in a secure sum must be at least 2, and at most a round's ",
                   most);
  }
  if (secure.neighbours() % 2 != 0 || secure.neighbours() < secure.fewest_clients() ||
      secure.neighbours() > kMostNeighbours) {
    return Invalid("a client's neighbours must be an even number from ", secure.fewest_clients(),
                   " to ", kMostNeighbours);
  }
  if (!IsPositive(secure.max_change()) || secure.max_change() > 1e18)
    return Invalid("the largest change in a secure sum must be above 0 and at most 10^18");
  if (const int64_t most = kMostWeight / settings.per_round();
      secure.max_samples() < 1 || (settings.weight_by_samples() && secure.max_samples() > most))
    return Invalid("the most samples that a client counts for in a secure sum must be from 1 to ",
                   most);
  return Refuse(
      "secure aggregation",
      {{settings.scheme() == Federation::RANDOM,
        "the random scheme, under which a weight may be in the hands of one client alone"}});
}

absl::Status CheckPrivacy(const Federation& settings) {
  if (!settings.has_privacy()) return absl::OkStatus();
  const Federation::Privacy& privacy = settings.privacy();
  if (!IsPositive(privacy.epsilon()) || privacy.rounds() < 1)
    return Invalid("differential privacy needs an epsilon above 0, and at least 1 round");
  if (!IsPositive(privacy.delta()) ||
      privacy.delta() * static_cast<double>(settings.clients()) >= 1) {
    return Invalid("delta must be above 0 and below 1 / ", settings.clients(),
                   ", or it would allow some client's data to be published whole");
  }
  if (const double norm = privacy.has_clip_norm() ? privacy.clip_norm() : privacy.first_clip_norm();
      !IsPositive(norm) || norm > kLargestClipNorm || norm < kSmallestClipNorm)
    return Invalid("the norm that changes are clipped to must be from ", kSmallestClipNorm, " to ",
                   kLargestClipNorm);
  return Refuse("differential privacy",
                {{settings.weight_by_samples(),
                  "weights by samples, with which one client could outweigh the noise"},
                 {settings.over_selection() != 1,
                  "over-selection, under which one client takes another's place"},
                 {settings.quorum() != 1,
                  "a quorum, with which one client could decide whether a round counts"},
                 {settings.has_max_change_norm(),
                  "a second bound on a change's norm. Give it as the privacy's own"}});
}

}  // namespace

absl::Status CheckEvaluation(const proto::Federation& settings, int64_t clients) {
  if (const int64_t most = std::min(settings.clients(), kMostInARound);
      clients < 1 || clients > most)
    return Invalid("an evaluation takes from 1 to ", most, " clients, but ", clients,
                   " were asked for");
  return Refuse("evaluation on the clients",
                {{settings.has_secure_aggregation(),
                  "secure aggregation, since the server would see each client's figures"},
                 {settings.has_privacy(),
                  "differential privacy, since the figures would be outside the budget"}});
}

absl::Status CompleteSettings(proto::Federation& settings) {
  FillDefaults(settings);
  GRADWIRE_RETURN_IF_ERROR(CheckSample(settings));
  for (const auto check : {CheckRanges, CheckBuffering, CheckSecureAggregation, CheckPrivacy})
    GRADWIRE_RETURN_IF_ERROR(check(settings));
  return absl::OkStatus();
}

}  // namespace gradwire
