#include "cc/server/coordinator.h"

#include <algorithm>
#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/server/plan.h"
#include "cc/server/spec_difference.h"

namespace gradwire {
namespace {

constexpr size_t kEndsKept = 64;
constexpr absl::Duration kLongestWait = absl::Seconds(1);

absl::Duration Silence(const proto::Join& join) {
  return absl::Milliseconds(join.timeout_millis()) / 2;
}

absl::Status Differ(const std::string& difference) {
  return difference.empty()
             ? absl::OkStatus()
             : absl::FailedPreconditionError(absl::StrCat("the workers differ: ", difference));
}

absl::Status RankTaken(uint32_t rank) {
  return absl::FailedPreconditionError(
      absl::StrCat("two live processes claim to be worker ", rank,
                   ". Give each its own rank, and each job its own address or servers"));
}

absl::Status FirstDifference(const std::vector<const proto::CoordinatorRequest*>& joins) {
  for (const proto::CoordinatorRequest* each : joins) {
    GRADWIRE_RETURN_IF_ERROR(Differ(SpecDifference(joins[0]->join().spec(), joins[0]->rank(),
                                                   each->join().spec(), each->rank())));
  }
  return absl::OkStatus();
}

template <class ByRank>
std::vector<uint32_t> Missing(const ByRank& present, uint32_t workers) {
  std::vector<uint32_t> missing;
  for (uint32_t rank = 0; rank < workers; ++rank) {
    if (present.count(rank) == 0) missing.push_back(rank);
  }
  return missing;
}

// The part of a request by which a Job knows a worker that has not been welcomed.
proto::CoordinatorRequest AsMember(uint32_t rank, uint32_t member) {
  proto::CoordinatorRequest request;
  request.set_rank(rank);
  request.set_member(member);
  return request;
}

}  // namespace

absl::StatusOr<proto::CoordinatorReply> Coordinator::Handle(
    const proto::CoordinatorRequest& request) {
  return CatchAsStatus([&]() -> absl::StatusOr<proto::CoordinatorReply> {
    const absl::MutexLock lock(&mutex_);
    const absl::Time now = absl::Now();
    if (request.has_join()) {
      GRADWIRE_RETURN_IF_ERROR(Apply(request, now));
    } else if (job_ && job_->id() == request.job()) {
      job_->Receive(request, now);
    }
    Advance(now);
    const auto ready = [&] {
      const auto answer = Answer(request);
      return !answer.ok() || *answer != nullptr;
    };
    mutex_.AwaitWithTimeout(absl::Condition(&ready),
                            std::min(absl::Milliseconds(request.wait_millis()), kLongestWait));

    const absl::StatusOr<const proto::CoordinatorReply*> answer = Answer(request);
    if (!answer.ok()) {
      if (request.has_join()) applicants_.erase(request.join().token());
      if (!ends_.empty() && ends_.back().first == request.job()) untold_.erase(request.member());
      return answer.status();
    }
    proto::CoordinatorReply pending;
    pending.set_pending(true);
    return *answer != nullptr ? **answer : pending;
  });
}

proto::JobStatus Coordinator::Describe() {
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = absl::Now();
  Advance(now);
  proto::JobStatus status;
  if (!ends_.empty()) status.set_last_end(ends_.back().second.message());
  if (job_) {
    job_->Describe(now, status);
    return status;
  }
  status.set_state(applicants_.empty() ? "idle" : "assembling");
  for (const auto& [token, each] : applicants_) {
    proto::JobStatus::Worker& worker = *status.add_workers();
    worker.set_rank(each.request.rank());
    worker.set_state("joining");
    worker.set_silent_seconds(absl::ToDoubleSeconds(now - each.last_contact));
    worker.set_waiting_in("joining");
    worker.set_waiting_seconds(absl::ToDoubleSeconds(now - each.since));
  }
  return status;
}

void Coordinator::AwaitAllTold(absl::Time deadline) {
  const absl::MutexLock lock(&mutex_);
  const auto told = [this] {
    return untold_.empty() &&
           absl::c_all_of(applicants_, [](const auto& each) { return each.second.refusal.ok(); });
  };
  mutex_.AwaitWithDeadline(absl::Condition(&told), deadline);
}

void Coordinator::AwaitCheckpointWritten(absl::Time deadline) {
  const absl::MutexLock lock(&mutex_);
  const auto written = [this] { return !job_ || !job_->IsSaving(); };
  mutex_.AwaitWithDeadline(absl::Condition(&written), deadline);
}

absl::Status Coordinator::Apply(const proto::CoordinatorRequest& request, absl::Time now) {
  const proto::Join& join = request.join();
  if (join.protocol() != kProtocolVersion) {
    const absl::Status refusal =
        Differ(absl::StrCat("worker ", request.rank(), " speaks version ", join.protocol(),
                            " of the protocol, and the server version ", kProtocolVersion,
                            ". Run one release of Gradwire everywhere"));
    // They would only wait for it in vain.
    for (auto& [token, each] : applicants_) each.refusal.Update(job_ ? absl::OkStatus() : refusal);
    return refusal;
  }
  const proto::JobSpec& spec = join.spec();
  if (spec.workers() > kMaxWorkers || request.rank() >= spec.workers() ||
      spec.min_workers() > spec.workers() || join.token() == 0 || join.timeout_millis() <= 0) {
    return Invalid("worker ", request.rank(), " of ", spec.workers(),
                   " needs a rank and a minimum in range, a token and a timeout");
  }
  if (const std::optional<uint32_t> member =
          job_ ? job_->MemberOf(request.rank(), join.token()) : std::nullopt;
      member && job_) {
    job_->Receive(AsMember(request.rank(), *member), now);
    return absl::OkStatus();
  }
  if (applicants_.size() >= size_t{2} * kMaxWorkers)
    return absl::ResourceExhaustedError("too many workers are waiting to join");
  applicants_.try_emplace(join.token(), Applicant{request, now}).first->second.last_contact = now;
  return absl::OkStatus();
}

void Coordinator::Advance(absl::Time now) {
  for (auto each = applicants_.begin(); each != applicants_.end();) {
    const bool silent = now - each->second.last_contact > Silence(each->second.request.join());
    each = silent ? applicants_.erase(each) : std::next(each);
  }
  if (job_) job_->Advance(now);
  if (job_ && !job_->end().ok()) {
    ends_.emplace_back(job_->id(), job_->end());
    if (ends_.size() > kEndsKept) ends_.pop_front();
    untold_ = job_->Present();
    job_.reset();
  }
  job_ ? FillVacancies(now) : Assemble(now);
}

void Coordinator::FillVacancies(absl::Time now) {
  for (auto each = applicants_.begin(); job_ && each != applicants_.end();) {
    Applicant& applicant = each->second;
    const uint32_t rank = applicant.request.rank();
    if (job_->HasVacancy(rank) || rank >= job_->spec().workers()) {
      applicant.refusal.Update(Differ(
          SpecDifference(job_->spec(), rank == 0 ? 1 : 0, applicant.request.join().spec(), rank)));
      if (applicant.refusal.ok()) {
        job_->Offer(applicant.request, now);
        each = applicants_.erase(each);
        continue;
      }
    } else if (now - applicant.since > 2 * Silence(applicant.request.join())) {
      // By now a process that this one replaces would have been given up.
      applicant.refusal.Update(RankTaken(rank));
    }
    ++each;
  }
}

void Coordinator::Assemble(absl::Time now) {
  std::multimap<uint32_t, Applicant*> by_rank;
  for (auto& [token, each] : applicants_) {
    if (each.refusal.ok()) by_rank.emplace(each.request.rank(), &each);
  }
  if (by_rank.empty()) return;
  const proto::Join& terms = by_rank.begin()->second->request.join();
  std::vector<const proto::CoordinatorRequest*> founders;
  absl::Status problem;
  absl::Duration waited;
  bool same_size = true;
  for (const auto& [rank, each] : by_rank) {
    waited = std::max(waited, now - each->since);
    same_size &= each->request.join().spec().workers() == terms.spec().workers();
    if (founders.empty() || founders.back()->rank() != rank) {
      founders.push_back(&each->request);
      continue;
    }
    // One of the two may be dead, and will then fall silent.
    const absl::Time both_since = std::max(each->since, by_rank.lower_bound(rank)->second->since);
    if (now - both_since > 1.5 * Silence(terms)) problem.Update(RankTaken(rank));
  }
  const bool late = waited > absl::Milliseconds(terms.recovering() ? terms.timeout_millis()
                                                                   : terms.start_timeout_millis());
  const bool enough =
      founders.size() == by_rank.size() &&
      (founders.size() == terms.spec().workers() ||
       (late && terms.recovering() && founders.size() >= terms.spec().min_workers()));
  // A difference is told once all are here, so that none is left waiting.
  if (!enough && !late && same_size && problem.ok()) return;

  problem.Update(FirstDifference(founders));
  if (problem.ok() && !enough) {
    const std::vector<uint32_t> missing = Missing(by_rank, terms.spec().workers());
    if (missing.empty()) return;
    problem = absl::FailedPreconditionError(absl::StrCat(
        NameWorkers(missing), " of ", terms.spec().workers(), " did not join within ",
        absl::FormatDuration(absl::Trunc(waited, absl::Milliseconds(100))),
        ". Check that all were started, with the same address, or raise the start timeout"));
  }
  if (problem.ok()) {
    std::random_device random;
    job_.emplace(uint64_t{random()} << 32 | random() | 1, founders, now);
  }
  for (const auto& [rank, each] : by_rank) {
    each->refusal = problem;
    if (problem.ok()) applicants_.erase(uint64_t{each->request.join().token()});
  }
}

absl::StatusOr<const proto::CoordinatorReply*> Coordinator::Answer(
    const proto::CoordinatorRequest& request) const {
  if (request.has_join()) {
    if (const std::optional<uint32_t> member =
            job_ ? job_->MemberOf(request.rank(), request.join().token()) : std::nullopt;
        member && job_) {
      return job_->Answer(AsMember(request.rank(), *member));
    }
    const auto found = applicants_.find(request.join().token());
    if (found == applicants_.end() || found->second.refusal.ok()) return nullptr;
    return found->second.refusal;
  }
  if (job_ && job_->id() == request.job()) return job_->Answer(request);
  for (const auto& [job, end] : ends_) {
    if (job == request.job()) return end;
  }
  return absl::NotFoundError("it does not know this job, so it has probably been restarted");
}

}  // namespace gradwire
