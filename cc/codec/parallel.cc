#include "cc/codec/parallel.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "cc/kernels/flush_denormals.h"

namespace gradwire {

void ForEachInParallel(size_t count, absl::FunctionRef<void(size_t)> function) {
  std::atomic<size_t> next = 0;
  const auto work = [&](int64_t /*begin*/, int64_t /*end*/) {
    const ScopedFlushDenormals flush;
    for (size_t index; (index = next++) < count;) function(index);
  };
  if (count <= 1) {
    work(0, 1);
    return;
  }
  at::parallel_for(0, std::min<int64_t>(at::get_num_threads(), static_cast<int64_t>(count)), 1,
                   work);
}

}  // namespace gradwire
