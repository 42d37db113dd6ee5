#ifndef GRADWIRE_CC_CHECKPOINT_BACKGROUND_WRITER_H_
#define GRADWIRE_CC_CHECKPOINT_BACKGROUND_WRITER_H_

#include <functional>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/device/fence.h"

namespace gradwire {

// Writes checkpoints on a thread of their own, from a snapshot whose memory it
// keeps for the next. Each failure is returned once, by whichever function is
// called next. Not safe for concurrent use.
class BackgroundWriter {
 public:
  // Runs on the writer's thread. It must return `refusal` if that is an error.
  using Write = std::function<absl::Status(const Checkpoint& snapshot, absl::Status refusal)>;

  // No wait lasts longer than `timeout`. A checkpoint that has diverged is refused.
  BackgroundWriter(Env& env, absl::Duration timeout) : env_(env), timeout_(timeout) {}

  // Waits for the write before, copies the tensors of `live`, and starts to write.
  // It starts even if it returns the failure of the write before. It waits for no device.
  absl::Status Start(const Checkpoint& live, Write write);

  // Waits for the write in progress, if any. Call it before destroying this.
  absl::Status Wait();

  // Whether Wait would return at once, after waiting at most `patience` for that.
  bool Idle(absl::Duration patience = absl::ZeroDuration()) const;

  // Whether every write has ended, and the last one succeeded. Any thread may call it.
  bool IsDurable() const;

 private:
  // Shared with the thread, which outlives this object if the disk hangs.
  struct Shared {
    // The thread's, while it is writing.
    Checkpoint snapshot;
    Fence arrived;
    absl::Mutex mutex;
    bool writing ABSL_GUARDED_BY(mutex) = false;
    bool failed ABSL_GUARDED_BY(mutex) = false;
    absl::Status result ABSL_GUARDED_BY(mutex);
  };

  Env& env_;
  const absl::Duration timeout_;
  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_BACKGROUND_WRITER_H_
