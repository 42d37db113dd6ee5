#include "cc/rpc/file_calls.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/running_clock.h"

namespace gradwire {
namespace {

using Request = proto::FileRequest;

constexpr absl::Duration kPause = absl::Milliseconds(200);

// Gives a call's failure a code that no file's error has, and that is never taken for damage.
absl::Status NotServed(const absl::Status& failure) {
  if (absl::IsUnauthenticated(failure)) return failure;
  if (!absl::IsUnavailable(failure)) return absl::UnimplementedError(failure.message());
  return absl::DeadlineExceededError(absl::StrCat("it cannot be reached: ", failure.message()));
}

}  // namespace

Request NewFileRequest(Request::Kind kind, const std::string& path) {
  Request request;
  request.set_kind(kind);
  request.set_id(Env::System().Nonce());
  request.set_path(path);
  return request;
}

absl::StatusOr<proto::FileReply> FileCalls::Ask(Request request) {
  absl::StatusOr<proto::FileReply> reply = Deliver(request);
  if (!reply.ok()) return About(request.path(), NotServed(reply.status()));
  if (reply->code() == 0) return reply;
  auto code = static_cast<absl::StatusCode>(reply->code());
  // The server's own disk may be on a network.
  if (code == absl::StatusCode::kUnavailable && request.kind() != Request::LOCK)
    code = absl::StatusCode::kDeadlineExceeded;
  return About(request.path(), {code, reply->error()});
}

void FileCalls::Tell(const Request& request) {
  link_(request, std::min(timeout_, absl::Seconds(2))).IgnoreError();
}

absl::Status FileCalls::About(const std::string& path, const absl::Status& status) const {
  return Annotate(absl::StrCat(path, " on the file server ", address_), status);
}

absl::StatusOr<proto::FileReply> FileCalls::Deliver(Request& request) {
  const bool syncs = request.kind() == Request::SYNC || request.kind() == Request::SYNC_DIRECTORY;
  const absl::Duration longest = syncs ? 10 * timeout_ : timeout_;
  Env& env = Env::System();
  absl::StatusOr<proto::FileReply> reply = link_(request, longest);
  if (absl::IsUnavailable(reply.status())) {
    if (const absl::MutexLock lock(&mutex_); env.Now() < impatient_until_) return reply;
    env.Warn(absl::StrCat("The file server ", address_, " is tried again for up to ",
                          absl::FormatDuration(timeout_), ", since ", reply.status().message()));
    request.set_repeated(true);
    RunningClock clock(env, timeout_ / 2 + kPause);
    for (const absl::Time end = clock.Now() + timeout_;
         absl::IsUnavailable(reply.status()) && clock.Now() < end;) {
      env.Sleep(kPause);
      reply = link_(request, longest);
    }
  }
  const absl::MutexLock lock(&mutex_);
  impatient_until_ =
      absl::IsUnavailable(reply.status()) ? env.Now() + timeout_ : absl::InfinitePast();
  return reply;
}

}  // namespace gradwire
