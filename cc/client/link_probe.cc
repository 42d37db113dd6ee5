#include "cc/client/link_probe.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <utility>

#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/plan/plan.h"

namespace gradwire {
namespace {

constexpr size_t kFirstBytes = 64 << 10;
constexpr size_t kGrowth = 4;
constexpr double kTellingSeconds = 0.1;

// Returns the seconds of the quickest try, since whatever disturbs one only makes it longer.
absl::StatusOr<double> TimeExchange(Client& client, size_t bytes, int tries) {
  const size_t share = bytes / client.plan().shards;
  ShardRequests requests(share / kChunkBytes + 1);
  for (proto::ShardRequest& each : requests)
    each.mutable_probe()->mutable_filler()->resize(share / requests.size());
  requests.back().mutable_probe()->set_wanted(share);
  double quickest = std::numeric_limits<double>::infinity();
  for (int i = 0; i < tries; ++i) {
    Client::Requests all(client.plan().shards, requests);
    const absl::Time start = client.env().Now();
    GRADWIRE_RETURN_IF_ERROR(client.Call(std::move(all)).status());
    quickest = std::min(quickest, absl::ToDoubleSeconds(client.env().Now() - start));
  }
  return quickest;
}

}  // namespace

absl::StatusOr<proto::Measures> ProbeLink(Client& client, double bytes) {
  // The first try also connects.
  GRADWIRE_ASSIGN_OR_RETURN(const double round_trip, TimeExchange(client, 0, /*tries=*/4));
  const auto most = static_cast<size_t>(std::clamp<double>(bytes, 1, kMostProbeBytes));
  size_t size = std::min(kFirstBytes, most);
  for (; size < most; size = std::min(size * kGrowth, most)) {
    GRADWIRE_ASSIGN_OR_RETURN(const double seconds, TimeExchange(client, size, /*tries=*/1));
    if (seconds - round_trip >= std::max(kTellingSeconds, 3 * round_trip)) break;
  }
  GRADWIRE_ASSIGN_OR_RETURN(const double seconds, TimeExchange(client, size, size < most ? 1 : 3));
  proto::Measures measures;
  measures.set_round_trip_seconds(round_trip);
  measures.set_seconds_a_byte(std::max(seconds - round_trip, 0.0) / static_cast<double>(size));
  return measures;
}

}  // namespace gradwire
