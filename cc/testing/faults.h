#ifndef GRADWIRE_CC_TESTING_FAULTS_H_
#define GRADWIRE_CC_TESTING_FAULTS_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/client/cluster.h"
#include "cc/client/link.h"
#include "proto/cluster.pb.h"

namespace gradwire::testing {

using ShardReplies = absl::StatusOr<gradwire::ShardReplies>;

// A Link whose calls wait for their results.
class Line {
 public:
  explicit Line(Link& link) : link_(link) {}

  absl::StatusOr<proto::CoordinatorReply> Ask(const proto::CoordinatorRequest& request);
  ShardReplies Call(absl::Span<const proto::ShardRequest> requests);

 private:
  Link& link_;
};

// Stands between a worker and each of its links. Each call has a thread of its own.
struct Interceptor {
  std::function<absl::StatusOr<proto::CoordinatorReply>(Line&, const proto::CoordinatorRequest&)>
      ask = [](Line& link, const proto::CoordinatorRequest& request) { return link.Ask(request); };
  std::function<ShardReplies(Line&, absl::Span<const proto::ShardRequest>)> call =
      [](Line& link, absl::Span<const proto::ShardRequest> requests) {
        return link.Call(requests);
      };
};

void Intercept(Cluster& cluster, Interceptor interceptor);

// Of the worker's calls, about one in twenty each is dropped, is cut short, loses its
// reply, is delayed, and comes after a repeat of some earlier one.
void MakeLossy(Cluster& cluster, uint64_t seed);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAULTS_H_
