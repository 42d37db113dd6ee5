#include "cc/client/peers.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr absl::Duration kLongestPause = absl::Milliseconds(250);
constexpr int kMostExtraTries = 3;
// A heartbeat has been silent for a fifth of the timeout when it first fails.
constexpr double kTimeoutsUntilDoubt = 0.25;

}  // namespace

Peers::Peers(Env& env, const Cluster& cluster, Network& network, Owner owner)
    : env_(env),
      cluster_(cluster),
      network_(network),
      owner_(std::move(owner)),
      store_(cluster.copies > 1 && !cluster.IsAlone() ? network.ConnectStore(cluster.store)
                                                      : nullptr) {}

// NOLINTBEGIN(misc-no-recursion): each callback starts the next request.

template <class Function>
auto Peers::Callback(Function function) {
  return lifeline_.Tie([this, function = std::move(function)](auto... arguments) mutable {
    try {
      function(std::move(arguments)...);
    } catch (...) {
      owner_.end(CurrentExceptionAsStatus());
    }
  });
}

template <class T>
void Peers::Persist(Tries tries, const std::function<void(Done<T>)>& attempt, const Done<T>& done) {
  if (owner_.has_ended() || !tries.errand.is_wanted()) return;
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of a std::function.
  attempt(Callback([this, tries, attempt, done](absl::StatusOr<T> result) mutable {
    if (result.ok()) {
      NoteAnswer(tries.errand.address);
      return done(std::move(result));
    }
    if (const absl::Status verdict = Judge(tries, result.status()); !verdict.ok())
      return done(verdict);
    if (tries.errand.awaited) owner_.stall();
    const absl::Duration pause =
        std::exchange(tries.pause, std::min(2 * tries.pause, kLongestPause));
    After(pause, [this, tries, attempt, done] { Persist(tries, attempt, done); });
  }));
}

void Peers::After(absl::Duration delay, Env::Task task) {
  env_.After(delay, Callback(std::move(task)));
}

// NOLINTEND(misc-no-recursion)

void Peers::Spawn(Env::Task task) { env_.Spawn(Callback(std::move(task))); }

void Peers::Ask(Errand errand, const SharedRequest& request,
                const Done<proto::CoordinatorReply>& done) {
  const auto attempt = [this, address = errand.address,
                        request](Done<proto::CoordinatorReply> then) {
    ControlLink(address)->Ask(*request, std::move(then));
  };
  Persist<proto::CoordinatorReply>({std::move(errand), CappedClock(env_.Now())}, attempt, done);
}

void Peers::Call(Errand errand, const std::shared_ptr<const ShardRequests>& requests,
                 const Done<ShardReplies>& done) {
  const auto attempt = [this, address = errand.address, requests](Done<ShardReplies> then) {
    LinkTo(address, /*for_data=*/true)->Call(requests, std::move(then));
  };
  Persist<ShardReplies>({std::move(errand), CappedClock(env_.Now())}, attempt, done);
}

void Peers::Propose(Errand errand, proto::Proposal proposal, const Done<proto::View>& done) {
  errand.name = absl::StrCat("the store at ", errand.address = cluster_.store);
  proposal.set_key(absl::StrCat(cluster_.job_name, "@", FoundingAddress(cluster_)));
  const auto attempt = [this, proposal = std::move(proposal)](Done<proto::View> then) {
    store_->Propose(proposal, std::move(then));
  };
  Persist<proto::View>({std::move(errand), CappedClock(env_.Now())}, attempt, done);
}

std::shared_ptr<Link> Peers::LinkTo(const std::string& address, bool for_data) {
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<Link>& link = links_[{address, for_data}];
  if (!link) link = network_.Connect(address);
  return link;
}

// To close a link is to wait for its calls, which no callback may do.
void Peers::Forget(const std::string& address) {
  const absl::MutexLock lock(&mutex_);
  answers_.erase(address);
  for (const bool for_data : {false, true}) {
    auto node = links_.extract({address, for_data});
    if (!node) continue;
    Spawn([this, place = closing_.insert(std::move(node.mapped()))] {
      while (place->use_count() > 1) env_.Sleep(absl::Milliseconds(1));
      absl::ReleasableMutexLock taking(&mutex_);
      const auto last = closing_.extract(place);
      taking.Release();
    });
  }
}

void Peers::NoteAnswer(const std::string& address) {
  const absl::MutexLock lock(&mutex_);
  ++answers_[address];
}

uint64_t Peers::AnswersOf(const std::string& address) {
  const absl::MutexLock lock(&mutex_);
  const auto found = answers_.find(address);
  return found == answers_.end() ? 0 : found->second;
}

absl::Status Peers::Judge(Tries& tries, const absl::Status& failure) {
  const Errand& errand = tries.errand;
  if (errand.to_coordinator && absl::IsAborted(failure)) return failure;
  if (errand.to_coordinator && absl::IsFailedPrecondition(failure)) return owner_.explain(failure);
  const uint64_t answers = AnswersOf(errand.address);
  if (IsRefused(failure) &&
      (errand.refusal == Errand::Refusal::kDeath ||
       (errand.refusal == Errand::Refusal::kDeathIfSeenBefore && answers > 0)))
    return Refused(failure.message());
  if (!absl::IsUnavailable(failure) || errand.patience <= absl::ZeroDuration())
    return Annotate(errand.name, failure);
  // A peer that is out of reach fails each try within a fifth of the timeout. In a longer one the
  // link was slow or this process frozen, and neither is held against the peer.
  const absl::Time now = tries.clock.Read(env_.Now(), cluster_.timeout / 5 + kLongestPause);
  // A heartbeat's bad luck does not count while other requests get through.
  const bool has_answered = std::exchange(tries.answers, answers) != answers;
  if (tries.first_failure > now || (has_answered && !errand.awaited && errand.to_coordinator)) {
    tries.first_failure = now;
    tries.answers_at_first = answers;
  }
  if (now - tries.first_failure >= kTimeoutsUntilDoubt * cluster_.timeout) errand.on_doubt();
  if (now - tries.first_failure < errand.patience) return absl::OkStatus();
  // Nor does a little of any other request's, if the peer has come back just in time.
  if (answers != tries.answers_at_first && ++tries.extra_tries <= kMostExtraTries)
    return absl::OkStatus();
  return owner_.explain(Annotate(absl::StrCat(errand.name, " could not be reached for ",
                                              absl::FormatDuration(errand.patience)),
                                 failure));
}

}  // namespace gradwire
