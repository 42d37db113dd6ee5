#include "cc/sim/ledger.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"

namespace gradwire::sim {
namespace {

using Kind = Call::Kind;
using Outcome = Call::Outcome;

// Any number of workers up to six divides it.
constexpr float kAmount = 60;

class Audit {
 public:
  Audit(const Scenario& scenario, const History& history)
      : scenario_(scenario), history_(history), size_(scenario.recipe.tensor_size) {
    for (const Call& each : history.calls) {
      if (each.kind == Kind::kStep) steps_.push_back(&each);
    }
  }

  absl::Status Check(const Call& call) const {
    if (steps_.size() > size_)
      return Violation(call, "the job took more steps than a ledger holds");
    GRADWIRE_RETURN_IF_ERROR(CheckEntries(call));
    const bool joins = call.kind == Kind::kResume || call.outcome == Outcome::kRejoined;
    if (scenario_.InLockstep() || call.kind == Kind::kFinish)
      GRADWIRE_RETURN_IF_ERROR(CheckShardsAgree(call));
    if (joins) return scenario_.InLockstep() ? CheckWholeSteps(call) : absl::OkStatus();
    if (call.kind == Kind::kFinish) return CheckEnd(call);
    if (call.kind != Kind::kStep || call.outcome == Outcome::kSkipped) {
      return call.after == call.before || scenario_.HoldsChangesBack()
                 ? absl::OkStatus()
                 : Violation(call, "it changed the weights");
    }
    if (call.poisoned) return Violation(call, "it had a NaN, and was not skipped");
    if (scenario_.HoldsChangesBack()) return absl::OkStatus();
    GRADWIRE_RETURN_IF_ERROR(CheckKeeps(call, call.before));
    GRADWIRE_RETURN_IF_ERROR(CheckHas(call, call));
    return scenario_.InLockstep() ? CheckSynchronous(call) : CheckStaleness(call);
  }

 private:
  absl::Status CheckEntries(const Call& call) const {
    const int most_shares = scenario_.cluster.sum_over_workers ? 1 : scenario_.cluster.workers;
    for (size_t i = 0; i < call.after.size(); ++i) {
      if (call.after[i] == 0) continue;
      const size_t ticket = i % size_;
      const float shares = -kAmount / call.after[i];
      const auto wrong = [&](const std::string& how) {
        return Violation(call,
                         absl::StrCat("tensor ", i / size_, " has ticket ", ticket, " ", how));
      };
      if (ticket >= steps_.size() || steps_[ticket]->start > call.end)
        return wrong("though nobody has pushed it");
      if (shares < 1 || shares > static_cast<float>(most_shares) || shares != std::round(shares))
        return wrong(absl::StrCat(1 / shares, " times"));
      if (steps_[ticket]->poisoned || steps_[ticket]->outcome == Outcome::kSkipped)
        return wrong("though that step was skipped");
    }
    return absl::OkStatus();
  }

  absl::Status CheckShardsAgree(const Call& call) const {
    // A worker that is lost may have sent a step's change for only some fragments.
    if (absl::StrContains(scenario_.recipe.compression, "fragments=") &&
        scenario_.promise != Scenario::Promise::kUnharmed)
      return absl::OkStatus();
    for (size_t i = size_; i < call.after.size(); ++i) {
      if (call.after[i] != call.after[i % size_])
        return Violation(call,
                         absl::StrCat("ticket ", i % size_, " is applied to only some tensors"));
    }
    return absl::OkStatus();
  }

  absl::Status CheckHas(const Call& call, const Call& step) const {
    for (size_t i = step.ticket; i < call.after.size(); i += size_) {
      if (call.after[i] == 0) return Violation(call, absl::StrCat("it lacks ", Describe(step)));
    }
    return absl::OkStatus();
  }

  absl::Status CheckKeeps(const Call& call, const Values& earlier) const {
    for (size_t i = 0; i < earlier.size(); ++i) {
      if (earlier[i] != 0 && call.after[i] != earlier[i])
        return Violation(call, absl::StrCat("tensor ", i / size_, " has lost ticket ", i % size_));
    }
    return absl::OkStatus();
  }

  // A worker that joins gets weights that some step ended with.
  absl::Status CheckWholeSteps(const Call& call) const {
    for (const Call* step : steps_) {
      if (call.after[step->ticket] == 0) continue;
      GRADWIRE_RETURN_IF_ERROR(
          CheckKeeps(call, step->outcome == Outcome::kDone ? step->after : step->before));
    }
    return absl::OkStatus();
  }

