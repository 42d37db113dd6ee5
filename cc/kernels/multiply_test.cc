#include "cc/kernels/multiply.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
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
      float& sum = p.out[i * p.out_row_step + j] =
          p.addend.data != nullptr ? *p.addend.From(i, j).data : 0;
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
      for (float& each : bias) each = static_cast<float>(random() % 100);
      const auto into = [&](std::vector<float>& out) {
        Product product{rows, columns, depth, left.view, right.view, out.data(), columns + 1};
        product.narrows = turn % 5 < 2;
        if (turn % 3 == 1) product.addend = {bias.data(), 0, 1};
        return turn % 3 == 2 ? product.Adding() : product;
      };
      std::vector<float> expected(rows * (columns + 1), 0.5F);
      std::vector<float> out = expected;
      MultiplyPlainly(into(expected));
      Multiply(into(out));
      ASSERT_EQ(out, expected) << hwy::TargetName(target) << ", " << rows << " x " << depth << " x "
                               << columns;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(MultiplyTest, NarrowingRoundsToTheNearestEvenAndKeepsNaNs) {
  float payload = 0;
  const uint32_t all_ones = ~0U;
  std::memcpy(&payload, &all_ones, sizeof(payload));
  const std::vector<float> values = {257, 259, 257.5, -1.001F, INFINITY, payload};
  const std::vector<float> ones(64, 1);
  for (size_t place = 0; place < ones.size(); ++place) {
    std::vector<float> left(values.size() * ones.size());
    for (size_t i = 0; i < values.size(); ++i) left[i * ones.size() + place] = values[i];
    std::vector<float> out(values.size());
    Multiply({values.size(),
              1,
              ones.size(),
              {left.data(), ones.size(), 1},
              {ones.data(), 1, 1},
              out.data(),
              1,
              {},
              /*narrows=*/true});
    EXPECT_THAT(out, ::testing::ElementsAre(256, 260, 258, -1, INFINITY, ::testing::IsNan()));
  }
}

}  // namespace
}  // namespace gradwire
