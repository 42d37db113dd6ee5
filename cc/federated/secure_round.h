#ifndef GRADWIRE_CC_FEDERATED_SECURE_ROUND_H_
#define GRADWIRE_CC_FEDERATED_SECURE_ROUND_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cc/federated/quantizer.h"
#include "cc/federated/round.h"
#include "cc/privacy/masked_sum.h"
#include "proto/masking.pb.h"

namespace gradwire {

// A round whose server sees only sums. Clients join, are put in groups by their rates, and each
// group makes a MaskedSum. All groups go through the stages together.
class SecureRound final : public Round {
 public:
  using Round::Round;

  void Begin(Start start) override;
  bool IsComplete() const override { return stage_ > proto::MaskingStep::UNMASK; }
  bool Takes(const proto::ClientRequest& request) const override;
  absl::StatusOr<proto::ClientReply> Handle(const proto::ClientRequest& request, absl::Time now,
                                            bool use_threads) override;
  void Tick(absl::Time now) override;
  bool Hurry() override;
  Tally Finish() override;
  void Abandon() override;

 protected:
  absl::StatusOr<proto::ClientReply> Poll(int64_t client, Seat& seat, double max_rate) override;
  ReplyLimits LimitsOf(int64_t client) const override;
  absl::Status Accept(int64_t client, const Seat& seat, std::vector<proto::Segment> segments,
                      const proto::ClientRequest::Upload& last, bool use_threads) override;

 private:
  struct Group {
    // By name.
    std::map<int64_t, int64_t> clients;
    double rate;
    Quantizer quantizer;
    MaskedSum sum;
  };
  struct Member {
    Group& group;
    int64_t name;
  };

  bool Awaits(int64_t client) const;
  bool AwaitsAny() const;
  absl::Status TakeAnswer(int64_t client, const proto::MaskingStep& answer);
  void Drop(int64_t client, const std::string& why);
  void Advance();
  void WarnOfLoss(double rate, absl::string_view why) const;
  void FormGroups();
  void AddGroup(absl::Span<const int64_t> clients);
  bool HasWaitedEnough(absl::Time now) const;
  // Those of the sums that have enough.
  int64_t Inputs() const;
  // Adds its sum to the model's, or warns and returns false.
  bool Uncover(Group& group);

  // One of MaskingStep's, or past them.
  int stage_ = proto::MaskingStep::KEYS;
  absl::Time last_progress_;
  // Those that have joined.
  std::map<int64_t, NamedKeys> keys_;
  std::set<int64_t> taken_names_;
  std::deque<Group> groups_;
  std::map<int64_t, Member> members_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_SECURE_ROUND_H_
