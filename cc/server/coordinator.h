#ifndef GRADWIRE_CC_SERVER_COORDINATOR_H_
#define GRADWIRE_CC_SERVER_COORDINATOR_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/capped_clock.h"
#include "cc/server/job.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Assembles workers of one name into jobs, one job at a time, and holds their calls until the Job
// has answers. It has no thread of its own: time passes as it is called, which workers do at least
// once a second, and a longer gap counts as a pause of this process. Safe for concurrent use.
class Coordinator {
 public:
  explicit Coordinator(std::function<absl::Time()> wall = absl::Now)
      : wall_(std::move(wall)), clock_(wall_()) {}

  // Serves one message of cluster.proto, and trusts nothing in it. Waits at most a second.
  absl::StatusOr<proto::CoordinatorReply> Handle(const proto::CoordinatorRequest& request);

  proto::JobStatus Describe();

  // Has the job save as of its last step. A server that does not coordinate it tells the next
  // worker that looks in.
  void AskForCheckpoint();

  // Waits until every worker has heard that its job is over, or was refused.
  void AwaitAllTold(absl::Time deadline);

  // Waits until there is no job, or no worker is in the middle of a checkpoint.
  void AwaitCheckpointWritten(absl::Time deadline);

 private:
  // A worker that has asked to join, and has no seat yet.
  struct Applicant {
    // To see whether it still lives, its call is let go with no answer. It then calls again.
    enum class RollCall : uint8_t { kNotCalled, kCalled, kAnswered };

    const std::string& job_name() const { return request.join().job_name(); }
    // Calls it, if that has not been done, and returns whether it has answered.
    bool Answers();

    proto::CoordinatorRequest request;
    absl::Time since;
    absl::Time last_contact;
    absl::Status refusal;
    RollCall roll_call = RollCall::kNotCalled;
    // A job that it has been found to differ from.
    uint64_t unlike_job = 0;
  };

  // The applicants of one name.
  using ByRank = std::multimap<uint32_t, Applicant*>;

  absl::Time Now();
  absl::Status Apply(const proto::CoordinatorRequest& request, absl::Time now);
  void Advance(absl::Time now);
  void RefuseAll(const std::string& job_name, const absl::Status& why);
  void RefuseDoubles(Job& job);
  void FillVacancies(Job& job, absl::Time now);
  void Assemble(const ByRank& by_rank, absl::Time now);
  absl::Status Absence(const ByRank& by_rank, absl::Duration waited) const;
  bool IsCalled(const proto::CoordinatorRequest& request) const;
  absl::StatusOr<const proto::CoordinatorReply*> Answer(
      const proto::CoordinatorRequest& request) const;

  const std::function<absl::Time()> wall_;
  absl::Mutex mutex_;
  CappedClock clock_;
  std::optional<Job> job_;
  // By token.
  std::map<uint64_t, Applicant> applicants_;
  // How the last few jobs ended, the newest last.
  std::deque<std::pair<uint64_t, absl::Status>> ends_;
  // The members of the last job that have not heard of its end.
  std::set<uint32_t> untold_;
  bool wants_checkpoint_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_COORDINATOR_H_
