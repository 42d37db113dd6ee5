#ifndef GRADWIRE_CC_FEDERATED_TURNS_H_
#define GRADWIRE_CC_FEDERATED_TURNS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/federated/round_context.h"
#include "cc/federated/window.h"
#include "proto/compressed.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// The most that a reply can have.
struct ReplyLimits {
  // Makes room for one more tensor.
  void Add(size_t elements, size_t bytes_each);

  size_t segments = 0;
  size_t bytes = 0;
};

// Clients' turns to download and to upload, which bound the server's memory. One that has stalled
// goes to whoever asks next. Not safe for concurrent use.
class Turns {
 public:
  // What has come of an upload's message.
  struct Progress {
    proto::ClientReply reply;
    // Once the last has come.
    std::optional<std::vector<proto::Segment>> segments;
  };

  explicit Turns(const RoundContext& context);

  void set_deadline(absl::Time deadline) { deadline_ = deadline; }

  // For the changes of a sub-model.
  ReplyLimits LimitsAt(double rate) const;

  absl::StatusOr<proto::ClientReply> Download(int64_t client, absl::FunctionRef<SubModel()> part,
                                              uint64_t first, absl::Time now);

  // InvalidArgument refuses a reply that is past its limits.
  absl::StatusOr<Progress> Upload(int64_t client, const ReplyLimits& limits,
                                  const proto::ClientRequest::Upload& upload, absl::Time now);

  // Ends the client's turns.
  void End(int64_t client);
  // Frees what is kept for the next upload.
  void Rest() { last_room_.reset(); }

 private:
  struct Downloading {
    absl::Time last_progress;
    SubModel part;
    // That of the tensor under way, by its number, which may take many messages.
    std::map<size_t, Window> window;
  };
  struct Uploading {
    absl::Time last_progress;
    ReplyLimits limits;
    std::vector<proto::Segment> segments;
    size_t bytes = 0;
    // Holds the reply's values, which would otherwise pin buffers all over the heap.
    std::shared_ptr<char> room;
  };

  // Ends stalled turns until `has_room`. Returns false if it cannot.
  template <class Turn>
  bool MakeRoom(std::map<int64_t, Turn>& turns, absl::Time now, absl::FunctionRef<bool()> has_room);
  bool HasRoomFor(const ReplyLimits& limits) const;
  absl::Status Count(const proto::Segment& segment, Uploading& turn) const;
  absl::Status Stage(const proto::ClientRequest::Upload& upload, Uploading& turn);

  const RoundContext context_;
  // For all uploads together.
  const size_t most_bytes_;
  absl::Time deadline_;
  std::map<int64_t, Downloading> downloads_;
  std::map<int64_t, Uploading> uploads_;
  std::shared_ptr<char> last_room_;
  size_t last_room_bytes_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_TURNS_H_
