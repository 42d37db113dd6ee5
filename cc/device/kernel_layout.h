#ifndef GRADWIRE_CC_DEVICE_KERNEL_LAYOUT_H_
#define GRADWIRE_CC_DEVICE_KERNEL_LAYOUT_H_

// What the host and Gradwire's GPU kernels agree on. Two compilers read these structs, so they have
// only plain fields.

#include <cstdint>

namespace gradwire::kernel {

// A block of threads works on one tile, which is a part of one parameter. Each thread takes four
// elements in a row, which is one load, and does so for some rounds.
inline constexpr uint32_t kThreads = 256;
inline constexpr uint32_t kWidth = 4;
inline constexpr uint32_t kRounds = 4;
inline constexpr uint32_t kTile = kThreads * kWidth * kRounds;

// In a device's memory.
using Address = uint64_t;

enum class Type : uint8_t { kFloat32, kFloat16, kBfloat16 };

// One parameter. Its addresses are those of the gradients, the weights, the tensors to clear, the
// state, and last the master if the weights are narrower than float32. See optim/update.h.
struct Row {
  uint64_t size;
  // NaN stands for the launch's rate, so that a schedule leaves the table as it is.
  double rate;
  uint32_t first_tile;
  uint32_t first_address;
  uint8_t gradients;
  uint8_t weights;
  uint8_t cleared;
  Type gradient_type;
  // That of the weights, and of the tensors to clear.
  Type type;
  // Whether every address is a multiple of four elements.
  bool aligned;
  // Tables are compared byte for byte, so a row has no padding.
  uint16_t unused;
};
static_assert(sizeof(Row) == 32);

struct Table {
  Address rows;
  Address addresses;
  uint32_t row_count;
};

// The settings of one update, as in optim/optimizer.h.
struct Step {
  // Each may be 0. The update only clears if this float is not zero.
  Address skip;
  // This double multiplies `rescale`.
  Address factor;
  double rate;
  double correction;
  double epsilon_scale;
  double rescale;
  // Negative if there is none.
  double clip;
  double weight_decay;
};

}  // namespace gradwire::kernel

#endif  // GRADWIRE_CC_DEVICE_KERNEL_LAYOUT_H_
