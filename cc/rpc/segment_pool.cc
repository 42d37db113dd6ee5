#include "cc/rpc/segment_pool.h"

#include <malloc.h>

#include <cstddef>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/pages.h"
#include "cc/codec/segment.h"

namespace gradwire {
namespace {

constexpr size_t kBlockBytes = kSegmentSize * sizeof(float);

struct DeleteBlock {
  void operator()(char* block) const { DeletePages(block, kBlockBytes); }
};

using Block = std::unique_ptr<char, DeleteBlock>;

// glibc keeps twice as much free memory as the largest block that has been freed, and at first only
// 128 KiB. Below a few messages' worth, gRPC's buffers are faulted in anew for each. Freeing any
// tensor of this size has the same effect, and no setting of the process is overridden.
void WarmUpMalloc() {
  void* volatile block = std::malloc(16 << 20);
  std::free(block);
}

}  // namespace

struct SegmentPool::Spares {
  Block Take() {
    const absl::MutexLock lock(&mutex);
    if (!std::exchange(used, true)) WarmUpMalloc();
    if (blocks.empty()) return Block(static_cast<char*>(NewPages(kBlockBytes)));
    Block block = std::move(blocks.back());
    blocks.pop_back();
    return block;
  }

  void Give(Block block) {
    const absl::MutexLock lock(&mutex);
    blocks.push_back(std::move(block));
  }

  absl::Mutex mutex;
  bool used ABSL_GUARDED_BY(mutex) = false;
  std::vector<Block> blocks ABSL_GUARDED_BY(mutex);
};

SegmentPool::SegmentPool() {
  static auto* const common = new std::pair<absl::Mutex, std::weak_ptr<Spares>>;
  const absl::MutexLock lock(&common->first);
  spares_ = common->second.lock();
  if (!spares_) common->second = spares_ = std::make_shared<Spares>();
}

void SegmentPool::Adopt(google::protobuf::RepeatedPtrField<proto::Piece>& pieces) const {
  for (proto::Piece& piece : pieces) {
    const absl::Cord& values = piece.segment().values();
    if (values.size() <= kBlockBytes / 2 || values.size() > kBlockBytes) continue;
    Block block = spares_->Take();
    char* next = block.get();
    const absl::string_view bytes(next, values.size());
    for (const absl::string_view chunk : values.Chunks()) next = absl::c_copy(chunk, next);
    piece.mutable_segment()->set_values(absl::MakeCordFromExternal(
        bytes,
        [spares = spares_, kept = std::move(block)]() mutable { spares->Give(std::move(kept)); }));
  }
}

void SegmentPool::Shrink() const {
  {
    const absl::MutexLock lock(&spares_->mutex);
    spares_->blocks.clear();
  }
  // What is left is gRPC's buffers, spread over an arena for each of its threads.
  malloc_trim(0);
}

}  // namespace gradwire
