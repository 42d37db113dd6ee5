// Exchanges that go on beside training (Streaming DiLoCo; Douillard et al., 2025). One departs at
// the end of an attempt, lands whenever the shards have answered, and is merged at the end of a
// fixed later attempt. The model sees only the first and the last of those, so timing changes no
// bit.

#include <utility>

#include "cc/base/status_macros.h"
#include "cc/client/exchange.h"
#include "cc/device/crossing.h"
#include "cc/tensor/assign.h"

namespace gradwire {

// A step that is not finite is this worker's own affair, and the exchanges keep to their times.
absl::StatusOr<StepResult> Exchange::StepWithDelay(Push push, const StepOptions& options) {
  const Terms& terms = plan_.terms;
  const int64_t attempts = position_.attempts();
  const bool merges = attempts >= terms.delay && terms.FragmentAfter(attempts - terms.delay);
  Launch();
  // First, since a step that yields must have changed nothing.
  if (merges) GRADWIRE_RETURN_IF_ERROR(Land());
  GRADWIRE_ASSIGN_OR_RETURN(StepResult result, Prepare(push, options));
  if (result.not_finite) {
    for (const auto& end : ends_) end->FollowMaster();
  } else {
    GRADWIRE_RETURN_IF_ERROR(Commit());
  }
  if (merges) MergeLate();
  const std::optional<int64_t> fragment = terms.FragmentAfter(attempts);
  if (!fragment) return result;
  for (uint32_t number = 0; number < ends_.size(); ++number) {
    if (plan_.tensors[number].rule.fragment == *fragment) ends_[number]->Depart();
  }
  position_.set_departure(attempts + 1);
  departed_ = NewVote(proto::Vote::STEP, std::nullopt);
  Launch();
  return result;
}

void Exchange::Launch() {
  if (position_.departure() == 0 || flight_ || landing_) return;
  if (!departed_) {
    // It departed before the checkpoint that this worker has resumed from.
    departed_ = NewVote(proto::Vote::STEP, std::nullopt);
    departed_->mutable_position()->set_attempts(position_.departure() - 1);
  }
  // The workers' own counts differ by their skipped steps, and by how late this is.
  count_ = local_.shard().optimizer().begin_count + position_.departure();
  proto::Vote vote = *departed_;
  Client::Requests push;
  if (const std::optional<uint32_t> not_finite = Encode(vote)) {
    vote.set_not_finite(*not_finite);
  } else {
    push = NewPush();
    vote.set_push(pushes_);
  }
  flight_.emplace(client_, std::move(push), std::move(vote));
}

absl::Status Exchange::Await() {
  if (!flight_) return absl::OkStatus();
  auto landing = flight_->Await();
  flight_.reset();
  GRADWIRE_ASSIGN_OR_RETURN(landing_, std::move(landing));
  if (!landing_) return client_.Yield();
  return landing_->verdict.has_not_finite() ? Diverged(landing_->verdict) : absl::OkStatus();
}

absl::Status Exchange::Land() {
  GRADWIRE_RETURN_IF_ERROR(Await());
  GRADWIRE_RETURN_IF_ERROR(client_.status());
  const std::optional<Flight::Landing> landing = std::exchange(landing_, std::nullopt);
  if (!landing) return absl::OkStatus();
  const proto::Verdict& verdict = late_verdict_.emplace(landing->verdict);
  if (verdict.save_at() > 0) save_at_ = verdict.save_at() + plan_.terms.delay;
  if (position_.has_pace())
    position_.mutable_pace()->set_next(verdict.has_pace() ? verdict.pace() : 1);
  version_ = landing->version;
  Take(landing->pieces);
  position_.clear_departure();
  departed_.reset();
  return absl::OkStatus();
}

void Exchange::MergeLate() {
  std::vector<Assignment> assignments;
  for (const auto& end : ends_) end->MergeLate(assignments);
  Deliver(assignments);
  verdict_ = std::exchange(late_verdict_, std::nullopt);
  if (position_.pace().has_next()) position_.mutable_pace()->set_now(position_.pace().next());
}

}  // namespace gradwire
