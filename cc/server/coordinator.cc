#include "cc/server/coordinator.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/plan/plan.h"
#include "cc/plan/spec_difference.h"

namespace gradwire {
namespace {

constexpr size_t kEndsKept = 64;
constexpr size_t kTokensKept = 4096;
constexpr absl::Duration kLongestWait = absl::Seconds(1);

absl::Duration Timeout(const proto::Join& join) {
  return absl::Milliseconds(join.timeout_millis());
}

absl::Duration Silence(const proto::Join& join) { return Timeout(join) / 2; }

std::string NameJob(const std::string& name) {
  return name.empty() ? "a job with no name" : absl::StrCat("the job ", Quoted(name));
}

absl::Status Differ(const std::string& difference) {
  return difference.empty()
             ? absl::OkStatus()
             : absl::FailedPreconditionError(absl::StrCat("the workers differ: ", difference));
}

absl::Status HadItsSeat() { return absl::AbortedError("this worker has had its seat"); }

absl::Status RankTaken(const proto::CoordinatorRequest& claim) {
  return absl::FailedPreconditionError(absl::StrCat(
      "two live processes claim to be worker ", claim.rank(), " of ",
      NameJob(claim.join().job_name()),
      ". Give each job a name of its own (GRADWIRE_JOB, Cluster.optJobName or Cluster::job_name), "
      "and each of its processes its own rank"));
}

absl::Status TurnMissed(const proto::Join& join, const Job& job) {
  return absl::FailedPreconditionError(absl::StrCat(
      "this worker of ", NameJob(join.job_name()), " has waited ",
      absl::FormatDuration(Timeout(join)), " for its turn, and ", NameJob(job.name()),
      " is still running at that address. Give each job its own port or servers, and all the "
      "workers of one job the same name"));
}

std::string DifferenceFrom(const Job& job, const proto::CoordinatorRequest& join) {
  return SpecDifference(job.spec(), join.rank() == 0 ? 1 : 0, join.join().spec(), join.rank());
}

absl::Status FirstDifference(const std::vector<const proto::CoordinatorRequest*>& joins) {
  for (const proto::CoordinatorRequest* each : joins) {
    GRADWIRE_RETURN_IF_ERROR(Differ(SpecDifference(joins[0]->join().spec(), joins[0]->rank(),
                                                   each->join().spec(), each->rank())));
  }
  return absl::OkStatus();
}

bool IsLookout(const proto::CoordinatorRequest& request) {
  return request.has_heartbeat() && request.member() == 0;
}

absl::Status NoSuchJob() {
  return absl::NotFoundError("it does not know this job, so it has probably been restarted");
}

// The part of a request by which a Job knows a worker that has not been welcomed.
proto::CoordinatorRequest AsMember(uint32_t rank, uint32_t member) {
  proto::CoordinatorRequest request;
  request.set_rank(rank);
  request.set_member(member);
  return request;
}

}  // namespace

void Coordinator::Handle(const proto::CoordinatorRequest& request,
                         Done<proto::CoordinatorReply> done) {
  Call call{request, std::move(done), proto::CoordinatorReply()};
  bool held = false;
  Act([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::StatusOr<bool> stirred = CatchAsStatus([&] {
      mutex_.AssertHeld();
      return Receive(request);
    });
    if (!stirred.ok()) call.reply = stirred.status();
    held = stirred.ok() && !Resolve(call) && request.wait_millis() > 0;
    if (held) {
      held_.emplace(env_.Now() + std::min(absl::Milliseconds(request.wait_millis()), kLongestWait),
                    std::move(call));
    }
    return stirred.value_or(true);
  });
  if (!held) call.done(std::move(call.reply));
}

absl::StatusOr<bool> Coordinator::Receive(const proto::CoordinatorRequest& request) {
  const absl::Time now = Now();
  if (!request.has_join() && (IsLookout(request) || NewerView(request) != nullptr)) return false;
  if (request.has_join()) {
    GRADWIRE_RETURN_IF_ERROR(Apply(request, now));
  } else if (request.has_report()) {
    GRADWIRE_RETURN_IF_ERROR(Succeed(request, now));
  } else if (job_ && job_->id() == request.job() && !job_->Receive(request, now) &&
             applicants_.empty() &&
             now - advanced_ < std::min(job_->timeout(), kLongestWait) / 16) {
    // To look at every member for each request would cost a step the square of their number.
    return false;
  }
  Advance(now);
  return true;
}

bool Coordinator::Resolve(Call& call) {
  const proto::CoordinatorRequest& request = call.request;
  if (const proto::View* view = NewerView(request)) {
    *call.reply.emplace().mutable_view() = *view;
    return true;
  }
  if (IsLookout(request)) {
    call.reply = AnswerLookout(request);
    return !call.reply.ok() || !call.reply->pending();
  }
  const absl::StatusOr<const proto::CoordinatorReply*> answer = Answer(request);
  if (!answer.ok()) {
    if (applicants_.erase(request.join().token()) > 0)
      Retire(request.join().token(), answer.status());
    if (!ends_.empty() && ends_.back().job == request.job()) untold_.erase(request.member());
    call.reply = answer.status();
  } else if (*answer != nullptr) {
    call.reply = **answer;
  } else if (is_closed_) {
    call.reply = absl::UnavailableError("it is closing");
  } else {
    call.reply.emplace().set_pending(true);
    return IsCalled(request);
  }
  return true;
}

absl::StatusOr<proto::CoordinatorReply> Coordinator::AnswerLookout(
    const proto::CoordinatorRequest& request) {
  if (has_resigned_) return absl::NotFoundError("it is no longer in the job");
  if (is_closed_) return absl::UnavailableError("it is closing");
  proto::CoordinatorReply reply;
  // With one copy, one worker is enough to call the rest together.
  if (request.view() > 0 ? is_leaving_ : std::exchange(wants_checkpoint_, false)) {
    reply.set_summons(1);
  } else {
    reply.set_pending(true);
  }
  return reply;
}

const proto::View* Coordinator::NewerView(const proto::CoordinatorRequest& request) const {
  const proto::View& view = job_ && job_->id() == request.job() ? job_->view() : succession_.view();
  const bool needs_it = !request.has_join() && !request.has_fail();
  return needs_it && view.job() == request.job() && view.number() > request.view() ? &view
                                                                                   : nullptr;
}

absl::Status Coordinator::Succeed(const proto::CoordinatorRequest& report, absl::Time now) {
  GRADWIRE_RETURN_IF_ERROR(Succession::Check(report));
  const uint64_t reign = report.report().view().reign();
  if (job_ && job_->id() == report.job() && job_->view().reign() >= reign) {
    job_->Receive(report, now);
    return absl::OkStatus();
  }
  for (const Ending& each : ends_) {
    if (each.job == report.job() && each.reign >= reign) return absl::OkStatus();
  }
  // Whatever it coordinated before has gone on elsewhere, or has no shard here any more.
  job_.reset();
  succession_.Add(report, now);
  if (const auto all = succession_.All(); !all.empty()) {
    job_.emplace(succession_.view(), all, now);
    succession_ = {};
  }
  return absl::OkStatus();
}

void Coordinator::Act(absl::FunctionRef<bool()> change) {  // NOLINT(misc-no-recursion): by a timer.
  std::vector<Call> answered;
  {
    const absl::MutexLock lock(&mutex_);
    const bool stirred = change();
    const absl::Time now = env_.Now();
    for (auto each = held_.begin(); each != held_.end() && (stirred || each->first <= now);) {
      const auto here = each++;
      if (Resolve(here->second) || here->first <= now)
        answered.push_back(std::move(held_.extract(here).mapped()));
    }
    if (alarm_ <= now) alarm_ = absl::InfiniteFuture();
    if (!held_.empty() && held_.begin()->first < alarm_) {
      env_.After(held_.begin()->first - now, lifeline_.Tie([this] { Act([] { return false; }); }));
      alarm_ = held_.begin()->first;
    }
  }
  for (Call& each : answered) each.done(std::move(each.reply));
}

proto::JobStatus Coordinator::Describe() {
  Act([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Advance(Now());
    return true;
  });
  const absl::MutexLock lock(&mutex_);
  const absl::Time now = clock_.now();
  proto::JobStatus status;
  if (!ends_.empty()) status.set_last_end(ends_.back().status.message());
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

void Coordinator::AskToLeave() {
  Act([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    is_leaving_ = true;
    wants_checkpoint_ = !job_;
    if (job_ && !job_->spec().two_copies()) job_->Summon();
    Advance(Now());
    return true;
  });
}

void Coordinator::Resign() {
  Act([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return has_resigned_ = true; });
}

void Coordinator::Close() {
  Act([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return is_closed_ = true; });
}

void Coordinator::AwaitAllTold(absl::Duration longest) {
  const absl::MutexLock lock(&mutex_);
  const auto told = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return untold_.empty() &&
           absl::c_all_of(applicants_, [](const auto& each) { return each.second.refusal.ok(); });
  };
  env_.AwaitFor(mutex_, told, longest);
}

bool Coordinator::AwaitCheckpointWritten(absl::Duration longest) {
  const absl::MutexLock lock(&mutex_);
  const auto written = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !job_ || !job_->IsSaving();
  };
  return env_.AwaitFor(mutex_, written, longest);
}

