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
#include "cc/client/cluster.h"
#include "cc/client/failover.h"
#include "cc/client/link.h"
#include "cc/client/lookout.h"
#include "cc/client/pause_watch.h"
#include "cc/client/peers.h"
#include "cc/client/router.h"
#include "cc/client/steward.h"
#include "cc/plan/plan.h"
#include "cc/plan/view.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A worker's end of the protocol, for one stay in one job: its requests and its heartbeat. It has
// no thread. Requests go on by callbacks and timers, and a function that needs an answer waits for
// it in Env::Await. With two copies, a request outlives the process that it was sent to.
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
      const Cluster& cluster, const Plan& plan, bool recovering,
      std::function<void()> on_summons = [] {});

  // For a worker of a cluster with two copies that has yet to join: if the job is running, gives
  // the cluster's Minutes a copy of another worker's.
  static absl::Status Recall(const Cluster& cluster, const Plan& plan);

  // Unless Leave has succeeded, the others take this for a failure. If the job is over, it frees
  // the dedicated servers.
  ~Client();

  Env& env() const { return env_; }
  uint32_t rank() const { return cluster_.rank; }
  const Plan& plan() const { return plan_; }
  // Turns a plan that is open into `chosen`, in place, so that references to it and to its tensors
  // hold. No other thread may be using the client.
  void Adopt(Plan chosen);
  const Cluster& cluster() const { return cluster_; }
  uint32_t ShardOf(uint64_t part) const { return shards_[part]; }
  // That of the last verdict.
  uint32_t epoch() const { return epoch_; }
  const proto::Welcome& welcome() const { return welcome_; }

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
  // The number of the last that this worker has attended.
  uint64_t last_summons() const { return summons_served_; }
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
  // With two copies it returns Aborted, and the client goes on, if the process is lost that had a
  // snapshot or a scan.
  absl::StatusOr<Replies> Finish(Calls& calls);

  // Returns once `done`, or else with the client's end. Only a `change` may alter what that reads.
  absl::Status Await(absl::FunctionRef<bool()> done);
  void Notify(absl::FunctionRef<void()> change);

  // As of the last vote or gathering, what some shard may not have applied.
  std::vector<proto::Decision>& decisions() { return decisions_; }
  // Records that every shard has now applied those.
  void MarkApplied();

  // For a job with two copies, and any thread.
  SharedView view() const { return router_.view(); }
  Steward& steward() { return *steward_; }
  // Returns the store's view, and follows it if it is newer.
  absl::StatusOr<proto::View> ReadStore();
  // Has the store decide whether `next` follows `stored`, and waits until this worker has gone on
  // from the view of this number.
  absl::Status ChangeView(uint64_t number, const proto::View& stored, const proto::View& next);
  // Neither failure ends the client. The first shows the view to a host that holds nothing yet.
  absl::Status Introduce(const proto::View& view, const Host& host);
  absl::Status CallHost(const proto::View& view, const Host& host, ShardRequests requests);

  // These four are for any thread.
  // Ends the client with `why`, unless it has ended. Returns what it ended with.
  absl::Status Fail(const absl::Status& why);
  absl::Status status() const;
  // Waits, unless the client ends.
  void Pause(absl::Duration longest);
  // Whether it has ended in a way that joining again may mend.
  bool MayRejoin() const;

 private:
  Client(Cluster cluster, Plan plan, std::unique_ptr<Network> network,
         std::function<void()> on_summons);

  static absl::StatusOr<std::unique_ptr<Client>> Connect(const Cluster& cluster, const Plan& plan,
                                                         std::function<void()> on_summons);

  // In client_joining.cc. These wait.
  absl::Status Enter(bool recovering);
  absl::StatusOr<proto::CoordinatorReply> Apply(const proto::CoordinatorRequest& join,
                                                Errand errand);
  absl::StatusOr<proto::CoordinatorReply> FindJob(proto::CoordinatorRequest join,
                                                  absl::Duration patience, proto::View& stored);
  absl::Status EnterView(const proto::CoordinatorRequest& join, proto::View stored);
  // Each of these three leaves the store's view in `stored`.
  absl::Status Replace(proto::View& stored, proto::View next);
  absl::Status StoreFirstView(proto::View& stored);
  absl::Status StoreNewcomer(const Host& own, proto::View& stored);
  void FetchMinutes(const proto::View& view);

  // So do these.
  template <class T>
  absl::StatusOr<T> AwaitOne(absl::FunctionRef<void(Done<T>)> start);
  absl::StatusOr<proto::View> AwaitStore(proto::Proposal proposal, absl::Duration patience);
  absl::StatusOr<proto::CoordinatorReply> Meet(proto::CoordinatorRequest request);
  absl::StatusOr<proto::CoordinatorReply> Ask(proto::CoordinatorRequest request);
  absl::Status CauseOfShardFailure(const absl::Status& failure);
  void CloseShards();

  // These do not. `done` may never be called once the client has ended.
  // Asks until there is an answer. Any failure ends the client.
  void Insist(const SharedRequest& request,
              const std::function<void(proto::CoordinatorReply)>& done);
  void Beat();
  void TakeDeath(uint64_t view, const Host& host, const absl::Status& sign);
  void StartFailing(const absl::Status& why);
  // As the coordinator or the view has said.
  void HearEnd(const absl::Status& why);
  void End(const absl::Status& why);
  void Resign();
  void Stall();
  absl::Status Explain(const absl::Status& failure);
  proto::CoordinatorRequest NewRequest() const;
  std::shared_ptr<Link> CoordinatorLink();
  Peers::Owner AsOwner();
  Router::Events RouterEvents();

  const Cluster cluster_;
  Env& env_;
  Plan plan_;
  // By part.
  std::vector<uint32_t> shards_;
  const bool has_copies_ = plan_.spec.two_copies();
  const std::function<void()> on_summons_;

  // Each is set before Join returns, and then stays.
  const std::unique_ptr<Network> network_;
  proto::Welcome welcome_;
  std::optional<PauseWatch> pause_watch_;

  // Of the thread that meets the others, but for the second.
  uint64_t serial_ = 0;
  uint64_t background_serial_ = 0;
  uint32_t epoch_ = 0;
  uint64_t last_checkpoint_ = 0;
  bool partial_ = false;
  bool may_yield_ = false;
  bool yielded_ = false;
  std::vector<proto::Decision> decisions_;

  std::atomic<uint64_t> applied_ = 0;
  std::atomic<uint64_t> summons_heard_ = 0;
  std::atomic<uint64_t> summons_served_ = 0;
  // Whether the coordinator has said that the job has ended for all its workers.
  std::atomic<bool> job_over_ = false;

  mutable absl::Mutex mutex_;
  absl::Status end_ ABSL_GUARDED_BY(mutex_);
  // Whether the job is still being told of that end.
  bool telling_ ABSL_GUARDED_BY(mutex_) = false;
  // Counts the tries that brought a waiting thread no answer.
  uint64_t stalls_ ABSL_GUARDED_BY(mutex_) = 0;

  // The parts below call back into the client only through the first, which the destructor cuts
  // before it destroys any of them.
  Lifeline lifeline_{env_};
  Peers peers_;
  Router router_;
  Lookout lookout_;
  // Null with one copy.
  std::unique_ptr<Failover> failover_;
  std::unique_ptr<Steward> steward_;
};

template <class T>
absl::StatusOr<T> Client::AwaitOne(absl::FunctionRef<void(Done<T>)> start) {
  // The result may come after this has returned.
  const auto box = std::make_shared<std::unique_ptr<absl::StatusOr<T>>>();
  start([this, box](absl::StatusOr<T> result) {
    Notify([&] { *box = std::make_unique<absl::StatusOr<T>>(std::move(result)); });
  });
  if (absl::Status status = Await([&] { return *box != nullptr; }); !status.ok()) return status;
  return std::move(**box);
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_CLIENT_H_
