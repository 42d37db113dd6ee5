#ifndef GRADWIRE_CC_WORKER_GATHERING_H_
#define GRADWIRE_CC_WORKER_GATHERING_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/client/cluster.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// What each worker has brought to a gathering, by rank.
using Payloads = std::map<int, std::string>;

// Returns InvalidArgument for a payload that is above a worker's share of one message.
absl::Status CheckPayload(const Cluster& cluster, absl::string_view payload);
Payloads ByRank(absl::Span<const proto::Contribution> all);

// Answers a gathering that the other workers are past: as it was answered for them or, if that is
// not known, with this worker's own payload.
std::vector<proto::Contribution> Replay(Minutes& minutes, uint32_t rank, const std::string& purpose,
                                        const std::string& payload);

// Does Run::Gather among workers that have no run, in a job of its own.
absl::StatusOr<Payloads> GatherOnce(const Cluster& cluster, const std::string& purpose,
                                    std::string payload);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_GATHERING_H_
