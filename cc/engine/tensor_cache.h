#ifndef GRADWIRE_CC_ENGINE_TENSOR_CACHE_H_
#define GRADWIRE_CC_ENGINE_TENSOR_CACHE_H_

#include <cstddef>

namespace gradwire {

// While one of these exists, LibTorch's large CPU tensors lie on huge pages, and their memory is
// kept for the next batch. That holds for the whole process, and changes no result. The last one to
// go gives the idle memory back, and tensors may outlive it. It does nothing in a program that has
// given LibTorch an allocator of its own. Safe for concurrent use.
class TensorCache {
 public:
  static constexpr size_t kDefaultLimit = size_t{4} << 30;

  struct Statistics {
    // In tensors that exist.
    size_t used_bytes;
    // Kept for later ones.
    size_t idle_bytes;
    // All that has been taken from the system so far. It hardly grows once the batches repeat.
    size_t fresh_bytes;
  };

  // Keeps at most `limit` bytes idle, or the largest limit of those that exist. With 0 it does
  // nothing.
  explicit TensorCache(size_t limit = kDefaultLimit);
  TensorCache(const TensorCache&) = delete;
  TensorCache& operator=(const TensorCache&) = delete;
  ~TensorCache();

  static Statistics GetStatistics();

  // Gives the idle memory back to the system now.
  static void Release();

 private:
  const size_t limit_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ENGINE_TENSOR_CACHE_H_
