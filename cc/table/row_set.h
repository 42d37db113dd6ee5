#ifndef GRADWIRE_CC_TABLE_ROW_SET_H_
#define GRADWIRE_CC_TABLE_ROW_SET_H_

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "absl/strings/cord.h"
#include "absl/types/span.h"

namespace gradwire {

// Distinct ids, as int64, and a row for each. A table's are contiguous in host memory, as float32.
struct RowSet {
  // Copies the ids, and leaves the values unset. Throws what ATen throws.
  static RowSet For(absl::Span<const int64_t> ids, int64_t width);

  // The same with these values, which must have that size. It shares their memory if it can.
  static RowSet With(absl::Span<const int64_t> ids, int64_t width, const absl::Cord& values);

  // Adds up a table's gradients, in order. Throws what ATen throws.
  static RowSet Sum(absl::Span<const RowSet> terms, int64_t width);

  absl::Span<const int64_t> Ids() const {
    return {ids.const_data_ptr<int64_t>(), static_cast<size_t>(ids.numel())};
  }
  float* Values() const { return values.mutable_data_ptr<float>(); }

  // Returns the bytes of a table's values, which keep those alive.
  absl::Cord Bytes() const;

  at::Tensor ids;
  at::Tensor values;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_ROW_SET_H_
