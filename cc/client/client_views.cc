// The calls with which a Client takes part in a change of view that the workers make together.

#include <utility>

#include "cc/base/status_macros.h"
#include "cc/client/client.h"

namespace gradwire {

absl::StatusOr<proto::View> Client::AwaitStore(proto::Proposal proposal, absl::Duration patience) {
  Errand errand;
  errand.patience = patience;
  errand.awaited = true;
  return AwaitOne<proto::View>([&](const Done<proto::View>& done) {
    peers_.Propose(std::move(errand), std::move(proposal), done);
  });
}

absl::StatusOr<proto::View> Client::ReadStore() {
  GRADWIRE_ASSIGN_OR_RETURN(proto::View stored, AwaitStore({}, cluster_.timeout / 32));
  if (stored.job() == welcome_.job()) failover_->Follow(stored);
  return stored;
}

absl::Status Client::ChangeView(uint64_t number, const proto::View& stored,
                                const proto::View& next) {
  if (view()->number() == number) failover_->Propose(stored, next);
  return Await([&] { return view()->number() > number && router_.is_settled(); });
}

absl::Status Client::Introduce(const proto::View& view, const Host& host) {
  return CallHost(view, host, *failover_->FenceFor(view, host.id(), /*is_new=*/true));
}

absl::Status Client::CallHost(const proto::View& view, const Host& host, ShardRequests requests) {
  for (proto::ShardRequest& each : requests) {
    each.set_job(view.job());
    each.set_view(view.number());
  }
  Errand errand{NameOf(host), router_.AddressOf(host), cluster_.timeout / 16,
                Errand::Refusal::kDeath};
  errand.awaited = true;
  GRADWIRE_ASSIGN_OR_RETURN(
      const ShardReplies replies, AwaitOne<ShardReplies>([&](const auto& done) {
        peers_.Call(std::move(errand), std::make_shared<ShardRequests>(std::move(requests)), done);
      }));
  return replies.empty() || !replies.back().has_view() ? absl::OkStatus()
                                                       : absl::AbortedError("the view has changed");
}

}  // namespace gradwire
