#include "cc/federated/schedule.h"

#include <algorithm>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/model_layout.h"
#include "cc/kernels/philox.h"

namespace gradwire {
namespace {

using Federation = proto::Federation;

constexpr int64_t kMostClients = int64_t{1} << 40;
constexpr int64_t kMostInARound = 1'000'000;

enum Stream : uint8_t { kClients, kRates, kPositions, kSeeds };

int64_t Below(uint64_t bits, int64_t bound) {
  return static_cast<int64_t>(absl::Uint128High64(absl::uint128(bits) * bound));
}

// The start of a Fisher-Yates shuffle, which stores only the places that it has touched.
std::vector<int64_t> FirstOfAShuffle(uint64_t key, int64_t size, int64_t count) {
  absl::flat_hash_map<int64_t, int64_t> moved;
  moved.reserve(count);
  const auto at = [&](int64_t place) {
    const auto found = moved.find(place);
    return found == moved.end() ? place : found->second;
  };
  std::vector<int64_t> first(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t other = i + Below(DeriveKey(key, i), size - i);
    first[i] = at(other);
    const int64_t displaced = at(i);
    moved[other] = displaced;
  }
  return first;
}

bool IsPositive(double value) { return value > 0 && std::isfinite(value); }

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

}  // namespace

absl::StatusOr<Schedule> Schedule::Of(proto::Federation settings) {
  FillDefaults(settings);
  GRADWIRE_RETURN_IF_ERROR(CheckSample(settings));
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
  return Schedule(std::move(settings));
}

std::vector<int64_t> Schedule::Draw(int64_t round, int64_t attempt) const {
  // In thousandths, so that 1.1 times 10 is 11.
  const int64_t count = (wanted() * std::llround(1000 * settings_.over_selection()) + 999) / 1000;
  return FirstOfAShuffle(DeriveKey(DeriveKey(settings_.seed(), kClients), round, attempt),
                         settings_.clients(), std::min(count, settings_.clients()));
}

double Schedule::RateOf(int64_t round, int64_t client) const {
  // Fixed rates go to consecutive clients, and so have just their shares.
  double place =
      settings_.dynamic()
          ? static_cast<double>(DeriveKey(DeriveKey(settings_.seed(), kRates), round, client) >>
                                11) *
                0x1p-53
          : (static_cast<double>(client) + 0.5) / static_cast<double>(settings_.clients());
  double total = 0;
  for (const Federation::Rate& each : settings_.rates()) total += each.share();
  for (const Federation::Rate& each : settings_.rates()) {
    place -= each.share() / total;
    if (place < 0) return each.rate();
  }
  return settings_.rates().rbegin()->rate();
}

double Schedule::LearningRate(int64_t round) const {
  return settings_.learning_rate() * std::pow(settings_.learning_rate_decay(),
                                              Passed(settings_.learning_rate_milestones(), round));
}

uint64_t Schedule::SeedOf(int64_t round, int64_t client) const {
  return DeriveKey(DeriveKey(settings_.seed(), kSeeds), round, client);
}

std::vector<int64_t> Schedule::Positions(int64_t round, int64_t client, size_t group, int64_t size,
                                         int64_t kept) const {
  const uint64_t key = DeriveKey(DeriveKey(settings_.seed(), kPositions), round, group);
  if (settings_.scheme() == Federation::RANDOM)
    return FirstOfAShuffle(DeriveKey(key, client), size, kept);
  int64_t first = size - Shift(round, size);
  if (settings_.scheme() == Federation::STATIC) first = 0;
  if (settings_.scheme() == Federation::COVERING) first = Below(key, size);
  std::vector<int64_t> positions(kept);
  for (int64_t j = 0; j < kept; ++j) positions[j] = (first + j) % size;
  return positions;
}

int64_t Schedule::Shift(int64_t round, int64_t size) const {
  return static_cast<int64_t>(absl::int128(round) * settings_.stride() % size);
}

int Passed(absl::Span<const int64_t> milestones, int64_t round) {
  return static_cast<int>(
      absl::c_count_if(milestones, [&](int64_t each) { return each <= round; }));
}

}  // namespace gradwire
