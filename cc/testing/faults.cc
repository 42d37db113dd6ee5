#include "cc/testing/faults.h"

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/base/status_macros.h"

namespace gradwire::testing {
namespace {

using Requests = absl::Span<const proto::ShardRequest>;

class InterceptedLink : public Link {
 public:
  InterceptedLink(std::unique_ptr<Link> link, const Interceptor& interceptor)
      : link_(std::move(link)), interceptor_(interceptor) {}

  void Ask(const proto::CoordinatorRequest& request, Done<proto::CoordinatorReply> done) override {
    Env::System().Spawn(lifeline_.Tie([=] { done(interceptor_.ask(line_, request)); }));
  }
  void Call(std::shared_ptr<const ShardRequests> requests,
            Done<gradwire::ShardReplies> done) override {
    Env::System().Spawn(lifeline_.Tie([=] { done(interceptor_.call(line_, *requests)); }));
  }
  bool IsLocal() const override { return link_->IsLocal(); }

 private:
  const std::unique_ptr<Link> link_;
  Line line_{*link_};
  const Interceptor& interceptor_;
  Lifeline lifeline_{Env::System()};
};

class InterceptedNetwork : public Network {
 public:
  InterceptedNetwork(std::unique_ptr<Network> network, Interceptor interceptor)
      : network_(std::move(network)), interceptor_(std::move(interceptor)) {}

  Server* Hosted() const override { return network_->Hosted(); }
  std::string HostedAddress() const override { return network_->HostedAddress(); }
  std::unique_ptr<Link> Connect(const std::string& address) override {
    return std::make_unique<InterceptedLink>(network_->Connect(address), interceptor_);
  }

 private:
  const std::unique_ptr<Network> network_;
  const Interceptor interceptor_;
};

class Losses {
 public:
  explicit Losses(uint64_t seed) : random_(seed) {}

  // `send(whole)` makes the call, or a part of it, and `repeat` makes it again later.
  template <class Send>
  auto Pass(Line& link, Send send, std::function<void()> repeat) -> decltype(send(true)) {
    absl::Status lost = absl::UnavailableError("lost on purpose");
    absl::ReleasableMutexLock lock(&mutex_);
    const uint64_t fate = random_() % 20;
    const uint64_t draw = random_();
    std::deque<std::function<void()>>& earlier = earlier_[&link];
    earlier.push_back(std::move(repeat));
    if (earlier.size() > 8) earlier.pop_front();
    const std::function<void()> late = earlier[draw % earlier.size()];
    lock.Release();

    if (fate == 0) return lost;
    if (fate == 1) absl::SleepFor(absl::Microseconds(draw % 5000));
    if (fate == 2) late();
    auto result = send(fate != 3);
    if (fate == 3 || fate == 4) return lost;
    return result;
  }

 private:
  absl::Mutex mutex_;
  std::mt19937_64 random_ ABSL_GUARDED_BY(mutex_);
  std::map<Line*, std::deque<std::function<void()>>> earlier_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<proto::CoordinatorReply> Line::Ask(const proto::CoordinatorRequest& request) {
  return AwaitResult<proto::CoordinatorReply>(
      Env::System(), [&](auto done) { link_.Ask(request, std::move(done)); });
}

ShardReplies Line::Call(Requests requests) {
  return AwaitResult<gradwire::ShardReplies>(Env::System(), [&](auto done) {
    link_.Call(std::make_shared<ShardRequests>(requests.begin(), requests.end()), std::move(done));
  });
}

void Intercept(Cluster& cluster, Interceptor interceptor) {
  cluster.connect = [connect = cluster.connect, interceptor = std::move(interceptor)](
                        const Cluster& self) -> absl::StatusOr<std::unique_ptr<Network>> {
    GRADWIRE_ASSIGN_OR_RETURN(std::unique_ptr<Network> network, connect(self));
    return std::make_unique<InterceptedNetwork>(std::move(network), interceptor);
  };
}

void MakeLossy(Cluster& cluster, uint64_t seed) {
  const auto losses = std::make_shared<Losses>(seed);
  Interceptor lossy;
  lossy.ask = [losses](Line& link, const proto::CoordinatorRequest& request) {
    proto::CoordinatorRequest copy = request;
    copy.set_wait_millis(0);
    return losses->Pass(
        link, [&](bool whole) { return link.Ask(whole ? request : copy); },
        [&link, copy] { link.Ask(copy).IgnoreError(); });
  };
  lossy.call = [losses](Line& link, Requests requests) {
    // Through bytes, since a request may borrow a gradient's memory.
    std::vector<proto::ShardRequest> copies(requests.size());
    for (size_t i = 0; i < requests.size(); ++i)
      copies[i].ParseFromString(requests[i].SerializeAsString());
    return losses->Pass(
        link,
        [&](bool whole) { return link.Call(requests.first(requests.size() / (whole ? 1 : 2))); },
        [&link, copies] { link.Call(copies).IgnoreError(); });
  };
  Intercept(cluster, std::move(lossy));
}

}  // namespace gradwire::testing
