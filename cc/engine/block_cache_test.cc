#include "cc/engine/block_cache.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <map>
#include <random>
#include <vector>

namespace gradwire {
namespace {

constexpr size_t kMib = 1 << 20;

// Asks the system, and not the cache. `start` is that of the first block.
size_t ResidentBytes(void* start, size_t room) {
  std::vector<unsigned char> pages(room / 4096);
  EXPECT_EQ(mincore(start, room, pages.data()), 0);
  return 4096 * std::count_if(pages.begin(), pages.end(), [](int page) { return (page & 1) != 0; });
}

void* Filled(BlockCache& cache, size_t bytes) {
  return std::memset(cache.Allocate(bytes), 1, bytes);
}

TEST(BlockCacheTest, ABatchThatRepeatsTakesNothingNew) {
  BlockCache cache(256 * kMib);
  cache.SetLimit(SIZE_MAX);
  size_t fresh = 0;
  for (int batch = 0; batch < 3; ++batch) {
    fresh = cache.fresh_bytes();
    std::vector<void*> blocks;
    for (const size_t bytes : {5 * kMib, kMib / 7, 20 * kMib, kMib})
      blocks.push_back(Filled(cache, bytes));
    for (void* block : blocks) cache.Free(block);
  }
  EXPECT_EQ(cache.fresh_bytes(), fresh);
  EXPECT_EQ(cache.idle_bytes(), 28 * kMib);
  EXPECT_EQ(cache.used_bytes(), 0);
}

TEST(BlockCacheTest, ShapesThatKeepChangingNeitherOverlapNorAddUp) {
  constexpr size_t kRoom = 2048 * kMib;
  BlockCache cache(kRoom);
  cache.SetLimit(SIZE_MAX);
  void* const start = cache.Allocate(1);
  // NOLINTNEXTLINE(bugprone-random-generator-seed)
  std::mt19937_64 random(1);
  std::map<char*, size_t> live;
  size_t most_used = 0;
  for (int turn = 0; turn < 20000; ++turn) {
    if (live.size() == 100) {
      const auto victim = std::next(live.begin(), static_cast<int64_t>(random() % live.size()));
      const auto [block, bytes] = *victim;
      ASSERT_EQ(block[0] + block[bytes - 1], 2 * static_cast<int>(bytes % 50));
      cache.Free(block);
      live.erase(victim);
    }
    // From 32 KiB to 4 MiB at first, and twice that in the end.
    const auto bytes = static_cast<size_t>(
        std::exp2(15 + static_cast<double>(random() % 7000) / 1000 + turn / 2e4));
    auto* const block = static_cast<char*>(cache.Allocate(bytes));
    ASSERT_NE(block, nullptr);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0);
    const auto [place, is_new] = live.emplace(block, bytes);
    ASSERT_TRUE(is_new &&
                (std::next(place) == live.end() || block + bytes <= std::next(place)->first));
    ASSERT_TRUE(place == live.begin() ||
                std::prev(place)->first + std::prev(place)->second <= block);
    block[0] = block[bytes - 1] = static_cast<char>(bytes % 50);
    most_used = std::max(most_used, cache.used_bytes());
  }
  for (const auto& [block, bytes] : live) cache.Free(block);
  EXPECT_LE(cache.idle_bytes(), most_used * 5 / 4);
  EXPECT_LE(ResidentBytes(start, kRoom), cache.idle_bytes() + BlockCache::kPage);
}

TEST(BlockCacheTest, GapsThatAreTooSmallAreGivenBackForWhatIsLarger) {
  BlockCache cache(1024 * kMib);
  cache.SetLimit(SIZE_MAX);
  void* const start = cache.Allocate(1);
  for (size_t size = 20 * kMib; size <= 40 * kMib; size += 2 * kMib) {
    void* const block = Filled(cache, size);
    // It fits in no gap, so it keeps this one from joining the rest.
    void* const wedge = cache.Allocate(size);
    cache.Free(block);
    if (size > 20 * kMib) cache.Free(wedge);
  }
  EXPECT_LE(ResidentBytes(start, 1024 * kMib), 88 * kMib);
}

TEST(BlockCacheTest, TheLimitAndReleaseGiveMemoryBack) {
  BlockCache cache(256 * kMib);
  cache.SetLimit(8 * kMib);
  auto* const small = static_cast<char*>(Filled(cache, 4096));
  cache.Free(Filled(cache, 40 * kMib));
  EXPECT_EQ(cache.idle_bytes(), 8 * kMib);
  EXPECT_EQ(ResidentBytes(small, 256 * kMib), 10 * kMib);
  cache.Release();
  EXPECT_EQ(cache.idle_bytes(), 0);
  EXPECT_LE(ResidentBytes(small, 256 * kMib), BlockCache::kPage);
  EXPECT_EQ(std::count(small, small + 4096, 1), 4096);
  cache.Free(Filled(cache, 40 * kMib));
  EXPECT_EQ(cache.idle_bytes(), 8 * kMib);
}

TEST(BlockCacheTest, APeakThatDoesNotComeAgainIsGivenBack) {
  BlockCache cache(256 * kMib);
  cache.SetLimit(SIZE_MAX);
  cache.Free(Filled(cache, 99 * kMib));
  for (const size_t kept : {100 * kMib, 10 * kMib, 10 * kMib}) {
    cache.Age();
    cache.Free(Filled(cache, 9 * kMib));
    EXPECT_EQ(cache.idle_bytes(), kept);
  }
}

TEST(BlockCacheTest, WhatHasNoRoomIsNull) {
  BlockCache cache(8 * kMib);
  EXPECT_EQ(cache.Allocate(SIZE_MAX), nullptr);
  void* const block = cache.Allocate(5 * kMib);
  EXPECT_TRUE(cache.Holds(block));
  EXPECT_EQ(cache.Allocate(5 * kMib), nullptr);
  EXPECT_FALSE(cache.Holds(&cache));

  BlockCache refused(size_t{1} << 60);
  EXPECT_EQ(refused.Allocate(kMib), nullptr);
  EXPECT_FALSE(refused.Holds(nullptr));
}

}  // namespace
}  // namespace gradwire
