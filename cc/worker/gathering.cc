#include "cc/worker/gathering.h"

#include <cstddef>
#include <optional>
#include <utility>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/client.h"
#include "cc/server/minutes.h"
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

std::vector<proto::Contribution> Replay(Minutes& minutes, uint32_t rank, const std::string& purpose,
                                        const std::string& payload) {
  if (std::optional<Minutes::Gathered> known = minutes.Replay(purpose)) return *std::move(known);
  std::vector<proto::Contribution> alone(1);
  alone[0].set_rank(rank);
  alone[0].set_payload(payload);
  return alone;
}

absl::StatusOr<Payloads> GatherOnce(const Cluster& cluster, const std::string& purpose,
                                    std::string payload) {
  GRADWIRE_RETURN_IF_ERROR(CheckPayload(cluster, payload));
  if (cluster.IsAlone()) return Payloads{{0, std::move(payload)}};
  RunOptions options;
  options.cluster = cluster;
  Minutes* const minutes = cluster.copies > 1 ? cluster.minutes.get() : nullptr;
  if (minutes != nullptr && !minutes->has_begun()) {
    // The job that this worker is about to join may be running already.
    if (!minutes->is_copy()) {
      GRADWIRE_ASSIGN_OR_RETURN(const auto plan, PlanJob(Local(Optimizer()), options, {}));
      GRADWIRE_RETURN_IF_ERROR(Client::Recall(cluster, *plan));
    }
    if (minutes->is_copy()) return ByRank(Replay(*minutes, cluster.rank, purpose, payload));
  }
  options.cluster.copies = 1;
  GRADWIRE_ASSIGN_OR_RETURN(const auto plan, PlanJob(Local(Optimizer()), options, {}));
  GRADWIRE_ASSIGN_OR_RETURN(const auto client,
                            Client::Join(options.cluster, *plan, /*recovering=*/false));
  GRADWIRE_ASSIGN_OR_RETURN(const auto all, client->Gather(purpose, std::move(payload)));
  GRADWIRE_RETURN_IF_ERROR(client->Leave());
  if (minutes != nullptr) minutes->Record(purpose, all);
  return ByRank(all);
}

}  // namespace gradwire
