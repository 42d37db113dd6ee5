#ifndef GRADWIRE_CC_SERVER_MINUTES_H_
#define GRADWIRE_CC_SERVER_MINUTES_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/types/span.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// What came of the gatherings of one worker's program. A worker that joins late gets a copy from
// another, and its program is answered from that until it has caught up. Safe for concurrent use.
class Minutes {
 public:
  using Gathered = std::vector<proto::Contribution>;

  // Keeps nothing more once it has 16 MiB.
  void Record(const std::string& purpose, absl::Span<const proto::Contribution> gathered);
  // Says that the program has made a step.
  void EndOpening();

  // Whether its process has been in a job.
  bool has_begun() const;
  void Begin();
  // For a program that has failed, and may be run again from its start in the same process.
  void Forget();

  proto::Minutes Copy() const;
  // Does nothing if it has begun, or is a copy already.
  void Take(proto::Minutes others);
  bool is_copy() const;

  // Returns the next of the opening gatherings that has this purpose, or else the latest that had.
  std::optional<Gathered> Replay(const std::string& purpose);

 private:
  mutable absl::Mutex mutex_;
  proto::Minutes minutes_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // How many of the opening ones the program has come past.
  int passed_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_opening_ ABSL_GUARDED_BY(mutex_) = true;
  bool has_begun_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_copy_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_SERVER_MINUTES_H_
