#ifndef GRADWIRE_CC_TABLE_SLAB_H_
#define GRADWIRE_CC_TABLE_SLAB_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace gradwire {

// Numbered items of one size, which start as zeros and never move. It grows without copying, and
// takes memory only as the items are written. Not safe for concurrent use, except for At.
class Slab {
 public:
  explicit Slab(size_t item_bytes);

  // Makes room for the items below `count`. Throws std::bad_alloc.
  void Reserve(size_t count) {
    if (count > reserved_) Grow(count);
  }

  template <class T>
  T* At(uint32_t item) const {
    const size_t place = item + skipped_;
    return reinterpret_cast<T*>(chunks_[place >> shift_].get() +
                                (place & ((size_t{1} << shift_) - 1)) * item_bytes_);
  }

 private:
  struct Unmap {
    void operator()(char* chunk) const;
    size_t bytes;
  };

  void Grow(size_t count);

  size_t item_bytes_;
  // A chunk has 2^shift_ items.
  int shift_;
  // The places before its first item. Slabs that grow alike would otherwise all take a huge page in
  // one step.
  size_t skipped_;
  std::vector<std::unique_ptr<char, Unmap>> chunks_;
  size_t reserved_ = 0;
  bool is_large_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_SLAB_H_
