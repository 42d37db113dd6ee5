#ifndef GRADWIRE_CC_ENGINE_FAST_OPERATORS_H_
#define GRADWIRE_CC_ENGINE_FAST_OPERATORS_H_

#include <cstdint>

namespace gradwire {

// While one of these exists, some of LibTorch's operators for float32 on the CPU are replaced by
// faster ones, in the whole process. Those round otherwise and draw other random numbers, though a
// seed still gives the same bits each time. Safe for concurrent use.
class FastOperators {
 public:
  // What large matrix products and convolutions compute in. All tensors stay float32.
  enum class Precision : uint8_t {
    kFloat32,
    // bfloat16 on a processor or card that has it, and float32 elsewhere.
    kMixed,
    // bfloat16 on any processor, however slowly, to show what that does to a model.
    kMixedAnywhere,
    // The same by the route that cards and Intel's processors take. For tests.
    kCastAnywhere,
  };

  struct Options {
    // Lets a convolution or a batch norm return a tensor whose channels lie last in memory, except
    // inside TorchScript. The program must then call `reshape` where `view` would refuse one. It
    // holds only while all that exist allow it.
    bool may_change_layouts = false;
    // Of all that exist, the last in the list above holds.
    Precision precision = Precision::kFloat32;
  };

  FastOperators() : FastOperators(Options()) {}
  explicit FastOperators(Options options);
  FastOperators(const FastOperators&) = delete;
  FastOperators& operator=(const FastOperators&) = delete;
  ~FastOperators();

 private:
  const Options options_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_FAST_OPERATORS_H_
