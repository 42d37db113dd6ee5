#ifndef GRADWIRE_CC_SERVER_COORDINATOR_H_
#define GRADWIRE_CC_SERVER_COORDINATOR_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/base/running_clock.h"
#include "cc/server/job.h"
#include "cc/server/succession.h"
#include "proto/cluster.pb.h"
#include "proto/status.pb.h"

namespace gradwire {

// Assembles workers of one name into jobs, one job at a time, and holds their requests until the
// Job has answers. It has no thread, and no function but the two that say so waits. Time passes as
// it is called, which workers do at least once a second, and a longer gap counts as a pause of this
// process. Safe for concurrent use.
class Coordinator {
 public:
  explicit Coordinator(Env& env) : env_(env), clock_(env.Now()) {}

  // Serves one message of cluster.proto, and trusts nothing in it. Within a second `done` gets the
  // answer, or else a reply that is `pending`.
  void Handle(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done);

  proto::JobStatus Describe();

  // For a server that has been told to stop. It has the job save as of its last step and, with two
  // copies, move its shards away. Unless it coordinates a job with one copy, it tells the workers
  // that look in.
  void AskToLeave();

  // For a worker that is out of its job: tells those that look in that it has gone.
  void Resign();

  // Lets go of the calls that it holds, and holds no more.
  void Close();

  // Waits until every worker has heard that its job is over, or was refused.
  void AwaitAllTold(absl::Duration longest);

  // Waits until there is no job, or no worker is in the middle of a checkpoint. Returns
  // whether that is so.
  bool AwaitCheckpointWritten(absl::Duration longest);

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

  struct Ending {
    uint64_t job;
    uint64_t reign;
    absl::Status status;
  };

  // The applicants of one name.
  using ByRank = std::multimap<uint32_t, Applicant*>;

  // A request that has not been answered.
  struct Call {
    proto::CoordinatorRequest request;
    Done<proto::CoordinatorReply> done;
    absl::StatusOr<proto::CoordinatorReply> reply;
  };

  // Runs `change` under the lock. It then gives the replies that there are, outside the lock.
  // Unless `change` returns true, it looks for those only among the calls whose time is up.
  void Act(absl::FunctionRef<bool()> change) ABSL_LOCKS_EXCLUDED(mutex_);
  // Fills in the reply and returns true, or else leaves it pending.
  bool Resolve(Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether the request may have brought another its answer.
  absl::StatusOr<bool> Receive(const proto::CoordinatorRequest& request)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<proto::CoordinatorReply> AnswerLookout(const proto::CoordinatorRequest& request)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns null unless it knows a newer view of the request's job.
  const proto::View* NewerView(const proto::CoordinatorRequest& request) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status Succeed(const proto::CoordinatorRequest& report, absl::Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Duration LongestSilence(const Job& job) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Time Now() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Apply(const proto::CoordinatorRequest& request, absl::Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteEnd(const proto::View& view, const absl::Status& why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Advance(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Retire(uint64_t token, const absl::Status& answer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RefuseAll(const std::string& job_name, const absl::Status& why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RefuseDoubles(Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FillVacancies(Job& job, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Assemble(const ByRank& by_rank, absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Absence(const ByRank& by_rank, absl::Duration waited) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool IsCalled(const proto::CoordinatorRequest& request) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<const proto::CoordinatorReply*> Answer(
      const proto::CoordinatorRequest& request) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  Env& env_;
  absl::Mutex mutex_;
  CappedClock clock_ ABSL_GUARDED_BY(mutex_);
  std::optional<Job> job_ ABSL_GUARDED_BY(mutex_);
  Succession succession_ ABSL_GUARDED_BY(mutex_);
  // By token.
  std::map<uint64_t, Applicant> applicants_ ABSL_GUARDED_BY(mutex_);
  // The last tokens that have had a seat or been refused, and what a repeat of each is told.
  std::deque<std::pair<uint64_t, absl::Status>> spent_tokens_ ABSL_GUARDED_BY(mutex_);
  // How the last few jobs ended, the newest last.
  std::deque<Ending> ends_ ABSL_GUARDED_BY(mutex_);
  // The members of the last job that have not heard of its end.
  std::set<uint32_t> untold_ ABSL_GUARDED_BY(mutex_);
  bool wants_checkpoint_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_leaving_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_resigned_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
  // When it last looked at every member, by `clock_`.
  absl::Time advanced_ ABSL_GUARDED_BY(mutex_);
  // By when each is let go, and the time for which a timer is set.
  std::multimap<absl::Time, Call> held_ ABSL_GUARDED_BY(mutex_);
  absl::Time alarm_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  Lifeline lifeline_{env_};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_COORDINATOR_H_
