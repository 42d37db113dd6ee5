#ifndef GRADWIRE_CC_CLIENT_CLIENT_H_
#define GRADWIRE_CC_CLIENT_CLIENT_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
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
#include "cc/client/cluster.h"
#include "cc/client/link.h"
#include "cc/client/pause_watch.h"
#include "cc/plan/plan.h"
#include "cc/plan/view.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A worker's end of the protocol, for one stay in one job: its requests, their repeats, and its
// heartbeat. It has no thread. Requests go on by callbacks and timers, and a function that needs an
// answer waits for it in Env::Await.
//
// The first failure ends the client, tells the job, and is what every later call returns. One
// thread may train while another gathers in the background or calls the shards. The functions that
// say so are for any thread.
class Client {
 public:
  // What to send each shard, or what each has replied.
  using Requests = std::vector<ShardRequests>;
  using Replies = std::vector<ShardReplies>;
  // Calls of the shards that are under way.
  struct Calls;

  // Waits until the job has started, or has room between two steps. `on_summons` is called, as a
  // Done is, whenever the workers are called together.
  static absl::StatusOr<std::unique_ptr<Client>> Join(
      const Cluster& cluster, const std::shared_ptr<const Plan>& plan, bool recovering,
      std::function<void()> on_summons = [] {});

  // Unless Leave has succeeded, the others take this for a failure. If the job is over, it frees
  // the dedicated servers.
  ~Client();

  Env& env() const { return env_; }
  uint32_t rank() const { return cluster_.rank; }
  const Plan& plan() const { return plan_; }
  // Turns a plan that is open into `chosen`, in place, so that references to it and to its tensors
  // hold. No other thread may be using the client.
  void Adopt(Plan chosen);
  // Its epoch is that of the last verdict. Only the holders are for any thread.
  const View& view() const { return view_; }
  const proto::Welcome& welcome() const { return welcome_; }
  const std::string& coordinator_address() const { return coordinator_address_; }

  // Each waits for the other workers. A vote decides nothing if it brings another epoch.
  absl::StatusOr<proto::Verdict> Vote(proto::Vote vote);
  // For another thread, while the one that trains has no meeting and reads no shard. It returns
  // nothing if a summons has broken the vote off, and Yield then makes that known.
  absl::StatusOr<std::optional<proto::Verdict>> VoteAside(proto::Vote vote);
  absl::Status Yield();
  absl::StatusOr<std::vector<proto::Contribution>> Gather(proto::Gather gather);
  absl::StatusOr<std::vector<proto::Contribution>> Gather(std::string purpose,
                                                          std::string payload = "");
  absl::Status Leave();
  // The number of the last checkpoint that this worker has gathered for, or 0.
  uint64_t last_checkpoint() const { return last_checkpoint_; }
  // Whether, as of the last meeting, the job's last checkpoint lacks some worker's unsent change.
  bool checkpoint_lacks_changes() const { return partial_ && plan_.terms.workers_optimize; }

  // Returns OK only if the job has not given this worker up, as of now.
  absl::Status Confirm();

  // Calls the workers together, and does not wait. Any thread may do so.
  void Summon();
  // Whether a summons is waiting for this worker.
  bool IsSummoned() const { return summons_heard_ > summons_served_; }
  // Lets a summons break off the next meeting, as it can any vote that begins a step.
  void AllowYield(bool allow) {
    may_yield_ = allow;
    yielded_ = false;
  }
  // Whether that is why the last one failed. The client then goes on.
  bool yielded() const { return yielded_; }

  // Calls all the shards at once.
  absl::StatusOr<Replies> Call(Requests requests) { return Finish(*Start(std::move(requests))); }
  // The same in two halves, of which the first waits for no other process. Calls that are never
  // finished cannot fail the client.
  std::shared_ptr<Calls> Start(Requests requests);
  absl::StatusOr<Replies> Finish(Calls& calls);

  // Returns once `done`, or else with the client's end. Only a `change` may alter what that reads.
  absl::Status Await(absl::FunctionRef<bool()> done);
  void Notify(absl::FunctionRef<void()> change);

  // As of the last vote or gathering, what some shard may not have applied.
  std::vector<proto::Decision>& decisions() { return decisions_; }
  // Records that every shard has now applied those.
  void MarkApplied();

