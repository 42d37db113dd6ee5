#include "cc/checkpoint/background_writer.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/checkpoint/divergence.h"
#include "cc/device/pinned.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {
namespace {

// Uses the snapshot's memory again, and copies a tensor once though it has several names.
// What is on a device may be read after the fence that this returns.
Fence Copy(const Checkpoint& live, Checkpoint& snapshot) {
  Fence arrived;
  Checkpoint old = std::exchange(snapshot, {live.run, {}, live.may_be_infinite, live.frozen});
  absl::flat_hash_map<const c10::TensorImpl*, at::Tensor> copied;
  absl::flat_hash_set<const c10::TensorImpl*> reused;
  for (const auto& [part, tensors] : live.parts) {
    TensorMap& copies = snapshot.parts[part];
    for (const auto& [name, tensor] : tensors) {
      const at::Tensor room = std::move(old.parts[part][name]);
      at::Tensor& copy = copied[tensor.unsafeGetTensorImpl()];
      if (!copy.defined()) {
        const bool taken = room.defined() && !reused.insert(room.unsafeGetTensorImpl()).second;
        if (room.defined() && !taken && room.sizes() == tensor.sizes() &&
            room.dtype() == tensor.dtype()) {
          copy = room;
        } else {
          copy = tensor.is_cpu()
                     ? at::empty(tensor.sizes(), tensor.scalar_type())
                     : PinnedEmpty(tensor.sizes(), tensor.scalar_type(), tensor.device());
        }
        tensor.is_cpu() ? Overwrite(copy, tensor) : StartFetching(tensor, copy, arrived);
      }
      copies.emplace(name, copy);
    }
  }
  return arrived;
}

}  // namespace

absl::Status BackgroundWriter::Start(const Checkpoint& live, Write write) {
  absl::Status earlier = Wait();
  if (!Idle()) return earlier;
  earlier.Update(CatchAsStatus([&] {
    shared_->arrived = Copy(live, shared_->snapshot);
    const absl::MutexLock starting(&shared_->mutex);
    env_.Spawn([shared = shared_, write = std::move(write)]() mutable {
      const Checkpoint& snapshot = shared->snapshot;
      const absl::Status status =
          Annotate(absl::StrCat("the checkpoint of step ", snapshot.run.step(), " failed"),
                   CatchAsStatus([&] {
                     const absl::Status refusal = CatchAsStatus([&] {
                       shared->arrived.Wait();
                       return CheckNotDiverged(snapshot);
                     });
                     return write(snapshot, refusal);
                   }));
      write = nullptr;  // So that the folder is unlocked as soon as its owner lets go.
      const absl::MutexLock lock(&shared->mutex);
      shared->result = status;
      shared->failed = !status.ok();
      shared->writing = false;
    });
    shared_->writing = true;
    return absl::OkStatus();
  }));
  return earlier;
}

absl::Status BackgroundWriter::Wait() {
  if (!Idle(timeout_)) {
    return absl::DeadlineExceededError(absl::StrCat(
        "the checkpoint of step ", shared_->snapshot.run.step(), " is still being written after ",
        absl::FormatDuration(timeout_), ". Check the disk, or raise the timeout"));
  }
  const absl::MutexLock lock(&shared_->mutex);
  return std::exchange(shared_->result, {});
}

bool BackgroundWriter::Idle(absl::Duration patience) const {
  Shared& shared = *shared_;
  const absl::MutexLock lock(&shared.mutex);
  return env_.AwaitFor(
      shared.mutex, [&]() ABSL_SHARED_LOCKS_REQUIRED(shared.mutex) { return !shared.writing; },
      patience);
}

bool BackgroundWriter::IsDurable() const {
  const absl::MutexLock lock(&shared_->mutex);
  return !shared_->writing && !shared_->failed;
}

}  // namespace gradwire
