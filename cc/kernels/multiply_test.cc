#include "cc/kernels/multiply.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

namespace gradwire {
namespace {

// Small whole numbers, so that every sum is exact. NaNs lie in the gaps.
struct Matrix {
  Matrix(size_t rows, size_t columns, std::mt19937& random) {
    const size_t step = 1 + random() % 4 / 3;
    const size_t gap = random() % 3;
    view = random() % 2 == 0 ? MatrixView{nullptr, columns * step + gap, step}
                             : MatrixView{nullptr, step, rows * step + gap};
    values.assign((rows - 1) * view.row_step + (columns - 1) * view.column_step + 1, NAN);
    for (size_t i = 0; i < rows; ++i) {
      for (size_t j = 0; j < columns; ++j)
        values[i * view.row_step + j * view.column_step] = static_cast<float>(random() % 17) - 8;
    }
    view.data = values.data();
  }

  std::vector<float> values;
  MatrixView view;
};

void MultiplyPlainly(const Product& p) {
  for (size_t i = 0; i < p.rows; ++i) {
    for (size_t j = 0; j < p.columns; ++j) {
      float& sum = p.out[i * p.out_row_step + j] = p.bias[j];
      for (size_t k = 0; k < p.depth; ++k)
        sum += *p.left.From(i, k).data * *p.right.From(k, j).data;
    }
  }
}

TEST(MultiplyTest, IsExactForAnyShapeAndLayoutOnEveryTarget) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed)
  std::mt19937 random(1);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (int turn = 0; turn < 150; ++turn) {
      // One side at a time is longer than a block.
      const auto side = [&](int nth) { return 1 + random() % (turn % 4 == nth ? 600 : 40); };
      const size_t rows = side(0);
      const size_t columns = side(1);
      const size_t depth = side(2);
      const Matrix left(rows, depth, random);
      const Matrix right(depth, columns, random);
      std::vector<float> bias(columns);
      for (float& each : bias) each = turn % 3 == 0 ? 0 : static_cast<float>(random() % 100);
      std::vector<float> expected(rows * (columns + 1), 0.5F);
      std::vector<float> out = expected;
      MultiplyPlainly(
          {rows, columns, depth, left.view, right.view, bias.data(), expected.data(), columns + 1});
      Multiply({rows, columns, depth, left.view, right.view, turn % 3 == 0 ? nullptr : bias.data(),
                out.data(), columns + 1});
      ASSERT_EQ(out, expected) << hwy::TargetName(target) << ", " << rows << " x " << depth << " x "
                               << columns;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace gradwire
