#ifndef GRADWIRE_CC_SERVER_COORDINATOR_H_
#define GRADWIRE_CC_SERVER_COORDINATOR_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/server/job.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Assembles workers into jobs, one job at a time, and holds their calls until the
// Job has answers. It has no thread of its own. Safe for concurrent use.
class Coordinator {
 public:
  // Serves one message of cluster.proto, and trusts nothing in it. Waits at most a second.
  absl::StatusOr<proto::CoordinatorReply> Handle(const proto::CoordinatorRequest& request);

  proto::JobStatus Describe();

  // Waits until every worker has heard that its job is over, or was refused.
  void AwaitAllTold(absl::Time deadline);

  // Waits until there is no job, or no worker is in the middle of a checkpoint.
  void AwaitCheckpointWritten(absl::Time deadline);

 private:
  struct Applicant {
    proto::CoordinatorRequest request;
    absl::Time since;
    absl::Time last_contact;
    absl::Status refusal;
  };

  absl::Status Apply(const proto::CoordinatorRequest& request, absl::Time now);
  void Advance(absl::Time now);
  void FillVacancies(absl::Time now);
  void Assemble(absl::Time now);
  absl::StatusOr<const proto::CoordinatorReply*> Answer(
      const proto::CoordinatorRequest& request) const;

  absl::Mutex mutex_;
  std::optional<Job> job_;
  // By token.
  std::map<uint64_t, Applicant> applicants_;
  // How the last few jobs ended, the newest last.
  std::deque<std::pair<uint64_t, absl::Status>> ends_;
  // The members of the last job that have not heard of its end.
  std::set<uint32_t> untold_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_COORDINATOR_H_
