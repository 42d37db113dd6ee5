#include "cc/tensor/square_sums.h"

#include <ATen/ops/_foreach_norm.h>

#include <algorithm>

#include "absl/algorithm/container.h"
#include "cc/kernels/sum_squares.h"
#include "cc/tensor/shares.h"

namespace gradwire {
namespace {

// Changing this changes how sums round, and so the bits of a clipped run.
constexpr size_t kPieceSize = 16384;

}  // namespace

void SquareSums::Reset() {
  terms_.clear();
  pieces_.clear();
  elements_ = 0;
  others_.clear();
  other_positions_.clear();
  sums_.clear();
}

void SquareSums::Add(TensorSpan terms) {
  const size_t position = sums_.size();
  sums_.push_back(0);
  if (terms.empty() || terms[0].numel() == 0) return;
  if (!absl::c_all_of(terms, IsPlainFloats)) {
    others_.push_back(terms[0].is_sparse() ? terms[0].coalesce().values() : terms[0]);
    other_positions_.push_back(position);
    return;
  }
  const auto size = static_cast<size_t>(terms[0].numel());
  for (size_t begin = 0; begin < size; begin += kPieceSize) {
    pieces_.push_back({position, terms_.size(), terms.size(), begin,
                       std::min(size, begin + kPieceSize), elements_ + begin, 0});
  }
  for (const at::Tensor& term : terms) terms_.push_back(term.const_data_ptr<float>());
  elements_ += size;
}

absl::Span<const double> SquareSums::Run() {
  ForEachChunk(elements_, kPieceSize, [&](size_t begin, size_t end) {
    auto piece =
        absl::c_partition_point(pieces_, [&](const Piece& each) { return each.place < begin; });
    for (; piece != pieces_.end() && piece->place < end; ++piece)
      piece->sum = SumSquares({&terms_[piece->first_term], piece->terms}, piece->begin, piece->end);
  });
  for (const Piece& piece : pieces_) sums_[piece.tensor] += piece.sum;
  if (!others_.empty()) RunOthers();
  return sums_;
}

void SquareSums::RunOthers() {
  // All are started before the first result is waited for.
  const std::vector<at::Tensor> norms = at::_foreach_norm(others_, 2, at::kDouble);
  for (size_t i = 0; i < norms.size(); ++i) {
    const auto norm = norms[i].cpu().item<double>();
    sums_[other_positions_[i]] = norm * norm;
  }
}

}  // namespace gradwire
