#include "cc/checkpoint/background_writer.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/divergence.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {
namespace {

// Uses the snapshot's memory again, and copies a tensor once though it has several names.
void Copy(const Checkpoint& live, Checkpoint& snapshot) {
  Checkpoint old = std::exchange(snapshot, {live.run, {}, live.may_be_infinite});
  absl::flat_hash_map<const c10::TensorImpl*, at::Tensor> copied;
  absl::flat_hash_set<const c10::TensorImpl*> reused;
  for (const auto& [part, tensors] : live.parts) {
    TensorMap& copies = snapshot.parts[part];
    for (const auto& [name, tensor] : tensors) {
      const at::Tensor room = std::move(old.parts[part][name]);
      at::Tensor& copy = copied[tensor.unsafeGetTensorImpl()];
      if (!copy.defined()) {
        const bool taken = room.defined() && !reused.insert(room.unsafeGetTensorImpl()).second;
        copy = room.defined() && !taken && room.sizes() == tensor.sizes() &&
                       room.dtype() == tensor.dtype()
                   ? room
                   : at::empty(tensor.sizes(), tensor.scalar_type());
        Overwrite(copy, tensor);
      }
      copies.emplace(name, copy);
    }
  }
}

}  // namespace

BackgroundWriter::BackgroundWriter(absl::Duration timeout) : timeout_(timeout) {}

absl::Status BackgroundWriter::Start(const Checkpoint& live, Write write) {
  absl::Status earlier = Wait();
  if (result_.valid()) return earlier;  // It is still being written.
  earlier.Update(CatchAsStatus([&] {
    Copy(live, *snapshot_);
    std::promise<absl::Status> promise;
    std::future<absl::Status> result = promise.get_future();
    std::thread([snapshot = snapshot_, write = std::move(write),
                 promise = std::move(promise)]() mutable {
      const absl::Status status =
          Annotate(absl::StrCat("the checkpoint of step ", snapshot->run.step(), " failed"),
                   CatchAsStatus([&] { return write(*snapshot, CheckNotDiverged(*snapshot)); }));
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
        "the checkpoint of step ", snapshot_->run.step(), " is still being written after ",
        absl::FormatDuration(timeout_), ". Check the disk, or raise the timeout"));
  }
  return result_.get();
}

bool BackgroundWriter::Idle(absl::Duration patience) const {
  return !result_.valid() ||
         result_.wait_for(absl::ToChronoMilliseconds(patience)) == std::future_status::ready;
}

}  // namespace gradwire
