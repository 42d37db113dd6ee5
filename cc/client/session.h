#ifndef GRADWIRE_CC_CLIENT_SESSION_H_
#define GRADWIRE_CC_CLIENT_SESSION_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/client/cluster.h"
#include "cc/client/link.h"
#include "cc/client/pause_watch.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// One worker's membership of one job: its calls, their retries, and its heartbeat.
// The first failure ends the session, tells the job, and is what every later call
// returns. One thread may train while another gathers in the background.
class Session {
 public:
  // What to send each shard, or what each has replied.
  using Requests = std::vector<std::vector<proto::ShardRequest>>;
  using Replies = std::vector<std::vector<proto::ShardReply>>;

  // Waits until the job has started, or has room between two steps. `on_summons` is called on
  // another thread whenever the workers are called together.
  static absl::StatusOr<std::unique_ptr<Session>> Join(
      const Cluster& cluster, const proto::JobSpec& spec, bool recovering,
      std::function<void()> on_summons = [] {});

  // Unless Leave has succeeded, the others take this for a failure. If the job is over, it frees
  // the dedicated servers.
  ~Session();

  const proto::Welcome& welcome() const { return welcome_; }
  const std::string& coordinator_address() const { return coordinator_address_; }

  // Each waits for the other workers.
  absl::StatusOr<proto::Verdict> Vote(proto::Vote vote);
  absl::StatusOr<std::vector<proto::Contribution>> Gather(proto::Gather gather);
  absl::StatusOr<std::vector<proto::Contribution>> Gather(std::string purpose,
                                                          std::string payload = "");
  absl::Status Leave();

  // Calls the workers together. Any thread may do so.
  absl::Status Summon();
  // Whether a summons is waiting for this worker.
  bool IsSummoned() const { return summons_heard_ > summons_served_; }

  // Lets a summons break off the next meeting, as it can any vote that begins a step.
  void AllowYield(bool allow) {
    may_yield_ = allow;
    yielded_ = false;
  }
  // Whether that is why the last one failed. The session then goes on.
  bool yielded() const { return yielded_; }

  // Calls all the shards at once.
  absl::StatusOr<Replies> Call(Requests requests);

  // As of the last vote or gathering, what some shard may not have applied.
  std::vector<proto::Decision>& decisions() { return decisions_; }
  // Records that every shard has now applied those.
  void MarkApplied();

  // Ends the session with `why`, unless it has ended. Returns what it ended with.
  absl::Status Fail(const absl::Status& why);

  absl::Status status() const;

  // Waits, unless the session ends. Any thread may do so.
  void Pause(absl::Duration longest);

  // Whether it has ended in a way that joining again may mend.
  bool MayRejoin() const;

  // Lines for the worker's log.
  void AddNews(std::string line) { news_.push_back(std::move(line)); }
  std::vector<std::string> TakeNews() { return std::exchange(news_, {}); }

 private:
  struct Peer {
    std::string name;
    std::unique_ptr<Link> link;
  };

  Session(Cluster cluster, std::unique_ptr<Network> network);

  absl::Status Enter(const proto::JobSpec& spec, bool recovering);
  absl::StatusOr<proto::CoordinatorReply> Ask(proto::CoordinatorRequest request,
                                              absl::Duration patience);
  absl::StatusOr<proto::CoordinatorReply> AskOnce(const proto::CoordinatorRequest& request);
  absl::StatusOr<proto::CoordinatorReply> Meet(proto::CoordinatorRequest request);
  template <class Attempt>
  auto Retry(const Peer& peer, absl::Duration patience, Attempt attempt) -> decltype(attempt());
  absl::Status Explain(const absl::Status& failure);
  absl::Status CauseOfShardFailure(const absl::Status& failure);
  void CloseShards();
  // Returns once the session has ended, or a dedicated server is out of reach.
  absl::Status WatchServers();
  absl::Status Beat();
  proto::CoordinatorRequest NewRequest() const;
  absl::Status End(const absl::Status& why);

  const Cluster cluster_;
  // How long a peer may stay out of reach. The rest of the timeout is for noticing.
  const absl::Duration patience_;
  const std::unique_ptr<Network> network_;
  const std::string coordinator_address_;
  Peer coordinator_;
  std::vector<Peer> shards_;
  // Second links to the dedicated servers, which never queue behind gradients.
  std::vector<Peer> watched_;
  proto::Welcome welcome_;
  std::optional<PauseWatch> pause_watch_;
  std::thread heartbeat_;
  std::thread server_watch_;

  uint64_t serial_ = 0;
  uint64_t background_serial_ = 0;
  std::atomic<uint64_t> applied_ = 0;
  // Whether the coordinator has said that the job has ended for all its workers.
  std::atomic<bool> job_over_ = false;
  std::function<void()> on_summons_;
  std::atomic<uint64_t> summons_heard_ = 0;
  uint64_t summons_served_ = 0;
  bool may_yield_ = false;
  bool yielded_ = false;
  std::vector<proto::Decision> decisions_;
  std::vector<std::string> news_;

  mutable absl::Mutex mutex_;
  absl::Status end_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_SESSION_H_
