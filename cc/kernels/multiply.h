#ifndef GRADWIRE_CC_KERNELS_MULTIPLY_H_
#define GRADWIRE_CC_KERNELS_MULTIPLY_H_

#include <cstddef>

namespace gradwire {

// Element (i, j) is at data[i * row_step + j * column_step].
struct MatrixView {
  MatrixView From(size_t row, size_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }

  const float* data;
  size_t row_step;
  size_t column_step;
};

struct Product {
  // Returns the product that makes this rectangle of the result.
  Product Part(size_t row, size_t height, size_t column, size_t width) const {
    return {height,
            width,
            depth,
            left.From(row, 0),
            right.From(0, column),
            bias != nullptr ? bias + column : nullptr,
            out + row * out_row_step + column,
            out_row_step};
  }

  size_t rows;
  size_t columns;
  // At least 1.
  size_t depth;
  MatrixView left;
  MatrixView right;
  // Null, or a row that is added to every row.
  const float* bias;
  float* out;
  size_t out_row_step;
};

// Work is best cut among threads at multiples of these.
inline constexpr size_t kProductRows = 6;
inline constexpr size_t kProductColumns = 32;

// Multiplies on this thread. An element's bits depend only on its own row and column, and on
// whether the processor has fused multiply-add.
void Multiply(const Product& product);

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_MULTIPLY_H_
