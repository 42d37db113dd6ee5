#include "cc/checkpoint/background_writer.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

struct BackgroundWriter::Shared {
  void Copy(const Checkpoint& live) {
    Checkpoint old = std::exchange(snapshot, {live.run, {}});
    for (const auto& [part, tensors] : live.parts) {
      TensorMap& copies = snapshot.parts[part];
      for (const auto& [name, tensor] : tensors) {
        at::Tensor copy = std::move(old.parts[part][name]);
        if (!copy.defined() || copy.sizes() != tensor.sizes() || copy.dtype() != tensor.dtype()) {
          copy = at::empty(tensor.sizes(), tensor.scalar_type());
        }
        Overwrite(copy, tensor);
        copies.emplace(name, std::move(copy));
      }
    }
  }

  absl::Status CheckFinite() const {
    for (const auto& [part, tensors] : snapshot.parts) {
      for (const auto& [name, tensor] : tensors) {
        if (!tensor.is_floating_point() || may_be_infinite.count(name) > 0 || IsFinite(tensor))
          continue;
        return absl::FailedPreconditionError(
            absl::StrCat("\"", name,
                         "\" holds a NaN or an infinity, so training has diverged. The earlier "
                         "checkpoints are kept"));
      }
    }
    return absl::OkStatus();
  }

  std::set<std::string> may_be_infinite;
  Checkpoint snapshot;
};

BackgroundWriter::BackgroundWriter(absl::Duration timeout, std::set<std::string> may_be_infinite)
    : shared_(std::make_shared<Shared>(Shared{std::move(may_be_infinite), {}})),
      timeout_(timeout) {}

absl::Status BackgroundWriter::Start(const Checkpoint& live, Write write) {
  absl::Status earlier = Wait();
  if (result_.valid()) return earlier;  // It is still being written.
  earlier.Update(CatchAsStatus([&] {
    shared_->Copy(live);
    std::promise<absl::Status> promise;
    std::future<absl::Status> result = promise.get_future();
    std::thread([shared = shared_, write = std::move(write),
                 promise = std::move(promise)]() mutable {
      const absl::Status status =
          Annotate(absl::StrCat("the checkpoint of step ", shared->snapshot.run.step(), " failed"),
                   CatchAsStatus([&] { return write(shared->snapshot, shared->CheckFinite()); }));
      write = nullptr;  // So that the folder is unlocked as soon as its owner lets go.
      promise.set_value(status);
    }).detach();
    result_ = std::move(result);
    return absl::OkStatus();
  }));
  return earlier;
}

absl::Status BackgroundWriter::Wait() {
  if (!result_.valid()) return absl::OkStatus();
  // A longer time would overflow the clock.
  const auto limit = absl::ToChronoMilliseconds(std::min(timeout_, absl::Hours(24 * 365)));
  if (result_.wait_for(limit) != std::future_status::ready) {
    return absl::DeadlineExceededError(absl::StrCat(
        "the checkpoint of step ", shared_->snapshot.run.step(), " is still being written after ",
        absl::FormatDuration(timeout_), ". Check the disk, or raise the timeout"));
  }
  return result_.get();
}

bool BackgroundWriter::Idle() const {
  return !result_.valid() || result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace gradwire
