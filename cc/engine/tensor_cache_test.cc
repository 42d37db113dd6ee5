#include "cc/engine/tensor_cache.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <future>
#include <optional>
#include <vector>

#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

constexpr int64_t kMib = 1 << 20;

size_t Used() { return TensorCache::GetStatistics().used_bytes; }
size_t Idle() { return TensorCache::GetStatistics().idle_bytes; }

at::Tensor Bytes(int64_t count, int value = 1) { return at::full({count}, value, at::kByte); }

// oneDNN takes its own memory from LibTorch's allocator.
at::Tensor Gradient() {
  const at::Tensor weight = testing::Trainable(testing::Random({32, 16, 3, 3}, 1));
  const at::Tensor y = at::conv2d(testing::Random({8, 16, 33, 33}, 2), weight).flatten(1);
  y.mm(y.t()).tanh().add(y.square().mean()).sum().backward();
  return weight.grad();
}

TEST(TensorCacheTest, ChangesNoBitAndReusesTheMemoryOfABatch) {
  const at::Tensor expected = Gradient();
  const TensorCache cache;
  for (int batch = 0; batch < 3; ++batch) EXPECT_TRUE(testing::Equal(Gradient(), expected));
  const size_t fresh = TensorCache::GetStatistics().fresh_bytes;
  EXPECT_GT(Idle(), 0);
  Gradient();
  EXPECT_EQ(TensorCache::GetStatistics().fresh_bytes, fresh);
}

TEST(TensorCacheTest, TensorsMayComeFromBeforeItAndOutliveIt) {
  at::Tensor before = Bytes(8 * kMib, 2);
  void* const raw = c10::GetCPUAllocator()->raw_allocate(kMib);
  std::optional<TensorCache> cache(std::in_place);
  const at::Tensor during = Bytes(8 * kMib, 3);
  EXPECT_NEAR(Used(), 8 * kMib, 2048);
  before.reset();
  c10::GetCPUAllocator()->raw_deallocate(raw);
  cache.reset();
  EXPECT_EQ(during.sum().item<int64_t>(), 8 * kMib * 3);
  during.resize_({9 * kMib});
  EXPECT_EQ(during[8 * kMib - 1].item<int>(), 3);
  EXPECT_EQ(Used() + Idle(), 0);
}

TEST(TensorCacheTest, TheLargestLimitHolds) {
  const TensorCache none(0);
  Bytes(32 * kMib);
  EXPECT_EQ(Idle(), 0);
  const TensorCache small(4 * kMib);
  {
    const TensorCache large(16 * kMib);
    Bytes(32 * kMib);
    EXPECT_EQ(Idle(), 16 * kMib);
  }
  EXPECT_EQ(Idle(), 4 * kMib);
  TensorCache::Release();
  EXPECT_EQ(Idle(), 0);
}

TEST(TensorCacheTest, ThreadsKeepTheirValuesWhileCachesComeAndGo) {
  std::vector<std::future<bool>> threads(4);
  for (int rank = 0; rank < 4; ++rank) {
    threads[rank] = std::async(std::launch::async, [rank] {
      bool is_whole = true;
      at::Tensor last = Bytes(1, rank);
      for (int64_t turn = 0; turn < 300; ++turn) {
        const TensorCache cache(rank == 0 ? 0 : kMib << rank);
        const at::Tensor next = Bytes(30000 + turn * 977 % 300000, rank);
        is_whole &= last.eq(rank).all().item<bool>();
        last = next;
      }
      return is_whole;
    });
  }
  for (std::future<bool>& each : threads) EXPECT_TRUE(each.get());
  EXPECT_EQ(Used(), 0);
}

}  // namespace
}  // namespace gradwire
