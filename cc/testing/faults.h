#ifndef GRADWIRE_CC_TESTING_FAULTS_H_
#define GRADWIRE_CC_TESTING_FAULTS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/cluster.h"
#include "cc/client/link.h"
#include "proto/cluster.pb.h"

namespace gradwire::testing {

using ShardReplies = absl::StatusOr<std::vector<proto::ShardReply>>;

// Stands between a worker and each of its links. Several threads call it at once.
struct Interceptor {
  std::function<absl::StatusOr<proto::CoordinatorReply>(Link&, const proto::CoordinatorRequest&)>
      ask = [](Link& link, const proto::CoordinatorRequest& request) { return link.Ask(request); };
  std::function<ShardReplies(Link&, absl::Span<const proto::ShardRequest>)> call =
      [](Link& link, absl::Span<const proto::ShardRequest> requests) {
        return link.Call(requests);
      };
};

void Intercept(Cluster& cluster, Interceptor interceptor);

// Of the worker's calls, about one in twenty each is dropped, is cut short, loses its
// reply, is delayed, and comes after a repeat of some earlier one.
void MakeLossy(Cluster& cluster, uint64_t seed);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAULTS_H_
