#ifndef GRADWIRE_CC_CLIENT_PEERS_H_
#define GRADWIRE_CC_CLIENT_PEERS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/base/running_clock.h"
#include "cc/client/cluster.h"
#include "cc/client/link.h"
#include "cc/client/view_store.h"
#include "proto/cluster.pb.h"

namespace gradwire {

using SharedRequest = std::shared_ptr<const proto::CoordinatorRequest>;

// Where a request goes, and for how long it is repeated.
struct Errand {
  // What it shows if the address refuses a connection.
  enum class Refusal : uint8_t { kNothing, kDeathIfSeenBefore, kDeath };

  std::string name;
  std::string address;
  // How long the peer may stay out of reach. With none, there is one try.
  absl::Duration patience;
  Refusal refusal = Refusal::kNothing;
  // The verdicts of a coordinator on its job need no name before them.
  bool to_coordinator = false;
  // Whether a thread waits for it, and should look for an interrupt between tries.
  bool awaited = false;
  // If it says no, the request is not repeated, and has no result.
  std::function<bool()> is_wanted = [] { return true; };
  // Called at each failure, once the peer has been out of reach for a while.
  std::function<void()> on_doubt = [] {};
};

// A worker's links to other processes. It repeats each request until there is an answer, and has no
// thread. A result is Refused if the peer has died, and otherwise Unavailable if it stayed out of
// reach. Once the owner has ended, there may be none. Safe for concurrent use.
class Peers {
 public:
  // Any thread calls these, for as long as the Peers live.
  struct Owner {
    std::function<bool()> has_ended;
    // Takes what a callback has thrown.
    std::function<void(const absl::Status&)> end;
    // Told of each try that has brought a waiting thread no answer.
    std::function<void()> stall;
    std::function<absl::Status(const absl::Status&)> explain;
  };

  // The references must outlive this.
  Peers(Env& env, const Cluster& cluster, Network& network, Owner owner);

  Env& env() const { return env_; }
  const Cluster& cluster() const { return cluster_; }

  void Ask(Errand errand, const SharedRequest& request, const Done<proto::CoordinatorReply>& done);
  void Call(Errand errand, const std::shared_ptr<const ShardRequests>& requests,
            const Done<ShardReplies>& done);
  // To the cluster's store, whose name and key it fills in.
  void Propose(Errand errand, proto::Proposal proposal, const Done<proto::View>& done);

  // The link that Ask uses, which never queues behind gradients.
  std::shared_ptr<Link> ControlLink(const std::string& address) { return LinkTo(address, false); }
  // Closes its links to an address that the job no longer has.
  void Forget(const std::string& address);

  // As in Env. What the task throws ends the owner.
  void After(absl::Duration delay, Env::Task task);
  void Spawn(Env::Task task);

 private:
  // How far the repeats of one request have come.
  struct Tries {
    Errand errand;
    CappedClock clock;
    absl::Time first_failure = absl::InfiniteFuture();
    absl::Duration pause = absl::Milliseconds(1);
    // How many requests the peer had answered, as of the last failure and as of the first.
    uint64_t answers = 0;
    uint64_t answers_at_first = 0;
    int extra_tries = 0;
  };

  std::shared_ptr<Link> LinkTo(const std::string& address, bool for_data);
  template <class T>
  void Persist(Tries tries, const std::function<void(Done<T>)>& attempt, const Done<T>& done);
  // Returns OK if the request is to be tried again.
  absl::Status Judge(Tries& tries, const absl::Status& failure);
  void NoteAnswer(const std::string& address);
  uint64_t AnswersOf(const std::string& address);
  // Returns `function` as a callback that is tied to this, and ends the owner if it throws.
  template <class Function>
  auto Callback(Function function);

  Env& env_;
  const Cluster& cluster_;
  Network& network_;
  const Owner owner_;
  // Null with one copy.
  const std::unique_ptr<ViewStore> store_;

  absl::Mutex mutex_;
  // By the address, and whether it is for data.
  std::map<std::pair<std::string, bool>, std::shared_ptr<Link>> links_ ABSL_GUARDED_BY(mutex_);
  std::multiset<std::shared_ptr<Link>> closing_ ABSL_GUARDED_BY(mutex_);
  // How many requests each address has answered.
  std::map<std::string, uint64_t> answers_ ABSL_GUARDED_BY(mutex_);

  Lifeline lifeline_{env_};
};

// Where the workers of a new job meet.
inline const std::string& FoundingAddress(const Cluster& cluster) {
  return cluster.servers.empty() ? cluster.address : cluster.servers[0];
}

// The Env that a worker of this cluster runs in.
inline Env& EnvOf(const Cluster& cluster) {
  return cluster.env != nullptr ? *cluster.env : Env::System();
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_PEERS_H_
