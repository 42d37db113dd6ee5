#ifndef GRADWIRE_CC_TENSOR_SHARES_H_
#define GRADWIRE_CC_TENSOR_SHARES_H_

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/base/optimization.h"
#include "absl/container/fixed_array.h"

namespace gradwire {

// Calls `work(begin, end)` for [0, size) in chunks, on LibTorch's threads. Each thread starts with
// the same even share in every pass, and so finds in its own cache what the last pass left there.
// It then helps the others, since memory serves them at different speeds.
template <class Work>
void ForEachChunk(size_t size, size_t chunk, const Work& work) {
  const size_t threads = std::min<size_t>(at::get_num_threads(), size / chunk);
  if (threads < 2) return work(0, size);
  struct alignas(ABSL_CACHELINE_SIZE) Share {
    std::atomic<size_t> taken = 0;
  };
  absl::FixedArray<Share, 64> shares(threads);
  at::parallel_for(0, static_cast<int64_t>(threads), 1, [&](size_t own, size_t /*end*/) {
    for (size_t turn = 0; turn < threads; ++turn) {
      const size_t share = (own + turn) % threads;
      const size_t first = size * share / threads;
      const size_t end = size * (share + 1) / threads;
      for (size_t begin; (begin = first + shares[share].taken.fetch_add(chunk)) < end;)
        work(begin, std::min(begin + chunk, end));
    }
  });
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_SHARES_H_
