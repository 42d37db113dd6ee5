#include "cc/federated/front_desk.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/settings.h"
#include "cc/federated/transfer.h"

namespace gradwire {
namespace {

// A poll, or a request for a turn, is far smaller.
constexpr size_t kMostHeldBytes = 256;

absl::Status CheckCaller(const proto::ClientRequest& request, int64_t clients) {
  if (request.protocol() != kFederatedProtocol) {
    return absl::FailedPreconditionError(
        absl::StrCat("the client speaks version ", request.protocol(),
                     " of the protocol, and the server version ", kFederatedProtocol));
  }
  if (request.client() >= 0 && request.client() < clients) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("clients are numbered from 0 to ", clients - 1,
                                                    ", and this one is ", request.client()));
}

absl::Status Closed() { return absl::FailedPreconditionError("this server has been stopped"); }

}  // namespace

void FrontDesk::Handle(const proto::ClientRequest& request, bool use_threads,
                       const Done<proto::ClientReply>& done, std::function<bool()> is_gone) {
  if (const absl::Status status = CheckCaller(request, context_.settings().clients());
      !status.ok()) {
    done(status);
    return;
  }
  const absl::Duration hold = std::min(absl::Milliseconds(request.hold_millis()), kLongestHold);
  std::optional<absl::StatusOr<proto::ClientReply>> answer;
  Change([&] {
    mutex_.AssertHeld();
    if (request.has_poll() && static_cast<int64_t>(heard_.size()) < kLargestAudience)
      heard_.insert(request.client());
    absl::StatusOr<proto::ClientReply> reply = Serve(request, use_threads);
    if (!reply.ok() || !reply->wait() || !is_gone || stopped_ || hold == absl::ZeroDuration() ||
        request.ByteSizeLong() > kMostHeldBytes) {
      answer = std::move(reply);
      return;
    }
    const uint64_t number = room_.Hold({request, done, std::move(is_gone)});
    env_.After(hold, lifeline_.Tie(
                         [this, number, client = request.client()] { Release(client, number); }));
  });
  if (answer) done(*std::move(answer));
}

// A timer must not wait for the lock, which a round may keep while it is applied.
void FrontDesk::Release(int64_t client, uint64_t number) {
  if (!mutex_.TryLock()) {
    env_.After(RunningClock::kTick, lifeline_.Tie([=] { Release(client, number); }));
    return;
  }
  room_.Release(client, number);
  const WaitingRoom::Answers answers = room_.TakeAnswers();
  mutex_.Unlock();
  for (const auto& each : answers) each();
}

absl::StatusOr<proto::ClientReply> FrontDesk::Serve(const proto::ClientRequest& request,
                                                    bool use_threads) {
  for (Round* round : {open_, &training_}) {
    if (round == nullptr || stopped_ || !round->Takes(request)) continue;
    const absl::Time now = clock_.Now();
    return CatchAsStatus([&] { return round->Handle(request, now, use_threads); });
  }
  if (request.has_upload()) context_.report.set_late(context_.report.late() + 1);
  if (!request.has_poll())
    return absl::AbortedError(
        absl::StrCat("round ", request.ticket().round(), " is over for client ", request.client()));
  proto::ClientReply reply;
  dismissed_ ? reply.set_finished(true) : reply.set_wait(true);
  return reply;
}

void FrontDesk::Change(absl::FunctionRef<void()> change) {
  absl::ReleasableMutexLock lock(&mutex_);
  change();
  const auto serve = [this](const proto::ClientRequest& request) {
    mutex_.AssertHeld();
    return Serve(request, /*use_threads=*/false);
  };
  // To serve one poll may be to call others.
  for (std::vector<int64_t> called; open_ != nullptr && !(called = open_->TakeCalled()).empty();) {
    room_.RetryPolls(called, serve);
    if (called_ != nullptr) called_->insert(called_->end(), called.begin(), called.end());
  }
  std::exchange(has_turned_, false) ? room_.RetryTurns(serve) : room_.RetryNext(serve);
  const WaitingRoom::Answers answers = room_.TakeAnswers();
  lock.Release();
  for (const auto& each : answers) each();
}

absl::StatusOr<bool> FrontDesk::Await(absl::FunctionRef<bool()> done, Meanwhile meanwhile) {
  const absl::Time deadline = length() + Locked([&] {
                                mutex_.AssertHeld();
                                return clock_.Now();
                              });
  while (true) {
    GRADWIRE_RETURN_IF_ERROR(meanwhile());
    Change([&] {
      mutex_.AssertHeld();
      if (open_ != nullptr) open_->Tick(clock_.Now());
    });
    const absl::MutexLock lock(&mutex_);
    const auto is_over = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return stopped_ || done(); };
    const absl::Duration left = deadline - clock_.Now();
    if (left <= absl::ZeroDuration() ||
        env_.AwaitFor(mutex_, is_over, std::min(left, RunningClock::kTick)))
      return is_over();
  }
}

absl::StatusOr<bool> FrontDesk::AwaitAudience(int64_t clients, Meanwhile meanwhile) {
  if (clients == 0) return true;
  return Await(
      [&] {
        mutex_.AssertReaderHeld();
        return static_cast<int64_t>(std::max(heard_.size(), room_.size())) >= clients;
      },
      meanwhile);
}

absl::Status FrontDesk::Run(Round& round, Round::Start start, Meanwhile meanwhile,
                            Meanwhile finish) {
  const auto await = [&] { return Await([&] { return round.IsComplete(); }, meanwhile).status(); };
  return Drive(round, std::move(start), nullptr, await, finish);
}

absl::Status FrontDesk::Simulate(Round& round, Round::Start start, Play play, Meanwhile finish) {
  std::vector<int64_t> called;
  const auto await = [&] {
    for (bool goes_on = true; goes_on;) {
      for (const int64_t client : Locked([&] { return std::exchange(called, {}); }))
        GRADWIRE_RETURN_IF_ERROR(play(client));
      Change([&] { goes_on = !round.IsComplete() && (!called.empty() || round.Hurry()); });
    }
    return absl::OkStatus();
  };
  return Drive(round, std::move(start), &called, await, finish);
}

absl::Status FrontDesk::Drive(Round& round, Round::Start start, std::vector<int64_t>* called,
                              Meanwhile await, Meanwhile finish) {
  absl::Status status = CatchAsStatus([&] {
    bool is_closed = false;
    Change([&] {
      mutex_.AssertHeld();
      is_closed = stopped_;
      if (is_closed) return;
      start.nonce = env_.Nonce();
      start.now = clock_.Now();
      start.deadline = called != nullptr ? absl::InfiniteFuture() : start.now + length();
      round.Begin(std::move(start));
      open_ = &round;
      called_ = called;
      has_turned_ = true;
    });
    return is_closed ? Closed() : await();
  });
  Change([&] {
    mutex_.AssertHeld();
    if (status.ok() && stopped_ && !round.IsComplete())
      status = absl::CancelledError("this server was closed in the middle of a round");
    if (status.ok()) status = CatchAsStatus(finish);
    if (!status.ok()) round.Abandon();
    open_ = nullptr;
    called_ = nullptr;
    has_turned_ = true;
    heard_.clear();
  });
  return status;
}

void FrontDesk::Close(bool dismissed) {
  Change([&] {
    mutex_.AssertHeld();
    stopped_ = true;
    dismissed_ |= dismissed;
    room_.ReleaseAll();
  });
}

}  // namespace gradwire
