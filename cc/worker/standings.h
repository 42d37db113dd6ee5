#ifndef GRADWIRE_CC_WORKER_STANDINGS_H_
#define GRADWIRE_CC_WORKER_STANDINGS_H_

#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/client.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Where each worker of a gathering stands, by its rank.
using Standings = std::map<uint32_t, proto::Standing>;

// Whether both have written to this tensor, and left the same values in it.
inline bool WroteAlike(const proto::Writes& a, const proto::Writes& b, uint32_t number) {
  return a.checksums().contains(number) && b.checksums().contains(number) &&
         a.checksums().at(number) == b.checksums().at(number);
}

// Waits for the other workers, and returns every one's standing, this one's included.
absl::StatusOr<Standings> ShareStanding(Client& client, proto::Gather gather,
                                        const proto::Standing& own);

// The same for a gathering that has been held. A standing that cannot be read ends the session.
absl::StatusOr<Standings> ParseStandings(Client& client, absl::Span<const proto::Contribution> all);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_STANDINGS_H_