  absl::Status CheckSynchronous(const Call& call) const {
    std::set<int> ranks;
    for (const Call* other : steps_) {
      if (call.after[other->ticket] == call.before[other->ticket]) continue;
      if (!ranks.insert(other->rank).second || other->before != call.before ||
          other->step_before != call.step_before ||
          call.after[other->ticket] != call.after[call.ticket] ||
          (other->outcome == Outcome::kDone && other->after != call.after))
        return Violation(call, absl::StrCat("it does not go with ", Describe(*other)));
    }
    const auto shares = static_cast<float>(scenario_.cluster.sum_over_workers ? 1 : ranks.size());
    if (call.after[call.ticket] * shares != -kAmount)
      return Violation(call, absl::StrCat("it is not the mean of its ", ranks.size(), " pushes"));
    if (scenario_.promise != Scenario::Promise::kUnharmed) return absl::OkStatus();
    for (int rank = 0; rank < scenario_.cluster.workers; ++rank) {
      if (scenario_.steps_by_rank[rank] > call.step_before && ranks.count(rank) == 0)
        return Violation(call, absl::StrCat("it did not wait for worker ", rank));
    }
    return absl::OkStatus();
  }

  absl::Status CheckStaleness(const Call& call) const {
    const int64_t bound = scenario_.cluster.staleness;
    // A worker that the bound holds back is let go for a summons, as for one that copies shards.
    const bool may_repair = scenario_.cluster.copies > 1 && !scenario_.faults.empty();
    if (scenario_.promise != Scenario::Promise::kUnharmed || bound == Cluster::kNoBound ||
        may_repair)
      return absl::OkStatus();
    for (const Call* other : steps_) {
      if (other->outcome == Outcome::kDone && other->step_after <= call.step_after - bound)
        GRADWIRE_RETURN_IF_ERROR(CheckHas(call, *other));
    }
    return absl::OkStatus();
  }

  absl::Status CheckEnd(const Call& end) const {
    for (const Call& other : history_.calls) {
      if (other.kind == Kind::kFinish && other.Succeeded() && other.launch == end.launch &&
          other.start < end.end && end.start < other.end && other.after != end.after)
        return Violation(end, absl::StrCat("it does not agree with ", Describe(other)));
    }
    for (const Call* step : steps_) {
      if (step->outcome == Outcome::kDone && MustEndWith(end, *step))
        GRADWIRE_RETURN_IF_ERROR(CheckHas(end, *step));
    }
    return absl::OkStatus();
  }

  bool MustEndWith(const Call& end, const Call& step) const {
    // What came of the step's worker, up to the time that it had to join again.
    bool finished = false;
    bool saved = false;
    for (const Call& later : history_.calls) {
      if (later.life != step.life || later.start < step.end) continue;
      if (later.outcome == Outcome::kRejoined) break;
      if (&later == &end) return true;
      if (!later.Succeeded()) continue;
      finished |= later.kind == Kind::kFinish;
      // An elastic job goes on. Its later checkpoints lack what a worker that has
      // stopped had not sent, and one that loses a worker is only a warning.
      const bool hosted = !scenario_.IsElastic();
      saved |= (later.kind == Kind::kStop && (hosted || !scenario_.HoldsChangesBack())) ||
               (later.kind == Kind::kSave && hosted);
    }
    if (step.launch < end.launch) return scenario_.recipe.checkpoint_every && (saved || finished);
    if (step.launch > end.launch) return false;
    // A worker that is lost takes with it what it has not sent.
    return scenario_.promise == Scenario::Promise::kOthersGoOn && end.launch == 0 &&
           (scenario_.cluster.copies > 1 ? !scenario_.Strikes(end.rank)
                                         : WorkerHost(end.rank) != scenario_.faults[0].host) &&
           !scenario_.HoldsChangesBack() && step.end < end.end;
  }

  const Scenario& scenario_;
  const History& history_;
  const size_t size_;
  // By ticket.
  std::vector<const Call*> steps_;
};

}  // namespace

Values LedgerGradient(const Recipe& recipe, const Call& step) {
  Values gradient(step.before.size());
  for (size_t i = step.ticket; i < gradient.size(); i += recipe.tensor_size) gradient[i] = kAmount;
  return gradient;
}

absl::Status CheckLedger(const Scenario& scenario, const History& history) {
  const Audit audit(scenario, history);
  for (const Call& each : history.calls) {
    if (!each.after.empty()) GRADWIRE_RETURN_IF_ERROR(audit.Check(each));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::sim
