#ifndef GRADWIRE_CC_ENGINE_FAST_OPERATORS_H_
#define GRADWIRE_CC_ENGINE_FAST_OPERATORS_H_

namespace gradwire {

// While one of these exists, some of LibTorch's operators for float32 on the CPU are replaced by
// faster ones, in the whole process. Those round otherwise and draw other random numbers, though a
// seed still gives the same bits each time. Safe for concurrent use.
class FastOperators {
 public:
  struct Options {
    // Lets a convolution or a batch norm return a tensor whose channels lie last in memory, except
    // inside TorchScript. The program must then call `reshape` where `view` would refuse one. It
    // holds only while all that exist allow it.
    bool may_change_layouts = false;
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
