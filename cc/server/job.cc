#include "cc/server/job.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cc/base/errors.h"
#include "cc/kernels/philox.h"
#include "cc/plan/decision.h"
#include "cc/plan/pace.h"
#include "cc/plan/plan.h"
#include "cc/plan/view.h"

namespace gradwire {
namespace {

// A worker that has run out of data is told nothing until the others finish, however long that is.
constexpr size_t kNewsKept = 256;
constexpr size_t kEpochsKept = 16;

std::string Purpose(const proto::CoordinatorRequest& request) {
  if (request.has_gather()) return request.gather().purpose();
  if (request.has_leave()) return "leaving";
  return request.vote().kind() == proto::Vote::SETTLE ? "in the last exchange" : "in a step";
}

bool InBackground(const proto::CoordinatorRequest& request) {
  return !request.gather().background_members().empty();
}

// Whether the worker is as its last step left it, and can simply ask again.
bool Yields(const proto::CoordinatorRequest& request) {
  const proto::Vote::Kind kind = request.vote().kind();
  return request.has_vote() ? kind == proto::Vote::STEP || kind == proto::Vote::CHECK
                            : request.gather().yields();
}

void Contribute(const proto::CoordinatorRequest& request, proto::CoordinatorReply& reply) {
  proto::Contribution& each = *reply.add_gathered();
  each.set_rank(request.rank());
  each.set_member(request.member());
  each.set_payload(request.gather().payload());
}

// Returns the first tensor whose rates differ by more than two machines' libraries might round.
std::optional<int> FirstOtherRate(const proto::Vote& a, const proto::Vote& b) {
  constexpr double kTolerance = 1e-6;
  for (int i = 0; i < std::min(a.rates_size(), b.rates_size()); ++i) {
    if (std::isnan(a.rates(i)) != std::isnan(b.rates(i)) ||
        std::abs(a.rates(i) - b.rates(i)) > kTolerance * std::abs(a.rates(i)))
      return i;
  }
  return std::nullopt;
}

std::string RateOn(uint32_t rank, double rate) {
  return absl::StrCat(std::isnan(rate) ? "is frozen" : absl::StrCat("has the learning rate ", rate),
                      " on worker ", rank);
}

}  // namespace

std::string NameWorkers(absl::Span<const uint32_t> ranks) {
  constexpr size_t kShown = 16;
  return absl::StrCat(
      ranks.size() == 1 ? "worker " : "workers ", absl::StrJoin(ranks.subspan(0, kShown), ", "),
      ranks.size() > kShown ? absl::StrCat(" and ", ranks.size() - kShown, " more") : "");
}

Job::Job(uint64_t id, absl::Span<const proto::CoordinatorRequest* const> founders, absl::Time now)
    : id_(id),
      terms_(founders[0]->join()),
      silence_(absl::Milliseconds(terms_.timeout_millis()) / 2),
      start_(now),
      members_(spec().workers()),
      last_progress_(now),
      last_contact_(now),
      hearing_(now) {
  for (uint32_t rank = 0; rank < members_.size(); ++rank) members_[rank].rank = rank;
  std::vector<Host> hosts;
  hosts.reserve(spec().servers() + founders.size());
  for (int place = 0; place < static_cast<int>(spec().servers()); ++place)
    hosts.push_back(
        HostOfServer(place, place < terms_.servers_size() ? terms_.servers(place) : "", 1));
  for (const proto::CoordinatorRequest* each : founders) {
    Member& member = Seat(*each, now);
    epoch_members_ += DeriveKey(member.id, 0);
    member.is_listed = spec().two_copies();
    if (spec().servers() == 0 || member.is_listed)
      hosts.push_back(HostOfWorker(member.rank, member.id, each->join()));
  }
  view_ = FirstView(id, hosts, spec().servers() > 0 ? spec().servers() : spec().workers(),
                    spec().two_copies());
  for (Member* each : With(Member::State::kOffered)) Welcome(*each, nullptr, now);
}

void Job::Fail(const absl::Status& why) {
  if (end_.ok() || absl::IsOutOfRange(end_)) end_ = why;
}

std::set<uint32_t> Job::Present() const {
  std::set<uint32_t> ids;
  for (const Member& each : members_) {
    if (each.state != Member::State::kGone) ids.insert(each.id);
  }
  return ids;
}

void Job::Summon() {
  if (!std::exchange(summoned_, true)) summons_.set_summons(summons_.summons() + 1);
}

bool Job::HasVacancy(uint32_t rank) const {
  return rank < members_.size() && members_[rank].state == Member::State::kGone;
}

bool Job::Outlived(uint32_t rank, absl::Time time, absl::Duration margin) const {
  if (rank >= members_.size() || HasVacancy(rank)) return false;
  const Member& member = members_[rank];
  return member.last_contact >= time + margin ||
         (member.state == Member::State::kLeft && member.last_told >= time);
}

bool Job::HasOffers() const {
  return absl::c_any_of(members_,
                        [](const Member& each) { return each.state == Member::State::kOffered; });
}

void Job::Offer(const proto::CoordinatorRequest& join, absl::Time now) {
  const Member& before = members_[join.rank()];
  const bool was_missed = before.was_missed;
  Seat(join, now).was_missed = was_missed;
  Advance(now);
}

std::optional<uint32_t> Job::MemberOf(uint32_t rank, uint64_t token) const {
  if (rank >= members_.size() || members_[rank].token != token) return std::nullopt;
  return members_[rank].id;
}

uint64_t Job::SpentToken(uint32_t rank) const {
  return members_[rank].welcomed ? members_[rank].token : 0;
}

bool Job::Receive(const proto::CoordinatorRequest& request, absl::Time now) {
  if (request.has_report()) Follow(request.report().view());
  if (!Answer(request).ok()) return request.has_report();
  Member& member = members_[request.rank()];
  member.welcomed |= request.job() == id_;
  member.last_contact = now;
  // One that waits to join must not keep a job alive whose members have all died.
  if (member.state != Member::State::kOffered || !spec().two_copies()) last_contact_ = now;
  member.last_heard = hearing_.Read(now, silence_ / 4);
  while (!unapplied_.empty() && unapplied_.front().version() <= request.applied())
    unapplied_.pop_front();

  if (request.fail().server_restarted()) {
    end_ = absl::NotFoundError(request.fail().reason());
  } else if (request.fail().has_dead_shard()) {
    TakeDeath(request.fail());
  } else if (request.has_fail()) {
    GiveUp(member, absl::StrCat("failed: ", request.fail().reason()));
  } else if (request.has_summon()) {
    Summon();
  } else if (!request.has_report()) {
    const bool owed = member.state == Member::State::kActive && !member.main.waiting();
    const bool meets = request.has_vote() || request.has_gather() || request.has_leave();
    if (!meets || !Take(request, member, now)) return false;
    if (awaited_ > 1 && owed && member.state == Member::State::kActive && member.main.waiting() &&
        !request.gather().doubtful() && !summoned_ && end_.ok()) {
      --awaited_;
      return false;
    }
  }
  Advance(now);
  return true;
}

void Job::TakeDeath(const proto::CoordinatorRequest::Fail& report) {
  if (spec().servers() > 0) {
    Fail(absl::FailedPreconditionError(report.reason()));
  } else if (report.dead_shard() < members_.size()) {
    GiveUp(members_[report.dead_shard()], report.reason());
  }
}

bool Job::Take(const proto::CoordinatorRequest& request, Member& member, absl::Time now) {
  Lane& lane = InBackground(request) ? member.background : member.main;
  if (member.state == Member::State::kOffered ||
      (lane.request && request.serial() <= lane.request->serial()))
    return false;
  if (Repay(member, lane, std::exchange(lane, {request, std::nullopt, now}).owed, now)) return true;
  if (&lane != &member.main) return true;
  if (request.gather().attends()) {
    Summon();
    return true;
  }
  member.state = request.gather().finishing() ? Member::State::kFinishing : Member::State::kActive;
  if (request.has_leave()) member.state = Member::State::kLeft;
  if (!request.has_vote()) return true;
  const bool is_decided = std::exchange(member.is_decided, false);
  if (summoned_ && Yields(request) && !is_decided) {
    lane.answer.emplace(summons_).set_yielded(true);
    return true;
  }
  Note(member);
  if (!AgreeOnData(member) || !VotesAlone(member)) return true;
  last_progress_ = now;
  if (!member.vote.has_not_finite() && !is_decided)
    Decide({&member}, With(Member::State::kActive).size());
  return true;
}

void Job::Advance(absl::Time now) {
  awaited_ = 0;
  for (Member& each : members_) {
    if (each.state == Member::State::kGone || each.is_listed ||
        hearing_.now() - each.last_heard <= silence_)
      continue;
    GiveUp(each, absl::StrCat("sent nothing for ", absl::FormatDuration(silence_),
                              ". It may have been killed or frozen, or its link cut; see its log"));
  }
  if (!end_.ok()) return;
  const Members active = With(Member::State::kActive);
  const Members finishing = With(Member::State::kFinishing);
  if (active.empty() && finishing.empty()) {
    const Member& last = *absl::c_max_element(
        members_, [](const Member& a, const Member& b) { return a.last_contact < b.last_contact; });
    end_ = With(Member::State::kLeft).empty()
               ? absl::Status(
                     // With two copies, NotFound would have another coordinator take over.
                     spec().two_copies() ? absl::StatusCode::kFailedPrecondition
                                         : absl::StatusCode::kNotFound,
                     absl::StrCat("no worker of the job is left. Worker ", last.rank, " ",
                                  last.why_gone))
               : absl::OutOfRangeError("the job has finished");
    return;
  }
  if (summoned_ && ServeSummons(now)) return;
  SettleDoubts(active, now);
  if (spec().staleness() != 0) Release(active, now);
  Meet(active.empty() ? finishing : active, now);
  MeetInBackground();
  CheckDeadline(now);
  if (spec().staleness() == 0 && absl::c_none_of(members_, IsInDoubt)) {
    awaited_ = absl::c_count_if(members_, [](const Member& each) {
      return each.state == Member::State::kActive && !each.main.waiting();
    });
  }
}

bool Job::IsInDoubt(const Member& member) {
  return member.main.waiting() && member.main.request && member.main.request->gather().doubtful();
}

absl::StatusOr<const proto::CoordinatorReply*> Job::Answer(
    const proto::CoordinatorRequest& request) const {
  if (request.rank() >= members_.size()) return Invalid("the job has no worker ", request.rank());
  const Member& member = members_[request.rank()];
  if (member.id != request.member() ||
      (request.has_report() && request.report().join().token() != member.token))
    return absl::AbortedError("another process has taken this worker's place");
  if (member.state == Member::State::kGone) {
    return absl::Status(
        member.refused ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kAborted,
        absl::StrCat("the job has gone on without worker ", member.rank, ", which ",
                     member.why_gone));
  }
  if (request.has_report()) return &proto::CoordinatorReply::default_instance();
  if (request.has_summon() ||
      (request.has_heartbeat() && summoned_ && request.heartbeat().summons() < summons_.summons()))
    return &summons_;
  const Lane& lane = InBackground(request) ? member.background : member.main;
  if (request.has_heartbeat() || !lane.request || !lane.answer ||
      lane.request->serial() != request.serial())
    return nullptr;
  return &*lane.answer;
}

void Job::Describe(absl::Time now, proto::JobStatus& status) const {
  status.set_state("training");
  if (spec().two_copies()) *status.mutable_view() = view_;
  for (const Member& each : members_) {
    proto::JobStatus::Worker& worker = *status.add_workers();
    worker.set_rank(each.rank);
    worker.set_state(std::array{"gone", "joining", "training", "finished",
                                "finished"}[static_cast<size_t>(each.state)]);
    // A vote comes before its own step is counted.
    const bool stepped = each.vote.push() > 0 && each.vote.kind() != proto::Vote::SETTLE &&
                         !each.vote.has_not_finite();
    worker.set_steps(std::min(each.vote.position().steps(), int64_t{1} << 62) + (stepped ? 1 : 0));
    status.set_steps(std::max(status.steps(), worker.steps()));
    if (each.id == 0) continue;
    worker.set_silent_seconds(absl::ToDoubleSeconds(now - each.last_contact));
    if (each.state != Member::State::kGone && each.main.request && !each.main.answer) {
      worker.set_waiting_in(each.state == Member::State::kOffered ? "joining"
                                                                  : Purpose(*each.main.request));
      worker.set_waiting_seconds(absl::ToDoubleSeconds(now - each.main.since));
    }
    worker.set_total_wait_seconds(absl::ToDoubleSeconds(each.waited));
    *worker.mutable_traffic() = each.vote.traffic();
  }
}

Job::Member& Job::Seat(const proto::CoordinatorRequest& join, absl::Time now) {
  // Its answer is that of a request with the serial 0.
  return members_[join.rank()] = {Member::State::kOffered,
                                  join.rank(),
                                  next_member_++,
                                  join.join().token(),
                                  join.join().address(),
                                  "",
                                  now,
                                  hearing_.now(),
                                  {proto::CoordinatorRequest(), std::nullopt, now},
                                  {},
                                  news_count_};
}

Job::Members Job::With(Member::State state) {
  Members found;
  for (Member& each : members_) {
    if (each.state == state) found.push_back(&each);
  }
  return found;
}

bool Job::VotesAlone(const Member& member) const {
  return spec().staleness() != 0 && member.main.request && !member.main.answer &&
         member.main.request->has_vote() && member.vote.kind() == proto::Vote::STEP;
}

void Job::Tell(Member& member, proto::CoordinatorReply reply, absl::Time now) {
  // An answer that is owed has its own.
  if (reply.decisions().empty())
    reply.mutable_decisions()->Assign(unapplied_.begin(), unapplied_.end());
  const size_t untold = news_count_ - std::exchange(member.news_told, news_count_);
  if (untold > news_.size())
    reply.add_news(
        absl::StrCat("Of the job's news, ", untold - news_.size(), " lines are left out."));
  for (size_t i = news_.size() - std::min(untold, news_.size()); i < news_.size(); ++i)
    reply.add_news(news_[i]);
  member.state = Member::State::kActive;
  member.last_told = now;
  AddMemo(member, reply);
  member.main.answer = std::move(reply);
  member.waited += now - member.main.since;
  last_progress_ = now;
}

void Job::TellAll(const Members& members, proto::CoordinatorReply reply, absl::Time now) {
  MarkMeeting(members, reply);
  // All must hear the same, even those whom the next coordinator tells.
  reply.set_partial_checkpoint(partial_checkpoint_);
  for (Member* each : members) Tell(*each, reply, now);
}

void Job::Welcome(Member& member, const proto::Vote* under_way, absl::Time now) {
  proto::CoordinatorReply reply;
  proto::Welcome& welcome = *reply.mutable_welcome();
  welcome.set_job(id_);
  welcome.set_member(member.id);
  welcome.set_epoch(epoch_);
  *welcome.mutable_view() = view_;
  if (under_way != nullptr) {
    const proto::Position& position = under_way->position();
    *welcome.mutable_position() = *member.vote.mutable_position() = position;
    welcome.set_data_position(under_way->data_position());
    member.clock = std::clamp<int64_t>(position.attempts(), 0, int64_t{1} << 62);
    member.newcomer = member.unproven = true;
    Announce(absl::StrCat("Worker ", member.rank, " has joined at step ", position.steps(), "."));
  }
  Tell(member, std::move(reply), now);
}

void Job::GiveUp(Member& member, const std::string& why) {
  const bool was_offered =
      std::exchange(member.state, Member::State::kGone) == Member::State::kOffered;
  member.why_gone = why;
  if (was_offered) return;
  if (spec().servers() > 0 || spec().two_copies()) {
    Announce(absl::StrCat("Worker ", member.rank, " ", why, ". The job goes on without it."));
    return;
  }
  end_.Update(absl::FailedPreconditionError(absl::StrCat(
      "worker ", member.rank, " ", why,
      ". It hosted a shard, so the job cannot go on. A restart resumes from the last checkpoint")));
}

void Job::Announce(std::string line) {
  news_.push_back(std::move(line));
  ++news_count_;
  if (news_.size() > kNewsKept) news_.pop_front();
}

void Job::Note(Member& voter) {
  if (!voter.main.request) return;
  voter.vote = voter.main.request->vote();
  voter.newcomer = false;
  const int64_t attempts =
      std::clamp<int64_t>(voter.vote.position().attempts(), 0, int64_t{1} << 62);
  voter.clock = attempts + (voter.vote.kind() == proto::Vote::SETTLE ? 0 : 1);
  if (voter.vote.wants_checkpoint() && voter.clock > save_at_) {
    save_at_ = voter.clock;
    eventful_version_ = version_ + 1;
    // With staleness, every other worker must be told before it gets there.
    for (const Member* each : With(Member::State::kActive))
      save_at_ = std::max(save_at_, each->clock + (spec().staleness() == 0 ? 0 : 1));
  }
}

bool Job::AgreeOnData(Member& voter) {
  const uint32_t own = voter.vote.data_fingerprint();
  if (own == 0) return true;
  const auto [first, rank] =
      data_.try_emplace(voter.vote.data_epoch(), own, voter.rank).first->second;
  if (data_.size() > kEpochsKept) data_.erase(data_.begin());
  if (own == first) return true;
  Differ(
      voter,
      absl::FailedPreconditionError(absl::StrCat(
          "the training data, or its order, is not the same on workers ",
          std::min(rank, voter.rank), " and ", std::max(rank, voter.rank),
          ", though each takes only its share of it. Give all the same data and batch size, and "
          "split and shuffle it from the seed, as Gradwire.randomSplit does. A worker's own data "
          "needs neither fit nor shard. To go on regardless, say optAllowDataChange(true)")));
  return false;
}

// A worker that has just joined must not end the others' run.
void Job::Differ(Member& member, const absl::Status& difference) {
  if (member.unproven) {
    member.refused = true;
    GiveUp(member, absl::StrCat("had joined late and differed in ", difference.message()));
  } else {
    end_ = Annotate("the workers differ", difference);
  }
}

// Returns true once all have come.
bool Job::ServeSummons(absl::Time now) {
  Members called;
  for (Member& each : members_) {
    if (each.state != Member::State::kActive && each.state != Member::State::kFinishing) continue;
    called.push_back(&each);
    if (VotesAlone(each)) {
      Tell(each, Verdict({&each}), now);  // Its push has been decided already.
    } else if (each.main.request && !each.main.answer && Yields(*each.main.request)) {
      each.main.answer.emplace(summons_).set_yielded(true);
    }
  }
  if (!absl::c_all_of(called, [](const Member* each) { return each->main.attending(); }))
    return false;
  proto::CoordinatorReply reply = summons_;
  for (const Member* each : called) {
    if (each->main.request) Contribute(*each->main.request, reply);
  }
  TellAll(called, std::move(reply), now);
  summoned_ = false;
  return true;
}

void Job::Decide(const Members& voters, uint32_t members) {
  proto::Decision& decision = unapplied_.emplace_back();
  decision.set_version(++version_);
  decision.set_members(members);
  decision.set_epoch(epoch_);
  decision.set_settles(voters[0]->vote.kind() == proto::Vote::SETTLE);
  decision.set_coarse(
      absl::c_all_of(voters, [](const Member* each) { return each->vote.coarse(); }));
  *decision.mutable_position() = voters[0]->vote.position();
  decision.mutable_position()->clear_pace();
  decision.mutable_position()->clear_choice();
  for (const Member* each : voters) {
    proto::PushId push;
    push.set_rank(each->rank);
    push.set_member(each->id);
    push.set_serial(each->vote.push());
    AddPush(push, decision);
  }
}

proto::CoordinatorReply Job::Verdict(const Members& voters) const {
  proto::CoordinatorReply reply;
  proto::Verdict& verdict = *reply.mutable_verdict();
  verdict.set_epoch(epoch_);
  verdict.set_save_at(save_at_);
  for (const Member& each : members_) {
    if (each.state != Member::State::kActive) verdict.add_absent(each.rank);
  }
  std::vector<absl::string_view> samples;
  for (const Member* each : voters) samples.push_back(each->vote.position().pace().sample());
  if (const std::optional<double> pace = PaceOf(samples)) verdict.set_pace(*pace);
  const auto refused =
      absl::c_find_if(voters, [](const Member* each) { return each->vote.has_not_finite(); });
  if (refused != voters.end()) {
    verdict.set_not_finite((*refused)->vote.not_finite());
    verdict.set_not_finite_rank((*refused)->rank);
  }
  return reply;
}

// With staleness, lets each worker go on that is not too far ahead.
void Job::Release(const Members& active, absl::Time now) {
  const Member* slowest = nullptr;
  for (const Member* each : active) {
    // One that is in a meeting cannot step until the others come to it.
    if (each->main.waiting() && !VotesAlone(*each)) continue;
    if (slowest == nullptr || each->clock < slowest->clock) slowest = each;
  }
  if (slowest == nullptr || Present().size() < spec().min_workers()) return;
  for (Member* each : active) {
    if (!VotesAlone(*each) ||
        (spec().staleness() != kAsynchronous && each->clock - slowest->clock > spec().staleness()))
      continue;
    // A newcomer starts with this worker's step, which no meeting has followed yet.
    if (each->clock == slowest->clock && absl::c_none_of(active, [&](const Member* other) {
          return other->main.waiting() && !VotesAlone(*other);
        })) {
      for (Member* offered : With(Member::State::kOffered)) Welcome(*offered, &each->vote, now);
    }
    Tell(*each, Verdict({each}), now);
  }
}

void Job::Meet(const Members& active, absl::Time now) {
  if (!absl::c_all_of(active, [&](const Member* each) {
        return each->main.waiting() && !each->main.attending() && !VotesAlone(*each);
      }))
    return;
  std::vector<const proto::CoordinatorRequest*> requests;
  for (const Member* each : active) {
    if (each->main.request) requests.push_back(&*each->main.request);
  }
  const proto::CoordinatorRequest& first = *requests[0];
  proto::CoordinatorReply gathered;
  for (const proto::CoordinatorRequest* each : requests) {
    if (Purpose(*each) != Purpose(first) || each->body_case() != first.body_case()) {
      Disagree(active, absl::StrCat("worker ", first.rank(), " is ", Purpose(first),
                                    " while worker ", each->rank(), " is ", Purpose(*each)));
      return;
    }
    Contribute(*each, gathered);
  }
  if (first.has_vote()) {
    CountVotes(active, now);
    return;
  }
  if (first.gather().purpose() == kSavingPurpose) {
    saving_ = true;
    partial_checkpoint_ = !With(Member::State::kFinishing).empty();
    gathered.set_checkpoint(++checkpoints_);
  }
  TellAll(active, std::move(gathered), now);
}

// A restarted worker that repeats its program's first calls must not end the others' run.
void Job::Disagree(const Members& active, const std::string& how) {
  const auto newcomer = absl::c_find_if(active, [](const Member* each) {
    return each->newcomer && !(each->main.request && each->main.request->has_vote());
  });
  if (newcomer != active.end()) {
    GiveUp(**newcomer, absl::StrCat("had joined late and did not begin with a step: ", how));
    return;
  }
  end_ = absl::FailedPreconditionError(how +
                                       ". Every worker must make these calls, in the same order");
}

// Tells a worker that is closing in doubt that it is alone in that, once another goes on.
void Job::SettleDoubts(const Members& active, absl::Time now) {
  for (Member* closing : active) {
    if (!IsInDoubt(*closing) || absl::c_none_of(active, [&](const Member* other) {
          return !IsInDoubt(*other) &&
                 (other->clock > closing->clock || (other->main.waiting() && !VotesAlone(*other)));
        })) {
      continue;
    }
    proto::CoordinatorReply reply;
    reply.add_gathered()->set_payload("the others go on");
    Tell(*closing, std::move(reply), now);
  }
}

bool Job::AgreeOnRates(const Members& voters) {
  const Member& model = **absl::c_min_element(
      voters, [](const Member* a, const Member* b) { return !a->unproven && b->unproven; });
  for (Member* each : voters) {
    const std::optional<int> tensor = FirstOtherRate(model.vote, each->vote);
    if (!tensor || *tensor >= spec().tensors_size()) continue;
    const absl::Status difference =
        AboutParameter(spec().tensors(*tensor).name(),
                       absl::FailedPreconditionError(absl::StrCat(
                           "it ", RateOn(model.rank, model.vote.rates(*tensor)), " and ",
                           RateOn(each->rank, each->vote.rates(*tensor)),
                           ". Give every worker the same schedule, and each job its own name")));
    Differ(*each, difference);
    return false;
  }
  for (Member* each : voters) each->unproven = false;
  return true;
}

// Returns those that are to be welcomed into the voters' step.
Job::Members Job::Admitted(const Members& voters) {
  const proto::Vote& first = voters[0]->vote;
  // With a delay, the voters may act on the last verdict in the step that a newcomer would share.
  if (first.kind() == proto::Vote::CHECKED ||
      (first.position().departure() != 0 && eventful_version_ == version_))
    return {};
  Members offered = With(Member::State::kOffered);
  // The steps that a lost worker took alone are made up for only if the others find it absent.
  if (spec().two_copies() && spec().local_steps() > 1 && voters.size() >= spec().min_workers()) {
    offered.erase(std::remove_if(offered.begin(), offered.end(),
                                 [](const Member* each) { return !each->was_missed; }),
                  offered.end());
  }
  return offered;
}

// Starts a new one if the members have changed.
void Job::AdvanceEpoch(const Members& offered) {
  uint64_t ids = 0;
  for (const Member& each : members_) {
    if (each.state == Member::State::kActive || absl::c_linear_search(offered, &each))
      ids += DeriveKey(each.id, 0);
  }
  // A newcomer may have the id that an earlier coordinator gave to another.
  if (std::exchange(epoch_members_, ids) != ids || !offered.empty()) {
    ++epoch_;
    eventful_version_ = version_ + 1;
  }
}

void Job::CountVotes(const Members& voters, absl::Time now) {
  if (!AgreeOnRates(voters)) return;
  const proto::Vote& first = voters[0]->vote;
  if (first.kind() != proto::Vote::SETTLE) {
    const Members offered = Admitted(voters);
    if (first.kind() != proto::Vote::CHECKED && Present().size() < spec().min_workers()) return;
    AdvanceEpoch(offered);
    for (Member* each : offered) Welcome(*each, &first, now);
  }
  const proto::CoordinatorReply reply = Verdict(voters);
  if (absl::c_any_of(voters, [&](const Member* each) { return each->vote.epoch() != epoch_; })) {
    // Nothing is decided until all have voted under the same epoch.
    for (Member* each : voters) {
      if (each->vote.epoch() != epoch_) Tell(*each, reply, now);
    }
    return;
  }
  if (!reply.verdict().has_not_finite() && first.kind() != proto::Vote::CHECK) {
    Decide(voters, voters.size());
    if (spec().two_copies()) *unapplied_.back().mutable_verdict() = reply.verdict();
  }
  for (Member& each : members_) each.was_missed = each.state != Member::State::kActive;
  TellAll(voters, reply, now);
}

void Job::MeetInBackground() {
  for (const Member& host : members_) {
    if (host.state == Member::State::kGone || !host.background.request || host.background.answer)
      continue;
    const auto& ids = host.background.request->gather().background_members();
    const absl::flat_hash_set<uint32_t> wanted(ids.begin(), ids.end());
    Members guests;
    for (Member& each : members_) {
      if (each.state != Member::State::kGone && wanted.contains(each.id)) guests.push_back(&each);
    }
    if (!absl::c_all_of(guests, [](const Member* each) { return each->background.waiting(); }))
      return;
    proto::CoordinatorReply reply;
    for (const Member* each : guests) {
      if (each->background.request) Contribute(*each->background.request, reply);
    }
    MarkMeeting(guests, reply);
    for (Member* each : guests) each->background.answer = reply;
    saving_ &= host.background.request->gather().purpose() != kSavedPurpose;
    return;
  }
}

void Job::CheckDeadline(absl::Time now) {
  absl::Time since = absl::InfiniteFuture();
  std::vector<uint32_t> awaited;
  std::vector<uint32_t> gone;
  for (const Member& each : members_) {
    if (each.state == Member::State::kGone) {
      gone.push_back(each.rank);
    } else if (!each.main.waiting()) {
      awaited.push_back(each.rank);
    } else if (each.state != Member::State::kOffered) {
      since = std::min(since, std::max(each.main.since, last_progress_));
    }
  }
  const absl::Duration idle = absl::Milliseconds(terms_.idle_timeout_millis());
  if (const size_t left = members_.size() - gone.size();
      left < spec().min_workers() && now - since > silence_) {
    end_.Update(absl::FailedPreconditionError(
        absl::StrCat("only ", left, " of the minimum of ", spec().min_workers(),
                     " workers remain, and ", NameWorkers(gone), " did not come back. Worker ",
                     gone[0], " ", members_[gone[0]].why_gone)));
  } else if (now - since > idle) {
    end_.Update(absl::FailedPreconditionError(absl::StrCat(
        "the others waited ", absl::FormatDuration(idle), " for ", NameWorkers(awaited),
        ", alive but not stepping. See its log, or raise the idle timeout")));
  }
}

}  // namespace gradwire
