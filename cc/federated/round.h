#ifndef GRADWIRE_CC_FEDERATED_ROUND_H_
#define GRADWIRE_CC_FEDERATED_ROUND_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/federated/global_model.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/schedule.h"
#include "cc/federated/transfer.h"
#include "proto/federated.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// One try at a round: who was drawn, whose turn it is, and what has come of each. It has no
// clock, thread or socket. Not safe for concurrent use.
class Round {
 public:
  // All of it must outlive the round.
  struct Context {
    const ModelLayout& layout;
    const Schedule& schedule;
    const Codecs& codecs;
    GlobalModel& model;
    // Gets the refusals and the bytes as they happen.
    proto::RoundReport& report;
  };

  Round(const Context& context, int64_t number, int64_t attempt, uint64_t nonce,
        absl::Time deadline);

  absl::Time deadline() const { return deadline_; }

  // In the order in which they were drawn.
  const std::vector<int64_t>& clients() const { return clients_; }

  // Whether it has all the replies that it wants, or can get no more.
  bool IsComplete() const {
    return accepted_ == context_.schedule.wanted() || closed_ == clients_.size();
  }

  // Whether `request` is a poll, or has this round's ticket and comes in time.
  bool Takes(const proto::ClientRequest& request) const;

  // Serves a request that it takes, and trusts nothing else in it.
  absl::StatusOr<proto::ClientReply> Handle(const proto::ClientRequest& request, absl::Time now,
                                            bool use_threads);

  // Applies the replies if there is a quorum and none was misjudged, and completes the report.
  void Finish();

 private:
  struct Seat {
    double rate = 1;
    bool assigned = false;
    // Empty while the client may still reply.
    std::string outcome;
    int64_t samples = 0;
  };

  // A client's turn to download or upload. Their number bounds the server's memory.
  struct Turn {
    absl::Time last_progress;
    SubModel part;
    SubModelReply reply;
    size_t bytes = 0;
    // Holds the reply's values, which would otherwise pin buffers all over the heap.
    std::shared_ptr<char> room;
  };
  using Turns = std::map<int64_t, Turn>;

  Turn* TakeTurn(Turns& turns, int64_t client, absl::Time now);
  bool HasStalled(const Turn& turn, absl::Time now) const;
  bool HasRoom(const Turns& turns, int64_t client) const;
  absl::StatusOr<proto::ClientReply> Assign(int64_t client, const proto::ClientRequest::Poll& poll);
  absl::StatusOr<proto::ClientReply> Download(int64_t client, uint64_t first, absl::Time now);
  absl::StatusOr<proto::ClientReply> Upload(int64_t client,
                                            const proto::ClientRequest::Upload& upload,
                                            absl::Time now, bool use_threads);
  // The most segments and bytes that a reply can have.
  std::pair<size_t, size_t> Limits(double rate) const;
  absl::Status Stage(const proto::ClientRequest::Upload& upload, Turn& turn);
  void Close(int64_t client, std::string outcome);

  const Context context_;
  const absl::Time deadline_;
  proto::Ticket ticket_;
  const std::vector<int64_t> clients_;
  std::map<int64_t, Seat> seats_;
  Turns downloads_;
  Turns uploads_;
  std::shared_ptr<char> last_room_;
  size_t last_room_bytes_ = 0;
  int64_t accepted_ = 0;
  size_t closed_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_ROUND_H_
