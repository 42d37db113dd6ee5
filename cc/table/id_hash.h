#ifndef GRADWIRE_CC_TABLE_ID_HASH_H_
#define GRADWIRE_CC_TABLE_ID_HASH_H_

#include <cstddef>
#include <cstdint>

#include "cc/table/table_options.h"

namespace gradwire {

// A table's ids fall into so many buckets, whatever the number of shards. A shard holds whole ones.
inline constexpr uint32_t kBuckets = 256;

// All that follows from an id. Stored tables depend on the starting values, so they never change.
class IdHash {
 public:
  explicit IdHash(const TableOptions& table)
      : key_(Mix(table.seed)),
        width_(table.width),
        unit_(static_cast<float>(table.scale) * 0x1p-23F) {
    for (const unsigned char each : table.name) key_ = Mix(key_ + kGamma + each);
  }

  uint64_t operator()(int64_t id) const { return Mix(static_cast<uint64_t>(id) ^ key_); }

  static uint32_t BucketOf(uint64_t hash) { return hash % kBuckets; }

  // Writes the starting value of a row. Its numbers are 24 bits of the hash's SplitMix64 stream.
  void Start(uint64_t hash, float* row) const {
    for (size_t i = 0; i < width_; i += 2) {
      const uint64_t bits = Mix(hash += kGamma);
      row[i] = Scaled(bits >> 40);
      if (i + 1 < width_) row[i + 1] = Scaled(bits & 0xFFFFFF);
    }
  }

 private:
  static constexpr uint64_t kGamma = 0x9E3779B97F4A7C15;

  static uint64_t Mix(uint64_t z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  float Scaled(uint64_t bits) const {
    return static_cast<float>(static_cast<int32_t>(bits) - (1 << 23)) * unit_ + 0.0F;  // Never -0.
  }

  uint64_t key_;
  size_t width_;
  float unit_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_ID_HASH_H_
