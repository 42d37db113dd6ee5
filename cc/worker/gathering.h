#ifndef GRADWIRE_CC_WORKER_GATHERING_H_
#define GRADWIRE_CC_WORKER_GATHERING_H_

#include <map>
#include <string>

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

// Does Run::Gather among workers that have no run, in a job of its own.
absl::StatusOr<Payloads> GatherOnce(const Cluster& cluster, std::string purpose,
                                    std::string payload);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_GATHERING_H_
