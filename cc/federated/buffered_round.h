#ifndef GRADWIRE_CC_FEDERATED_BUFFERED_ROUND_H_
#define GRADWIRE_CC_FEDERATED_BUFFERED_ROUND_H_

#include <cstdint>
#include <map>
#include <vector>

#include "cc/federated/round.h"

namespace gradwire {

// FedBuff (Nguyen et al.). The same number of clients train at all times, and keep their seats from
// one round to the next. A round ends with its number of replies, whichever round they began in.
class BufferedRound final : public Round {
 public:
  using Round::Round;

  void Begin(Start start) override;
  bool Takes(const proto::ClientRequest& request) const override;
  absl::StatusOr<proto::ClientReply> Handle(const proto::ClientRequest& request, absl::Time now,
                                            bool use_threads) override;
  void Tick(absl::Time now) override;
  Tally Finish() override;
  void Abandon() override;

 protected:
  absl::StatusOr<proto::ClientReply> Poll(int64_t client, Seat& seat, double max_rate) override;
  absl::Status Accept(int64_t client, const Seat& seat, std::vector<proto::Segment> segments,
                      const proto::ClientRequest::Upload& last, bool use_threads) override;

 private:
  void FillSeats();

  absl::Time now_;
  // Of the draws in this round.
  int64_t serial_ = 0;
  int64_t last_number_ = -1;
  // By client: when its seat goes to another.
  std::map<int64_t, absl::Time> expiries_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_BUFFERED_ROUND_H_