bool Coordinator::Applicant::Answers() {
  if (roll_call == RollCall::kNotCalled) roll_call = RollCall::kCalled;
  return roll_call == RollCall::kAnswered;
}

absl::Time Coordinator::Now() {
  // Heartbeats come sixteen times in a timeout, if that is more than once a second.
  const absl::Duration longest_gap = 1.5 * kLongestWait;
  return clock_.Read(env_.Now(), job_ ? std::min(longest_gap, job_->timeout() / 8) : longest_gap);
}

absl::Status Coordinator::Apply(const proto::CoordinatorRequest& request, absl::Time now) {
  const proto::Join& join = request.join();
  if (join.protocol() != kProtocolVersion) {
    const absl::Status refusal =
        Differ(absl::StrCat("worker ", request.rank(), " speaks version ", join.protocol(),
                            " of the protocol, and the server version ", kProtocolVersion,
                            ". Run one release of Gradwire everywhere"));
    // They would only wait for it in vain.
    if (!job_) RefuseAll(join.job_name(), refusal);
    return refusal;
  }
  const proto::JobSpec& spec = join.spec();
  if (request.job() != 0 && request.job() != (job_ ? job_->id() : succession_.view().job()))
    return NoSuchJob();
  if (std::max(spec.workers(), spec.servers()) > kMaxWorkers || request.rank() >= spec.workers() ||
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
  // Repeats could otherwise answer a roll call, and pass for a second process of that rank.
  for (const auto& [token, answer] : spent_tokens_) {
    if (token == join.token()) return answer;
  }
  if (applicants_.size() >= size_t{2} * kMaxWorkers)
    return absl::ResourceExhaustedError("too many workers are waiting to join");
  const auto [found, is_new] = applicants_.try_emplace(join.token(), Applicant{request, now});
  Applicant& applicant = found->second;
  applicant.last_contact = now;
  applicant.request.set_job(request.job());
  if (applicant.roll_call == Applicant::RollCall::kCalled)
    applicant.roll_call = Applicant::RollCall::kAnswered;
  if (is_new && !job_) {
    for (auto& [token, each] : applicants_) each.roll_call = Applicant::RollCall::kNotCalled;
  }
  return absl::OkStatus();
}

// Workers that are all frozen hold nobody up, unless another job is waiting. With two copies they
// are also silent while they change the view.
absl::Duration Coordinator::LongestSilence(const Job& job) const {
  if (!job.spec().two_copies()) return job.timeout() / (applicants_.empty() ? 1 : 2);
  if (applicants_.size() >= job.spec().workers()) return job.timeout() / 2;
  return job.timeout() * (applicants_.empty() && !job.HasOffers() ? 3 : 1);
}

void Coordinator::Advance(absl::Time now) {
  advanced_ = now;
  for (auto each = applicants_.begin(); each != applicants_.end();) {
    const bool silent = now - each->second.last_contact > Silence(each->second.request.join());
    each = silent ? applicants_.erase(each) : std::next(each);
  }
  if (const absl::Status overdue = succession_.CheckDeadline(now); !overdue.ok()) {
    NoteEnd(succession_.view(), overdue);
    succession_ = {};
  }
  if (job_) {
    job_->Advance(now);
    const absl::Duration longest = LongestSilence(*job_);
    if (now - job_->last_contact() > longest) {
      job_->Fail(absl::NotFoundError(
          absl::StrCat("no worker of the job sent anything for ", absl::FormatDuration(longest),
                       ". All were killed or frozen, or the first server's link was cut")));
    }
    RefuseDoubles(*job_);
  }
  if (job_ && job_->end().ok()) FillVacancies(*job_, now);
  if (job_ && !job_->end().ok()) {
    untold_ = job_->Present();
    NoteEnd(job_->view(), job_->end());
    for (uint32_t rank = 0; job_ && rank < job_->spec().workers(); ++rank)
      Retire(job_->SpentToken(rank), HadItsSeat());
    job_.reset();
  }
  if (job_) return;
  std::map<std::string, ByRank> by_name;
  for (auto& [token, each] : applicants_) {
    if (each.refusal.ok() && each.request.job() == 0)
      by_name[each.job_name()].emplace(each.request.rank(), &each);
  }
  for (const auto& [name, by_rank] : by_name) {
    if (!job_) Assemble(by_rank, now);
  }
}

void Coordinator::NoteEnd(const proto::View& view, const absl::Status& why) {
  ends_.push_back({view.job(), view.reign(), why});
  if (ends_.size() > kEndsKept) ends_.pop_front();
}

void Coordinator::Retire(uint64_t token, const absl::Status& answer) {
  if (token != 0) spent_tokens_.emplace_back(token, answer);
  if (spent_tokens_.size() > kTokensKept) spent_tokens_.pop_front();
}

void Coordinator::RefuseAll(const std::string& job_name, const absl::Status& why) {
  for (auto& [token, each] : applicants_) {
    if (each.job_name() == job_name) each.refusal.Update(why);
  }
}

// A process that could have had a live worker's seat shows that two jobs cannot be told apart. If
// it comes as the job starts, they may have swapped workers already.
void Coordinator::RefuseDoubles(Job& job) {
  for (auto& [token, each] : applicants_) {
    const bool at_start = each.since - job.start() < job.timeout();
    // Later on, a name says that this is a replacement, which may come before the worker has gone.
    if (job.spec().workers() == 1 || each.job_name() != job.name() ||
        !(at_start || job.name().empty()) || !each.refusal.ok() || each.unlike_job == job.id() ||
        !each.Answers() || !job.Outlived(each.request.rank(), each.since, job.timeout() / 8))
      continue;
    if (!DifferenceFrom(job, each.request).empty()) {
      each.unlike_job = job.id();
      continue;
    }
    each.refusal = RankTaken(each.request);
    if (!at_start) continue;
    job.Fail(Annotate("this job may have been given another's workers", each.refusal));
    RefuseAll(job.name(), each.refusal);
  }
}

void Coordinator::FillVacancies(Job& job, absl::Time now) {
  for (auto each = applicants_.begin(); job.end().ok() && each != applicants_.end();) {
    Applicant& applicant = each->second;
    const proto::CoordinatorRequest& request = applicant.request;
    // By this time, a job or a worker that the applicant replaces would have fallen silent.
    const absl::Time limit = applicant.since + Timeout(request.join());
    if (!applicant.refusal.ok()) {
      // It has yet to hear.
    } else if (applicant.job_name() != job.name()) {
      if (job.last_contact() > limit)
        RefuseAll(applicant.job_name(), TurnMissed(request.join(), job));
    } else if (job.HasVacancy(request.rank()) || request.rank() >= job.spec().workers()) {
      applicant.refusal = Differ(DifferenceFrom(job, request));
      // With two copies it must have found the job in the store, to which it is to add itself.
      if (applicant.refusal.ok() && (!job.spec().two_copies() || request.job() == job.id())) {
        Retire(job.SpentToken(request.rank()), HadItsSeat());
        job.Offer(request, now);
        each = applicants_.erase(each);
        continue;
      }
    } else if (job.Outlived(request.rank(), limit, absl::ZeroDuration())) {
      applicant.refusal = RankTaken(request);
    }
    ++each;
  }
}

void Coordinator::Assemble(const ByRank& by_rank, absl::Time now) {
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
    if (now - both_since > 1.5 * Silence(terms)) problem.Update(RankTaken(each->request));
  }
  const bool late = waited > absl::Milliseconds(terms.recovering() ? terms.timeout_millis()
                                                                   : terms.start_timeout_millis());
  const bool may_lack_some =
      terms.recovering() && terms.spec().servers() > 0 && !terms.spec().two_copies();
  const bool enough = founders.size() == by_rank.size() &&
                      (founders.size() == terms.spec().workers() ||
                       (late && may_lack_some && founders.size() >= terms.spec().min_workers()));
  // A difference is told once all are here, so that none is left waiting.
  if (!enough && !late && same_size && problem.ok()) return;
  // One that has died while it waited must leave its seat to the process that replaces it, and
  // must not have the next job refused.
  if ((enough || !same_size) &&
      absl::c_count_if(by_rank, [](const auto& each) { return !each.second->Answers(); }) > 0)
    return;

  problem.Update(FirstDifference(founders));
  if (problem.ok() && !enough) {
    problem = Absence(by_rank, waited);
    if (problem.ok()) return;
  }
  if (problem.ok()) job_.emplace(env_.Nonce(), founders, now);
  for (const auto& [rank, each] : by_rank) {
    each->refusal = problem;
    if (problem.ok()) applicants_.erase(uint64_t{each->request.join().token()});
  }
}