  // These four are for any thread.
  // Ends the client with `why`, unless it has ended. Returns what it ended with.
  absl::Status Fail(const absl::Status& why);
  absl::Status status() const;
  // Waits, unless the client ends.
  void Pause(absl::Duration longest);
  // Whether it has ended in a way that joining again may mend.
  bool MayRejoin() const;

 private:
  struct Peer {
    std::string name;
    std::unique_ptr<Link> link;
  };
  // How far the repeats of one request have come.
  struct Tries {
    const Peer* peer;
    // How long the peer may stay out of reach.
    absl::Duration patience;
    // Whether a thread waits for it, and should look for an interrupt between tries.
    bool awaited;
    CappedClock clock;
    absl::Time deadline = absl::InfiniteFuture();
    absl::Duration pause = absl::Milliseconds(1);
    // `answers_`, as of the last failure.
    uint64_t answers = 0;
  };
  using Request = std::shared_ptr<const proto::CoordinatorRequest>;

  Client(Cluster cluster, Plan plan, std::unique_ptr<Network> network,
         std::function<void()> on_summons);

  // These wait.
  absl::Status Enter(bool recovering);
  absl::StatusOr<proto::CoordinatorReply> Meet(proto::CoordinatorRequest request);
  absl::StatusOr<proto::CoordinatorReply> Ask(proto::CoordinatorRequest request,
                                              absl::Duration patience);
  absl::Status CauseOfShardFailure(const absl::Status& failure);
  void CloseShards();

  // These do not. `done` may never be called once the client has ended.
  template <class T>
  void Persist(Tries tries, const std::function<void(Done<T>)>& attempt, const Done<T>& done);
  // Returns OK if the request is to be tried again.
  absl::Status Judge(Tries& tries, const absl::Status& failure);
  // Asks until there is an answer. Any failure ends the client.
  void Insist(const Request& request, absl::Duration patience,
              const std::function<void(proto::CoordinatorReply)>& done);
  void Beat();
  void Watch(const Peer& server);
  void StartFailing(const absl::Status& why);
  absl::Status End(const absl::Status& why);
  void Stall();
  // Returns `function` as a callback that is tied to this, and ends the client if it throws.
  template <class Function>
  auto Callback(Function function);
  absl::Status Explain(const absl::Status& failure);
  proto::CoordinatorRequest NewRequest() const;

  const Cluster cluster_;
  Env& env_;
  Plan plan_;
  View view_;
  // How long a peer may stay out of reach. The rest of the timeout is for noticing.
  const absl::Duration patience_;
  const std::function<void()> on_summons_;
  const std::string coordinator_address_;

  // Each is set before Join returns, and then stays.
  const std::unique_ptr<Network> network_;
  Peer coordinator_;
  std::vector<Peer> shards_;
  // Second links to the dedicated servers, which never queue behind gradients.
  std::vector<Peer> watched_;
  proto::Welcome welcome_;
  std::optional<PauseWatch> pause_watch_;

  // Of the thread that meets the others, but for the second.
  uint64_t serial_ = 0;
  uint64_t background_serial_ = 0;
  uint64_t last_checkpoint_ = 0;
  bool partial_ = false;
  bool may_yield_ = false;
  bool yielded_ = false;
  std::vector<proto::Decision> decisions_;

  std::atomic<uint64_t> applied_ = 0;
  std::atomic<uint64_t> summons_heard_ = 0;
  std::atomic<uint64_t> summons_served_ = 0;
  // Counts the coordinator's replies.
  std::atomic<uint64_t> answers_ = 0;
  // Whether the coordinator has said that the job has ended for all its workers.
  std::atomic<bool> job_over_ = false;

  mutable absl::Mutex mutex_;
  absl::Status end_ ABSL_GUARDED_BY(mutex_);
  // Whether the job is still being told of that end.
  bool telling_ ABSL_GUARDED_BY(mutex_) = false;
  // Counts the tries that brought a waiting thread no answer.
  uint64_t stalls_ ABSL_GUARDED_BY(mutex_) = 0;

  Lifeline lifeline_{env_};
};

// The Env that a worker of this cluster runs in.
inline Env& EnvOf(const Cluster& cluster) {
  return cluster.env != nullptr ? *cluster.env : Env::System();
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_CLIENT_H_
