#ifndef GRADWIRE_CC_SERVER_JOB_H_
#define GRADWIRE_CC_SERVER_JOB_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cc/base/running_clock.h"
#include "proto/cluster.pb.h"
#include "proto/status.pb.h"
#include "proto/view.pb.h"

namespace gradwire {

// The members of one job, their meetings, and the decisions that come of those.
// It has no clock, thread or socket: time passes when a request arrives.
// Not safe for concurrent use.
class Job {
 public:
  // Starts with the workers that have sent these requests to join.
  Job(uint64_t id, absl::Span<const proto::CoordinatorRequest* const> founders, absl::Time now);
  // Goes on from where the last coordinator of `view` stopped. Each of the view's workers has sent
  // one of these reports. In job_succession.cc.
  Job(const proto::View& view, absl::Span<const proto::CoordinatorRequest* const> reports,
      absl::Time now);

  const proto::View& view() const { return view_; }
  uint64_t id() const { return id_; }
  const proto::JobSpec& spec() const { return terms_.spec(); }
  const std::string& name() const { return terms_.job_name(); }
  absl::Duration timeout() const { return 2 * silence_; }
  absl::Time start() const { return start_; }

  // When any member was last heard from.
  absl::Time last_contact() const { return last_contact_; }

  // OK while the job lasts, OutOfRange once all have left, and otherwise its failure.
  const absl::Status& end() const { return end_; }

  // Ends the job with a failure, unless it has failed already.
  void Fail(const absl::Status& why);

  // The members that have not been given up.
  std::set<uint32_t> Present() const;

  // Whether a checkpoint is being taken or written.
  bool IsSaving() const { return saving_; }

  // Calls the workers together, unless they have been called already. Advance must follow.
  void Summon();

  // Whether a worker of this rank could join now.
  bool HasVacancy(uint32_t rank) const;

  // Whether the worker of this rank outlived `time`: it has left after an answer that it was given
  // since then, or was heard from at least `margin` later. A request of a process that has died may
  // still be on its way.
  bool Outlived(uint32_t rank, absl::Time time, absl::Duration margin) const;

  // Whether any worker is waiting for its welcome.
  bool HasOffers() const;

  // Takes a worker for a vacancy. It is welcomed between two steps.
  void Offer(const proto::CoordinatorRequest& join, absl::Time now);

  // Returns the member that joined with this token, if any.
  std::optional<uint32_t> MemberOf(uint32_t rank, uint64_t token) const;

  // Returns the token of this rank's latest worker if that has heard its welcome, and otherwise 0.
  uint64_t SpentToken(uint32_t rank) const;

  // Takes a request, or a repeat of one, and does all that has become possible. Returns false if
  // it has only noted it, which takes constant time and gives no other member an answer.
  bool Receive(const proto::CoordinatorRequest& request, absl::Time now);

  // Gives up those that were silent while others were heard, and does all that has become possible.
  void Advance(absl::Time now);

  // Returns the answer to a request, null if it has none yet, or Aborted if the worker has been
  // given up. If it would only be given up again, that is InvalidArgument.
  absl::StatusOr<const proto::CoordinatorReply*> Answer(
      const proto::CoordinatorRequest& request) const;

  // Fills in what `gradwire status` shows of the members.
  void Describe(absl::Time now, proto::JobStatus& status) const;

 private:
  // A member's latest request of a sequence.
  struct Lane {
    bool waiting() const { return request && !answer; }
    bool attending() const { return request && !answer && request->gather().attends(); }

    std::optional<proto::CoordinatorRequest> request;
    std::optional<proto::CoordinatorReply> answer;
    absl::Time since;
    // What the last coordinator has answered to the next request, which the member did not hear.
    std::optional<proto::CoordinatorReply> owed;
  };

  struct Member {
    enum class State : uint8_t { kGone, kOffered, kActive, kFinishing, kLeft };

    State state = State::kGone;
    uint32_t rank = 0;
    uint32_t id = 0;
    uint64_t token = 0;
    std::string address;
    std::string why_gone = "never joined";
    absl::Time last_contact;
    // The same, by `hearing_`.
    absl::Time last_heard;
    Lane main;
    Lane background;
    size_t news_told = 0;
    // Its latest vote, and the attempts that it has made with that one.
    proto::Vote vote;
    int64_t clock = 0;
    absl::Duration waited;
    // Whether it has joined late, and has not voted yet.
    bool newcomer = false;
    // Whether it has joined late, and no step has had its vote yet.
    bool unproven = false;
    // Whether it was given up for differing from the others.
    bool refused = false;
    // Whether it has shown that it heard its welcome.
    bool welcomed = false;
    absl::Time last_told;
    // Whether a view has had it. Only another view can then give it up for silence.
    bool is_listed = false;
    // Whether a verdict has named its rank as absent, since that last had a member.
    bool was_missed = false;
    // With staleness: whether the last coordinator has decided on its next vote.
    bool is_decided = false;
  };

