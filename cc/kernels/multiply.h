#ifndef GRADWIRE_CC_KERNELS_MULTIPLY_H_
#define GRADWIRE_CC_KERNELS_MULTIPLY_H_

#include <cstddef>

namespace gradwire {

// Element (i, j) is at data[i * row_step + j * column_step].
struct MatrixView {
  MatrixView From(size_t row, size_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }

  MatrixView Transposed() const { return {data, column_step, row_step}; }

  const float* data;
  size_t row_step;
  size_t column_step;
};

struct Product {
  // Returns the product that makes this rectangle of the result.
  Product Part(size_t row, size_t height, size_t column, size_t width) const {
    Product part = *this;
    part.rows = height;
    part.columns = width;
    part.left = left.From(row, 0);
    part.right = right.From(0, column);
    if (addend.data != nullptr) part.addend = addend.From(row, column);
    part.out += row * out_row_step + column;
    return part;
  }

  // Returns the product that adds to what `out` holds.
  Product Adding() const {
    Product adding = *this;
    adding.addend = {out, out_row_step, 1};
    return adding;
  }

  size_t rows;
  size_t columns;
  // At least 1.
  size_t depth;
  MatrixView left;
  MatrixView right;
  float* out;
  size_t out_row_step;
  // Added to the result, unless its data is null. Its column_step is 1.
  MatrixView addend = {};
  // Rounds both factors to bfloat16 first. The sums are float32 all the same.
  bool narrows = false;
};

// Work is best cut among threads at multiples of these.
inline constexpr size_t kProductRows = 6;
inline constexpr size_t kProductColumns = 32;

// Multiplies on this thread. An element's bits depend only on its own row and column, and on
// whether the processor has fused multiply-add.
void Multiply(const Product& product);

// Whether the processor multiplies bfloat16. If not, a product that narrows is the slower one.
bool HasBfloat16Products();

}  // namespace gradwire

#endif  // GRADWIRE_CC_KERNELS_MULTIPLY_H_
