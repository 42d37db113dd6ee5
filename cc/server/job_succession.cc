// How a Job outlives its coordinator. Each answer carries a memo of the coordinator's few counters,
// and the workers bring their last answers to the next one. What any of them has heard, or any
// shard has seen, stands. Whatever else the last coordinator said has changed nothing that lives.

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/algorithm/container.h"
#include "cc/plan/view.h"
#include "cc/server/job.h"

namespace gradwire {
namespace {

using Reports = absl::Span<const proto::CoordinatorRequest* const>;

// Where a coordinator starts the counts that must never repeat one of an earlier coordinator's.
uint64_t FirstCount(const proto::View& view) { return view.reign() << 32; }

template <class Key>
const proto::Report& Best(Reports reports, Key key) {
  return (*absl::c_max_element(
              reports,
              [&](const auto* a, const auto* b) { return key(a->report()) < key(b->report()); }))
      ->report();
}

// No later meeting can have been held without a member, so it can have missed only the last.
std::optional<proto::CoordinatorReply> Missed(const proto::CoordinatorReply& last,
                                              const proto::CoordinatorReply& heard,
                                              uint32_t member) {
  if (last.meeting() <= heard.meeting() || !absl::c_linear_search(last.told(), member))
    return std::nullopt;
  proto::CoordinatorReply reply = last;
  reply.clear_news();
  return reply;
}

bool Names(const proto::Decision& decision, uint32_t rank) {
  return absl::c_any_of(decision.runs(), [&](const proto::Decision::Ranks& run) {
    return run.begin() <= rank && rank < run.end();
  });
}

}  // namespace

Job::Job(const proto::View& view, Reports reports, absl::Time now)
    : id_(view.job()),
      terms_(reports[0]->report().join()),
      silence_(absl::Milliseconds(terms_.timeout_millis()) / 2),
      start_(absl::InfinitePast()),
      members_(spec().workers()),
      next_member_(view.last_member() + 1),
      view_(view),
      sequence_(FirstCount(view)),
      checkpoints_(FirstCount(view)),
      last_progress_(now),
      last_contact_(now),
      hearing_(now) {
  for (uint32_t rank = 0; rank < members_.size(); ++rank) {
    members_[rank].rank = rank;
    members_[rank].why_gone = "was lost before this coordinator took over";
  }
  const proto::Memo& memo =
      Best(reports, [](const proto::Report& each) { return each.memo().sequence(); }).memo();
  TakeMemo(memo);

  std::vector<const proto::CoordinatorRequest*> present;
  std::map<uint64_t, proto::Decision> standing;
  uint64_t applied = 0;
  for (const proto::CoordinatorRequest* each : reports) {
    const auto rank = static_cast<int>(each->rank());
    if (rank >= memo.members_size() || memo.members(rank) != each->member()) continue;
    present.push_back(each);
    Reseat(*each, now);
    applied = std::max(applied, each->applied());
    for (const proto::Decision& decision : each->report().decisions()) {
      if (!standing[decision.version()].has_clip_factor()) standing[decision.version()] = decision;
    }
  }
  TakeDecisions(standing, applied);

  const proto::CoordinatorReply& meeting =
      Best(reports, [](const proto::Report& each) { return each.meeting().meeting(); }).meeting();
  const proto::CoordinatorReply& background = Best(reports, [](const proto::Report& each) {
                                                return each.background_meeting().meeting();
                                              }).background_meeting();
  for (const proto::CoordinatorRequest* each : present) {
    const proto::Report& report = each->report();
    Member& member = members_[each->rank()];
    member.main.owed = Missed(meeting, report.meeting(), member.id);
    member.background.owed = Missed(background, report.background_meeting(), member.id);
    for (auto later = standing.upper_bound(report.memo().version());
         later != standing.end() && !member.main.owed; ++later) {
      if (Names(later->second, member.rank)) OweDecision(member, later->second);
    }
  }
  summons_.set_summons(Best(reports, std::mem_fn(&proto::Report::summons)).summons());
  summoned_ = summons_.summons() >
              Best(reports, std::mem_fn(&proto::Report::summons_served)).summons_served();
}

void Job::TakeMemo(const proto::Memo& memo) {
  epoch_ = memo.epoch();
  epoch_members_ = memo.epoch_members();
  version_ = memo.version();
  save_at_ = memo.save_at();
  if (memo.has_eventful_version()) eventful_version_ = memo.eventful_version();
  // There may have been one that only the dead have heard of.
  partial_checkpoint_ = spec().has_checkpoint_every_steps();
}

void Job::TakeDecisions(const std::map<uint64_t, proto::Decision>& standing, uint64_t applied) {
  if (standing.empty()) return;
  if (const proto::Decision& last = standing.rbegin()->second; last.version() > version_) {
    eventful_version_ = version_ = last.version();
    save_at_ = std::max(save_at_, last.verdict().save_at());
    if (last.epoch() > epoch_) epoch_members_ = 0;
    epoch_ = std::max(epoch_, last.epoch());
  }
  for (auto each = standing.upper_bound(applied); each != standing.end(); ++each)
    unapplied_.push_back(each->second);
}

void Job::Reseat(const proto::CoordinatorRequest& report, absl::Time now) {
  const proto::Memo& memo = report.report().memo();
  const auto answered = [&](uint64_t serial) {
    Lane lane{proto::CoordinatorRequest(), proto::CoordinatorReply(), now};
    lane.request.emplace().set_serial(serial);
    return lane;
  };
  Member& member = members_[report.rank()];
  member.state = Member::State::kActive;
  member.id = report.member();
  member.token = report.report().join().token();
  member.last_contact = member.last_told = now;
  member.last_heard = hearing_.now();
  member.main = answered(memo.serial());
  member.background = answered(report.report().background_serial());
  member.clock = std::clamp<int64_t>(memo.clock(), 0, int64_t{1} << 62);
  member.newcomer = memo.newcomer();
  member.unproven = memo.unproven();
  member.welcomed = member.is_listed = true;
}

// Only a shard, or another worker, has heard that the member's vote was decided.
void Job::OweDecision(Member& member, const proto::Decision& decision) {
  if (!decision.has_verdict()) {
    member.is_decided = true;
    return;
  }
  proto::CoordinatorReply& reply = member.main.owed.emplace();
  *reply.mutable_verdict() = decision.verdict();
  if (unapplied_.empty()) *reply.add_decisions() = decision;
  member.unproven = false;
}

bool Job::Repay(Member& member, Lane& lane, std::optional<proto::CoordinatorReply> owed,
                absl::Time now) {
  if (!owed) return false;
  if (&lane != &member.main) {
    lane.answer = std::move(owed);
    return true;
  }
  if (owed->has_verdict()) Note(member);
  Tell(member, *std::move(owed), now);
  return true;
}

void Job::AddMemo(const Member& member, proto::CoordinatorReply& reply) {
  if (!spec().two_copies()) return;
  proto::Memo& memo = *reply.mutable_memo() = {};
  memo.set_sequence(++sequence_);
  for (const Member& each : members_)
    memo.add_members(each.state == Member::State::kGone ? 0 : each.id);
  memo.set_epoch(epoch_);
  memo.set_epoch_members(epoch_members_);
  memo.set_version(version_);
  memo.set_save_at(save_at_);
  if (eventful_version_) memo.set_eventful_version(*eventful_version_);
  memo.set_serial(member.main.request ? member.main.request->serial() : 0);
  memo.set_clock(member.clock);
  memo.set_newcomer(member.newcomer);
  memo.set_unproven(member.unproven);
}

void Job::MarkMeeting(const Members& members, proto::CoordinatorReply& reply) {
  if (!spec().two_copies()) return;
  reply.set_meeting(++sequence_);
  for (const Member* each : members) reply.add_told(each->id);
}

// The workers log the change themselves.
void Job::Follow(const proto::View& view) {
  if (view.number() <= view_.number()) return;
  view_ = view;
  for (Member& each : members_) {
    const bool is_listed = FindHost(view_, each.token) != nullptr;
    if (each.is_listed && !is_listed && each.state != Member::State::kGone) {
      each.state = Member::State::kGone;
      each.why_gone = "had died or could not be reached";
    }
    each.is_listed |= is_listed;
  }
}

}  // namespace gradwire
