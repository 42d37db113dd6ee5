#ifndef GRADWIRE_CC_FEDERATED_FRONT_DESK_H_
#define GRADWIRE_CC_FEDERATED_FRONT_DESK_H_

#include <cstdint>
#include <functional>
#include <set>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/base/running_clock.h"
#include "cc/federated/round.h"
#include "cc/federated/round_context.h"
#include "cc/federated/waiting_room.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// Where a federated server's requests meet the thread that drives its rounds. It brings each
// request to the round that takes it, and holds those that must wait. Safe for concurrent use.
class FrontDesk {
 public:
  using Meanwhile = absl::FunctionRef<absl::Status()>;
  using Play = absl::FunctionRef<absl::Status(int64_t client)>;

  // The references must outlive this. `training` is asked even between its rounds.
  FrontDesk(const RoundContext& context, Round& training, Env& env)
      : context_(context), training_(training), env_(env) {}

  // As FederatedServer::Handle. With no `is_gone`, the request is never held.
  void Handle(const proto::ClientRequest& request, bool use_threads,
              const Done<proto::ClientReply>& done, std::function<bool()> is_gone);

  // Waits until so many clients have polled since the last round. Returns false at the deadline.
  absl::StatusOr<bool> AwaitAudience(int64_t clients, Meanwhile meanwhile);

  // Each begins `round`, gives it requests until it is over, and calls `finish` under the lock.
  // After any error the round has been abandoned. They fill in the start's nonce and times.
  absl::Status Run(Round& round, Round::Start start, Meanwhile meanwhile, Meanwhile finish);
  absl::Status Simulate(Round& round, Round::Start start, Play play, Meanwhile finish);

  // From then on clients are told to wait for another server or, if `dismissed`, that training has
  // ended.
  void Close(bool dismissed);

  // Runs `work` while no request is served, so that it may use the model and the rounds.
  template <class Work>
  auto Locked(Work work) {
    const absl::MutexLock lock(&mutex_);
    return work();
  }

 private:
  absl::Status Drive(Round& round, Round::Start start, std::vector<int64_t>* called,
                     Meanwhile await, Meanwhile finish);
  // Returns `done()`, or false after a round's length.
  absl::StatusOr<bool> Await(absl::FunctionRef<bool()> done, Meanwhile meanwhile);
  absl::StatusOr<proto::ClientReply> Serve(const proto::ClientRequest& request, bool use_threads)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Runs `change` under the lock, and then answers the calls that no longer have to wait.
  void Change(absl::FunctionRef<void()> change);
  void Release(int64_t client, uint64_t number) ABSL_NO_THREAD_SAFETY_ANALYSIS;
  absl::Duration length() const {
    return absl::Milliseconds(context_.settings().deadline_millis());
  }

  const RoundContext context_;
  Round& training_;
  Env& env_;

  absl::Mutex mutex_;
  RunningClock clock_ ABSL_GUARDED_BY(mutex_){env_};
  Round* open_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // Whether a round has begun or ended since the waiting calls were last served.
  bool has_turned_ ABSL_GUARDED_BY(mutex_) = false;
  WaitingRoom room_ ABSL_GUARDED_BY(mutex_);
  // In a simulation: the clients that are to play next.
  std::vector<int64_t>* called_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // Those that have polled since the last round, up to the largest audience.
  std::set<int64_t> heard_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  bool dismissed_ ABSL_GUARDED_BY(mutex_) = false;

  Lifeline lifeline_{env_};
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_FRONT_DESK_H_
