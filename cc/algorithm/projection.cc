#include "cc/algorithm/projection.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/base/casts.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/segment.h"
#include "cc/kernels/flush_denormals.h"
#include "cc/kernels/philox.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

// A product of two such numbers is exact, so that fused multiply-add changes no bit of a sum.
constexpr int kBasisBits = 8;
constexpr int kFactorBits = 16;

float Rounded(float value, int bits) {
  const uint32_t unit = uint32_t{1} << (24 - bits);
  return absl::bit_cast<float>((absl::bit_cast<uint32_t>(value) + unit / 2) & -unit);
}

// The order of the additions is fixed.
double Dot(const double* a, const double* b, size_t size) {
  std::array<double, 8> sums{};
  size_t at = 0;
  for (; at + sums.size() <= size; at += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[at + lane] * b[at + lane];
  }
  for (; at < size; ++at) sums[0] += a[at] * b[at];
  return absl::c_accumulate(sums, 0.0);
}

// One step of Gram and Schmidt's method, on the last of `count` vectors. Returns false if nothing
// but rounding is left of it.
bool Orthonormalize(double* vectors, size_t count, size_t size) {
  double* const own = vectors + (count - 1) * size;
  const double before = Dot(own, own, size);
  for (const double* other = vectors; other != own; other += size) {
    const double share = Dot(own, other, size);
#pragma omp simd
    for (size_t i = 0; i < size; ++i) own[i] -= share * other[i];
  }
  const double after = Dot(own, own, size);
  if (!(after > 1e-12 * before)) return false;
  const double scale = 1 / std::sqrt(after);
  for (size_t i = 0; i < size; ++i) own[i] *= scale;
  return true;
}

}  // namespace

size_t Projection::MemorySize(const Plan::Tensor& tensor) {
  return 1 + tensor.rule.rank * std::max(tensor.rows(), tensor.columns());
}

Projection::Projection(const Plan& plan, uint32_t number, absl::Span<const float> memory,
                       bool threads)
    : codec_(*plan.tensors[number].rule.up),
      rows_(plan.tensors[number].rows()),
      columns_(plan.tensors[number].columns()),
      rank_(plan.tensors[number].rule.rank),
      threads_(threads),
      of_rows_(memory[0] != 0) {
  const ScopedFlushDenormals flush;
  const size_t size = of_rows_ ? columns_ : rows_;
  std::vector<double> vectors(&memory[1], &memory[1] + rank_ * size);
  std::vector<float> random(size);
  int64_t draws = 0;
  for (size_t done = 0; done < rank_; ++done) {
    // That is so in the first round, and where the matrix has had a lower rank.
    while (!Orthonormalize(vectors.data(), done + 1, size)) {
      FillUniform(plan.Key(Plan::Stream::kBasis, draws++, 0, number), 0, size, random.data());
      absl::c_transform(random, &vectors[done * size], [](float each) { return each - 0.5; });
    }
  }
  basis_.resize(vectors.size());
  absl::c_transform(vectors, basis_.begin(),
                    [](double each) { return Rounded(static_cast<float>(each), kBasisBits); });
}

std::vector<float> Projection::FactorOf(const float* matrix) const {
  std::vector<float> factor(factor_size());
  const MatrixView whole{matrix, columns_, 1};
  const size_t size = factor.size() / rank_;
  const size_t depth = basis_.size() / rank_;
  Run({rank_,
       size,
       depth,
       {basis_.data(), depth, 1},
       of_rows_ ? whole.Transposed() : whole,
       factor.data(),
       size});
  return factor;
}

std::optional<std::vector<proto::Segment>> Projection::Encode(absl::Span<float> factor) const {
  std::vector<proto::Segment> messages;
  // One at a time, which takes only this thread.
  for (size_t i = 0; i < SegmentCount(factor.size()); ++i) {
    auto encoded = EncodeSegments(codec_, SegmentOf({factor.data(), factor.size()}, i), {});
    if (!encoded) return std::nullopt;
    messages.push_back(std::move(encoded->front()));
  }
  return messages;
}

void Projection::Add(const proto::Segment& message, size_t index, absl::Span<float> factor) {
  TORCH_CHECK(index < SegmentCount(factor.size()), "a low-rank factor has too many segments");
  const ScopedFlushDenormals flush;
  const Reals part = SegmentOf({factor.data(), factor.size()}, index);
  DecodedSegment::Trusted(message, part.size()).AddTo(part);
}

void Projection::Expand(std::vector<float> factor, float* matrix) const {
  for (float& each : factor) each = Rounded(each, kFactorBits);
  Run(Expansion(factor, matrix));
}

void Projection::TakeFrom(std::vector<float> factor, float* matrix) const {
  for (float& each : factor) each = -each;
  Run(Expansion(factor, matrix).Adding());
}

void Projection::Remember(absl::Span<const float> factor, absl::Span<float> memory) const {
  memory[0] = of_rows_ ? 0 : 1;
  absl::c_copy(factor, &memory[1]);
}

Product Projection::Expansion(const std::vector<float>& factor, float* matrix) const {
  const MatrixView left{(of_rows_ ? factor : basis_).data(), 1, rows_};
  const MatrixView right{(of_rows_ ? basis_ : factor).data(), columns_, 1};
  return {rows_, columns_, rank_, left, right, matrix, columns_};
}

void Projection::Run(const Product& product) const {
  constexpr size_t kWidth = 8 * kProductColumns;
  const size_t width = threads_ ? kWidth : product.columns;
  ForEachInParallel((product.columns + width - 1) / width, [&](size_t i) {
    Multiply(
        product.Part(0, product.rows, i * width, std::min(width, product.columns - i * width)));
  });
}

}  // namespace gradwire