  using Members = std::vector<Member*>;

  Member& Seat(const proto::CoordinatorRequest& join, absl::Time now);
  Members With(Member::State state);
  bool VotesAlone(const Member& member) const;
  void Tell(Member& member, proto::CoordinatorReply reply, absl::Time now);
  void TellAll(const Members& members, proto::CoordinatorReply reply, absl::Time now);
  void Welcome(Member& member, const proto::Vote* under_way, absl::Time now);
  void GiveUp(Member& member, const std::string& why);

  void TakeDeath(const proto::CoordinatorRequest::Fail& report);
  void Announce(std::string line);

  // In job_succession.cc. The first two do nothing with one copy.
  void AddMemo(const Member& member, proto::CoordinatorReply& reply);
  void MarkMeeting(const Members& members, proto::CoordinatorReply& reply);
  void Follow(const proto::View& view);
  void TakeMemo(const proto::Memo& memo);
  void TakeDecisions(const std::map<uint64_t, proto::Decision>& standing, uint64_t applied);
  void Reseat(const proto::CoordinatorRequest& report, absl::Time now);
  void OweDecision(Member& member, const proto::Decision& decision);
  bool Repay(Member& member, Lane& lane, std::optional<proto::CoordinatorReply> owed,
             absl::Time now);

  // Returns false for a repeat.
  bool Take(const proto::CoordinatorRequest& request, Member& member, absl::Time now);
  void Note(Member& voter);
  bool AgreeOnData(Member& voter);
  void Differ(Member& member, const absl::Status& difference);
  bool ServeSummons(absl::Time now);
  void Decide(const Members& voters, uint32_t members);
  proto::CoordinatorReply Verdict(const Members& voters) const;
  void Release(const Members& active, absl::Time now);
  void Meet(const Members& active, absl::Time now);
  void Disagree(const Members& active, const std::string& how);
  static bool IsInDoubt(const Member& member);
  void SettleDoubts(const Members& active, absl::Time now);
  Members Admitted(const Members& voters);
  void AdvanceEpoch(const Members& offered);
  bool AgreeOnRates(const Members& voters);
  void CountVotes(const Members& voters, absl::Time now);
  void MeetInBackground();
  void CheckDeadline(absl::Time now);

  const uint64_t id_;
  const proto::Join terms_;
  const absl::Duration silence_;
  const absl::Time start_;
  absl::Status end_;
  std::vector<Member> members_;
  uint32_t next_member_ = 1;

  proto::View view_;
  // As in Memo.
  uint64_t sequence_ = 0;

  // A hash of the members of the last step.
  uint64_t epoch_members_ = 0;
  uint32_t epoch_ = 0;
  uint64_t version_ = 0;
  std::deque<proto::Decision> unapplied_;
  int64_t save_at_ = 0;
  // The last decision whose verdict asks for a checkpoint, or has other members.
  std::optional<uint64_t> eventful_version_;
  bool saving_ = false;
  bool partial_checkpoint_ = false;
  uint64_t checkpoints_ = 0;
  // The latest lines, and the number of all that there have been.
  std::deque<std::string> news_;
  size_t news_count_ = 0;
  // The first fingerprint of each of the last few epochs, and the rank that had it.
  std::map<uint64_t, std::pair<uint32_t, uint32_t>> data_;
  // How many members have yet to come to the next meeting, while nothing else can happen before the
  // last of them does. Otherwise it is 0.
  size_t awaited_ = 0;
  bool summoned_ = false;
  // Has the number of the last summons.
  proto::CoordinatorReply summons_;
  absl::Time last_progress_;
  absl::Time last_contact_;
  // Runs only while some member is heard. If none is, all may be frozen, and nobody is waiting.
  CappedClock hearing_;
};

// Returns "worker 3" or "workers 1, 3", with only the first few of many.
std::string NameWorkers(absl::Span<const uint32_t> ranks);

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_JOB_H_
