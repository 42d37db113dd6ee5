#include "cc/federated/schedule.h"

#include <algorithm>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "cc/base/status_macros.h"
#include "cc/federated/settings.h"
#include "cc/kernels/philox.h"

namespace gradwire {
namespace {

using Federation = proto::Federation;

enum Stream : uint8_t { kClients, kRates, kPositions, kSeeds, kSingles, kJudges };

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

}  // namespace

absl::StatusOr<Schedule> Schedule::Of(proto::Federation settings) {
  GRADWIRE_RETURN_IF_ERROR(CompleteSettings(settings));
  return Schedule(std::move(settings));
}

std::vector<int64_t> Schedule::Draw(int64_t round, int64_t attempt) const {
  // In thousandths, so that 1.1 times 10 is 11.
  const int64_t count = (wanted() * std::llround(1000 * settings_.over_selection()) + 999) / 1000;
  return FirstOfAShuffle(DeriveKey(DeriveKey(settings_.seed(), kClients), round, attempt),
                         settings_.clients(), std::min(count, settings_.clients()));
}

std::vector<int64_t> Schedule::DrawJudges(int64_t round, int64_t count) const {
  return FirstOfAShuffle(DeriveKey(DeriveKey(settings_.seed(), kJudges), round),
                         settings_.clients(), count);
}

int64_t Schedule::DrawOne(int64_t round, int64_t serial) const {
  return Below(DeriveKey(DeriveKey(settings_.seed(), kSingles), round, serial),
               settings_.clients());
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
