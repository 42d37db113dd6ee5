#include "tools/bench/bare_loops.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace gradwire::bench {
namespace {

constexpr int64_t kChunk = 1 << 14;

// Threads take chunks as they come free, since memory serves them at different speeds.
template <class Loop>
void InChunks(int64_t size, Loop loop) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, at::get_num_threads(), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t at; (at = next.fetch_add(kChunk)) < size;) loop(at, std::min(kChunk, size - at));
  });
}

__attribute__((target_clones("avx512f", "avx2", "default"))) void Add(const float* from, float* to,
                                                                      int64_t size) {
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) to[i] += from[i];
}

__attribute__((target_clones("avx512f", "avx2", "default"))) void Touch(float* gradient,
                                                                        float* weight, float* mean,
                                                                        float* variance,
                                                                        int64_t size) {
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) {
    // Too little to change the model, whose next gradients must be real.
    const float step = 1e-12F * gradient[i];
    gradient[i] = 0;
    weight[i] -= step;
    mean[i] += step;
    variance[i] += step;
  }
}

__attribute__((target_clones("avx512f", "avx2", "default"))) void Touch(float* gradient,
                                                                        float* weight, float* mean,
                                                                        int64_t size) {
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) {
    const float step = 1e-12F * gradient[i];
    gradient[i] = 0;
    weight[i] -= step;
    mean[i] += step;
  }
}

}  // namespace

void BareAdd(const float* from, float* to, int64_t size) {
  InChunks(size, [=](int64_t at, int64_t count) { Add(from + at, to + at, count); });
}

void BareStep(float* gradient, float* weight, float* mean, float* variance, int64_t size) {
  InChunks(size, [=](int64_t at, int64_t count) {
    variance == nullptr ? Touch(gradient + at, weight + at, mean + at, count)
                        : Touch(gradient + at, weight + at, mean + at, variance + at, count);
  });
}

}  // namespace gradwire::bench
