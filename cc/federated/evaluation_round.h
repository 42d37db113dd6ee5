#ifndef GRADWIRE_CC_FEDERATED_EVALUATION_ROUND_H_
#define GRADWIRE_CC_FEDERATED_EVALUATION_ROUND_H_

#include <cstdint>
#include <map>
#include <string>

#include "cc/federated/round.h"
#include "proto/federated.pb.h"

namespace gradwire {

// Clients measure their sub-models on their own data, and send back numbers in place of changes.
class EvaluationRound final : public Round {
 public:
  using Round::Round;

  absl::StatusOr<proto::ClientReply> Handle(const proto::ClientRequest& request, absl::Time now,
                                            bool use_threads) override;

  // Finishes it.
  proto::EvaluationReport Report();

 protected:
  absl::StatusOr<proto::ClientReply> Poll(int64_t client, Seat& seat, double max_rate) override;

 private:
  struct Mean {
    double sum = 0;
    double samples = 0;
  };

  std::map<std::string, Mean> means_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_EVALUATION_ROUND_H_
