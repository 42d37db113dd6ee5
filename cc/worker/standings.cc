#include "cc/worker/standings.h"

#include <utility>
#include <vector>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {

absl::StatusOr<Standings> ShareStanding(Session& session, proto::Gather gather,
                                        const proto::Standing& own) {
  gather.set_payload(own.SerializeAsString());
  GRADWIRE_ASSIGN_OR_RETURN(const std::vector<proto::Contribution> all,
                            session.Gather(std::move(gather)));
  return ParseStandings(session, all);
}

absl::StatusOr<Standings> ParseStandings(Session& session,
                                         absl::Span<const proto::Contribution> all) {
  Standings standings;
  for (const proto::Contribution& each : all) {
    if (!standings[each.rank()].ParseFromString(each.payload()))
      return session.Fail(Invalid("worker ", each.rank(), " sent a bad report"));
  }
  return standings;
}

}  // namespace gradwire
