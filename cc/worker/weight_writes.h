#ifndef GRADWIRE_CC_WORKER_WEIGHT_WRITES_H_
#define GRADWIRE_CC_WORKER_WEIGHT_WRITES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/client/client.h"
#include "cc/client/exchange.h"
#include "cc/plan/plan.h"
#include "cc/worker/standings.h"
#include "cc/worker/weight_watch.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// What programs write to the weights between steps. The shards hold the true weights, so their next
// downlink would undo it. A write that all workers make alike is therefore given to the shards, and
// any other is refused by name. Where workers push their weights' change, a write is part of that.
// Every function needs the Exchange bound. Not safe for concurrent use.
class WeightWrites {
 public:
  using Depth = WeightWatch::Depth;

  // `exchange` must outlive this. Make it once the model has the job's weights.
  explicit WeightWrites(Exchange& exchange);

  // Call it whenever the exchange has changed the weights.
  void Note(Depth depth);

  // Before a step or a checkpoint. Only a worker that finds a write meets the others, so one that
  // does so alone ends the job.
  absl::Status Share(Depth depth);

  // For finishing, where all meet in any case: what to bring, and what to do with what all brought.
  // A write that is refused there is undone, so that the job can still save and settle.
  proto::Writes FindAtEnd();
  absl::Status ShareAtEnd(const Standings& all);

  uint64_t serial() const { return serial_; }

 private:
  // Whether this worker's next push would carry a write to that parameter.
  bool IsPushed(uint32_t number) const;
  proto::Writes Find(Depth depth, bool pushed_too);
  absl::Status Agree(const Standings& all, bool at_end);
  absl::Status Upload(absl::Span<const uint32_t> numbers, const Standings& writers,
                      uint64_t version);
  absl::Status Refusal(uint32_t number, absl::string_view why) const;

  const Plan& plan_;
  Client& client_;
  Exchange& exchange_;
  const uint32_t rank_;
  WeightWatch watch_;
  uint64_t serial_ = 0;
  // A worker that joins at a step gets weights to which the others have written already.
  bool newcomer_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_WEIGHT_WRITES_H_
