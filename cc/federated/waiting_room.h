#ifndef GRADWIRE_CC_FEDERATED_WAITING_ROOM_H_
#define GRADWIRE_CC_FEDERATED_WAITING_ROOM_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/base/async.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// Requests that were told to wait, and are answered as soon as there is something to say. So a
// client costs the server nothing while it waits, and turns go in the order of asking. Not safe for
// concurrent use.
class WaitingRoom {
 public:
  struct Call {
    proto::ClientRequest request;
    Done<proto::ClientReply> done;
    std::function<bool()> is_gone;
  };
  using Serve = absl::FunctionRef<absl::StatusOr<proto::ClientReply>(const proto::ClientRequest&)>;
  // To be run with no lock held.
  using Answers = std::vector<std::function<void()>>;

  // Any earlier call of the same client is told to wait. Returns a number for Release.
  uint64_t Hold(Call call);

  // Each tells calls to wait: one, if it is still here, or all.
  void Release(int64_t client, uint64_t number);
  void ReleaseAll();

  // Each serves calls again: the polls of some clients, those that are next for a turn, or all that
  // want a turn.
  void RetryPolls(absl::Span<const int64_t> clients, Serve serve);
  void RetryNext(Serve serve) { RetryQueues(serve, /*stops_at_wait=*/true); }
  void RetryTurns(Serve serve) { RetryQueues(serve, /*stops_at_wait=*/false); }

  size_t size() const { return held_.size(); }
  Answers TakeAnswers() { return std::exchange(answers_, {}); }

 private:
  using Queue = std::list<int64_t>;
  struct Held {
    Call call;
    uint64_t number;
    // Null for a poll.
    Queue* queue;
    Queue::iterator place;
  };

  void RetryQueues(Serve serve, bool stops_at_wait);
  // Returns whether it has left.
  bool Retry(int64_t client, Serve serve);
  void Answer(int64_t client, absl::StatusOr<proto::ClientReply> reply);

  std::map<int64_t, Held> held_;
  // For downloads, and for uploads.
  std::array<Queue, 2> queues_;
  uint64_t last_number_ = 0;
  Answers answers_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_WAITING_ROOM_H_
