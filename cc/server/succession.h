#ifndef GRADWIRE_CC_SERVER_SUCCESSION_H_
#define GRADWIRE_CC_SERVER_SUCCESSION_H_

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/cluster.pb.h"
#include "proto/view.pb.h"

namespace gradwire {

// The reports that a job's new coordinator has been brought, until it has one from each worker.
// Not safe for concurrent use.
class Succession {
 public:
  // Returns InvalidArgument unless the request is a report that a Job can take.
  static absl::Status Check(const proto::CoordinatorRequest& report);

  // The newest that it has been brought.
  const proto::View& view() const { return view_; }

  // One of a later reign, or of another job, takes the place of all before it.
  void Add(const proto::CoordinatorRequest& report, absl::Time now);

  // Returns FailedPrecondition once a report is overdue. A worker that is silent would have been
  // dropped by then, so all have gone, or some other process answers at that one's address.
  absl::Status CheckDeadline(absl::Time now) const;

  // Returns the report of each worker of the view, or none if any is missing.
  std::vector<const proto::CoordinatorRequest*> All() const;

 private:
  proto::View view_;
  absl::Time view_since_;
  // By the host's id.
  std::map<uint64_t, proto::CoordinatorRequest> reports_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_SUCCESSION_H_
