#ifndef GRADWIRE_CC_WORKER_WEIGHT_WATCH_H_
#define GRADWIRE_CC_WORKER_WEIGHT_WATCH_H_

#include <cstdint>
#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cc/device/fingerprint.h"
#include "cc/local/model_tensor.h"

namespace gradwire {

// Finds the weights that a program has written. It compares checksums, since neither `.data()` nor
// DJL's `NDArray.set` counts as a write for LibTorch. Every call must be given the same tensors in
// the same order. The functions throw what ATen throws. Not safe for concurrent use.
class WeightWatch {
 public:
  enum class Depth : uint8_t {
    // Reads a weight that has never trained only if its address or version has changed. No step
    // overwrites such a weight, so a write that this misses is not lost.
    kQuick,
    kThorough,
  };
  using Filter = absl::FunctionRef<bool(uint32_t position)>;

  // Remembers what the `watched` tensors hold. The first call must be thorough.
  void Note(ModelSpan tensors, Depth depth, Filter watched);

  // Returns the checksums of those that no longer hold that, by their positions.
  std::map<uint32_t, uint64_t> Changed(ModelSpan tensors, Depth depth, Filter watched);

 private:
  struct Stamp {
    const void* address = nullptr;
    int64_t version = 0;
    // For a large weight on a device, that of its fingerprint.
    uint64_t checksum = 0;
  };

  std::vector<Stamp> Look(ModelSpan tensors, Depth depth, Filter watched);

  std::vector<Stamp> stamps_;
  std::vector<bool> has_trained_;
  Fingerprinter fingerprinter_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_WEIGHT_WATCH_H_
