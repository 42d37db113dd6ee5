#include "cc/rpc/remote_lock.h"

#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "cc/base/env.h"
#include "cc/base/status_macros.h"
#include "proto/files.pb.h"

namespace gradwire {
namespace {

using Request = proto::FileRequest;

constexpr absl::Duration kPause = absl::Milliseconds(100);

class RemoteLock : public FileLock {
 public:
  RemoteLock(std::shared_ptr<FileCalls> calls, FileLink link, Request request)
      : calls_(std::move(calls)), request_(std::move(request)) {
    request_.set_kind(Request::HOLD);
    Env::System().Spawn([shared = shared_, link = std::move(link), hold = request_]() mutable {
      Renew(*shared, link, hold);
      link = nullptr;
      const absl::MutexLock lock(&shared->mutex);
      shared->has_stopped = true;
    });
  }

  ~RemoteLock() override {
    Shared& shared = *shared_;
    {
      const absl::MutexLock lock(&shared.mutex);
      shared.is_released = true;
    }
    request_.set_kind(Request::UNLOCK);
    calls_->Tell(request_);
    const absl::MutexLock lock(&shared.mutex);
    shared.mutex.AwaitWithTimeout(absl::Condition(&shared.has_stopped), 2 * kHoldTime);
  }

  RemoteLock(const RemoteLock&) = delete;
  RemoteLock& operator=(const RemoteLock&) = delete;

 private:
  struct Shared {
    absl::Mutex mutex;
    bool is_released ABSL_GUARDED_BY(mutex) = false;
    bool has_stopped ABSL_GUARDED_BY(mutex) = false;
  };

  // A lock that is lost needs no report here, since the server refuses the holder's next change.
  static void Renew(Shared& shared, const FileLink& link, const Request& hold) {
    for (;;) {
      const absl::StatusOr<proto::FileReply> reply = link(hold, kLeaseTime);
      const bool is_held = reply.ok() && reply->code() == 0;
      const absl::MutexLock lock(&shared.mutex);
      if (shared.mutex.AwaitWithTimeout(absl::Condition(&shared.is_released),
                                        is_held ? absl::ZeroDuration() : 3 * kPause))
        return;
    }
  }

  const std::shared_ptr<FileCalls> calls_;
  Request request_;
  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileLock>> LockRemotely(std::shared_ptr<FileCalls> calls,
                                                       FileLink own_link, const std::string& path,
                                                       uint64_t holder) {
  Request request = NewFileRequest(Request::LOCK, path);
  request.set_holder(holder);
  Env& env = Env::System();
  const absl::Time end = env.Now() + 3 * kLeaseTime;
  for (uint64_t seen = 0;; env.Sleep(kPause)) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::FileReply reply, calls->Ask(request));
    if (reply.other_lease() == 0)
      return std::make_unique<RemoteLock>(std::move(calls), std::move(own_link), request);
    if ((seen != 0 && seen != reply.other_lease()) || env.Now() >= end)
      return calls->About(path, absl::UnavailableError("it is locked"));
    seen = reply.other_lease();
  }
}

}  // namespace gradwire
