#include "cc/worker/standings.h"

#include <utility>
#include <vector>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {

absl::StatusOr<Standings> ShareStanding(Client& client, proto::Gather gather,
                                        const proto::Standing& own) {
  gather.set_payload(own.SerializeAsString());
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<proto::Contribution> all,
                            client.Gather(std::move(gather)));
  return ParseStandings(client, all);
}

absl::StatusOr<Standings> ParseStandings(Client& client,
                                         absl::Span<const proto::Contribution> all) {
  Standings standings;
  for (const proto::Contribution& each : all) {
    if (!standings[each.rank()].ParseFromString(each.payload()))
      return client.Fail(Invalid("worker ", each.rank(), " sent a bad report"));
  }
  return standings;
}

}  // namespace gradwire
