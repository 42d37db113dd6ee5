#include "cc/tensor/square_sums.h"

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "cc/kernels/sum_squares.h"
#include "cc/tensor/shares.h"

namespace gradwire {
namespace {

// Changing this changes how sums round, and so the bits of a clipped run.
constexpr size_t kPieceSize = 16384;
constexpr size_t kChunkSize = kMostPieces * kPieceSize;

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
  if (!SuitSimd(terms, terms[0].scalar_type())) {
    others_.push_back(terms[0].is_sparse() ? terms[0].coalesce().values() : terms[0]);
    other_positions_.push_back(position);
    return;
  }
  const auto size = static_cast<size_t>(terms[0].numel());
  const std::optional<HalfType> half = HalfTypeOf(terms[0].scalar_type());
  for (size_t begin = 0; begin < size; begin += kChunkSize) {
    pieces_.push_back({position, terms_.size(), terms.size(), begin,
                       std::min(size, begin + kChunkSize), elements_ + begin, half});
  }
  for (const at::Tensor& term : terms) terms_.push_back(term.const_data_ptr());
  elements_ += size;
}

absl::Span<const double> SquareSums::Finish(absl::Span<const Started> started) {
  ForEachChunk(elements_, kPieceSize, [&](size_t begin, size_t end) {
    auto piece =
        absl::c_partition_point(pieces_, [&](const Piece& each) { return each.place < begin; });
    for (; piece != pieces_.end() && piece->place < end; ++piece) {
      SumSquaresOfPieces(piece->half, {&terms_[piece->first_term], piece->terms}, piece->begin,
                         piece->end, kPieceSize, piece->sums.data());
    }
  });
  for (const Piece& piece : pieces_) {
    for (const double sum : piece.sums) sums_[piece.tensor] += sum;
  }
  for (const auto& [sums, positions] : started) {
    const at::Tensor fetched = sums.cpu();
    for (size_t i = 0; i < positions.size(); ++i)
      sums_[positions[i]] = fetched.const_data_ptr<double>()[i];
  }
  return sums_;
}

std::vector<SquareSums::Started> SquareSums::Start() const {
  // One tensor that differs from the rest would cost a launch for every tensor.
  std::map<std::tuple<at::DeviceType, at::DeviceIndex, at::ScalarType, bool>,
           std::pair<std::vector<at::Tensor>, std::vector<size_t>>>
      groups;
  for (size_t i = 0; i < others_.size(); ++i) {
    const at::Tensor& each = others_[i];
    auto& [tensors, positions] = groups[{each.device().type(), each.device().index(),
                                         each.scalar_type(), each.is_non_overlapping_and_dense()}];
    tensors.push_back(each);
    positions.push_back(other_positions_[i]);
  }
  std::vector<Started> started;
  started.reserve(groups.size());
  for (auto& [key, group] : groups) {
    const at::Tensor norms = at::stack(at::_foreach_norm(group.first, 2, at::kDouble));
    started.push_back({norms.mul(norms), std::move(group.second)});
  }
  return started;
}

}  // namespace gradwire