// Names the workers that have not come, if there are any.
absl::Status Coordinator::Absence(const ByRank& by_rank, absl::Duration waited) const {
  const proto::Join& terms = by_rank.begin()->second->request.join();
  std::vector<uint32_t> missing;
  for (uint32_t rank = 0; rank < terms.spec().workers(); ++rank) {
    if (by_rank.count(rank) == 0) missing.push_back(rank);
  }
  if (missing.empty()) return absl::OkStatus();
  const auto stranger = absl::c_find_if(
      applicants_, [&](const auto& each) { return each.second.job_name() != terms.job_name(); });
  return absl::FailedPreconditionError(absl::StrCat(
      NameWorkers(missing), " of ", terms.spec().workers(), " did not join within ",
      absl::FormatDuration(absl::Trunc(waited, absl::Milliseconds(100))),
      stranger == applicants_.end()
          ? ". Check that all were started, with the same address and job name, or raise the start "
            "timeout"
          : absl::StrCat(". This is ", NameJob(terms.job_name()), ", and worker ",
                         stranger->second.request.rank(), " of ",
                         NameJob(stranger->second.job_name()),
                         " has come too. Give all the workers of one job the same name")));
}

bool Coordinator::IsCalled(const proto::CoordinatorRequest& request) const {
  const auto found = applicants_.find(request.join().token());
  return found != applicants_.end() && found->second.roll_call == Applicant::RollCall::kCalled;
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
  if (request.has_report() && succession_.view().job() == request.job()) return nullptr;
  for (auto each = ends_.rbegin(); each != ends_.rend(); ++each) {
    if (each->job == request.job()) return each->status;
  }
  return NoSuchJob();
}

}  // namespace gradwire
