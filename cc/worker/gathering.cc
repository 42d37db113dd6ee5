#include "cc/worker/gathering.h"

#include <cstddef>
#include <utility>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/client.h"
#include "cc/worker/job_spec.h"
#include "cc/worker/run_options.h"

namespace gradwire {

absl::Status CheckPayload(const Cluster& cluster, absl::string_view payload) {
  // A gathering is for small values, and every worker gets them all in one message.
  constexpr size_t kMostGatheredBytes = 8 << 20;
  const size_t most = kMostGatheredBytes / cluster.workers;
  if (payload.size() <= most) return absl::OkStatus();
  return Invalid("each of ", cluster.workers, " workers may share ", most,
                 " bytes, but this one has ", payload.size());
}

Payloads ByRank(absl::Span<const proto::Contribution> all) {
  Payloads payloads;
  for (const proto::Contribution& each : all)
    payloads[static_cast<int>(each.rank())] = each.payload();
  return payloads;
}

absl::StatusOr<Payloads> GatherOnce(const Cluster& cluster, std::string purpose,
                                    std::string payload) {
  GRADWIRE_RETURN_IF_ERROR(CheckPayload(cluster, payload));
  if (cluster.IsAlone()) return Payloads{{0, std::move(payload)}};
  RunOptions options;
  options.cluster = cluster;
  GRADWIRE_ASSIGN_OR_RETURN(const auto plan, PlanJob(Local(Optimizer()), options, {}));
  GRADWIRE_ASSIGN_OR_RETURN(const auto client, Client::Join(cluster, plan, /*recovering=*/false));
  GRADWIRE_ASSIGN_OR_RETURN(const auto all, client->Gather(std::move(purpose), std::move(payload)));
  GRADWIRE_RETURN_IF_ERROR(client->Leave());
  return ByRank(all);
}

}  // namespace gradwire
