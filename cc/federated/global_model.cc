#include "cc/federated/global_model.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/base/casts.h"
#include "absl/functional/function_ref.h"
#include "absl/memory/memory.h"
#include "absl/numeric/bits.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/decoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/segment.h"
#include "cc/federated/server_optimizer.h"
#include "cc/federated/transfer.h"
#include "cc/kernels/array_math.h"
#include "cc/table/anchor.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

using Role = ModelLayout::Role;

void ForEach(size_t count, bool use_threads, absl::FunctionRef<void(size_t)> function) {
  if (use_threads) {
    ForEachInParallel(count, function);
    return;
  }
  for (size_t i = 0; i < count; ++i) function(i);
}

// The largest magnitude, or a NaN.
double Largest(Reals values) {
  if (!values.wide()) return absl::bit_cast<float>(LargestKey(values.floats(), values.size()));
  double largest = 0;
  for (const double each : absl::MakeSpan(values.doubles(), values.size()))
    largest = std::isnan(each) ? each : std::max(largest, std::abs(each));
  return largest;
}

absl::Status CheckWeights(const ModelLayout& layout, const ModelLayout::Tensor& tensor,
                          const at::Tensor& value) {
  GRADWIRE_RETURN_IF_ERROR(LayoutOf(value).status());
  if (const std::vector<int64_t> shape = layout.Shape(tensor, 1); value.sizes() != shape) {
    return Invalid("it is ", Describe(value), ", but the spec has the shape [",
                   absl::StrJoin(shape, ", "), "]");
  }
  if (value.is_complex() ||
      (!value.is_floating_point() && tensor.GoesUp() && tensor.role != Role::COUNTER))
    return Invalid("it is ", Describe(value), ", which cannot be averaged");
  return !value.is_floating_point() || IsFinite(value) ? absl::OkStatus()
                                                       : Invalid("it holds a NaN or an infinity");
}

// FedAvg where every client wrote every value. It has no branches, and so can use vectors.
template <class Real>
void AddMeans(const Real* sums, Real writers, Real rate, size_t size, Real* weights,
              uint8_t* covered) {
#pragma omp simd
  for (size_t i = 0; i < size; ++i) weights[i] += rate * (sums[i] / writers);
  std::fill_n(covered, size / 8, 0xFF);
  if (size % 8 != 0) covered[size / 8] = (1 << size % 8) - 1;
}

}  // namespace

// One segment of a reply.
struct GlobalModel::Piece {
  size_t tensor;
  const Window* window;
  size_t index;
  const proto::Segment* segment = nullptr;
  absl::Status problem;
  double square_sum = 0;
  double largest = 0;

  size_t length() const { return SegmentLength(window->size(), index); }
};

// A reply that has been accepted.
struct GlobalModel::Checked {
  std::vector<proto::Segment> segments;
  std::deque<Window> windows;
  std::vector<Piece> pieces;
  double weight = 1;
  double scale = 1;
};

GlobalModel::GlobalModel(const ModelLayout& layout, const Schedule& schedule)
    : layout_(layout), schedule_(schedule), bounds_(layout, schedule.settings()) {}

GlobalModel::~GlobalModel() = default;

absl::StatusOr<std::unique_ptr<GlobalModel>> GlobalModel::Create(const ModelLayout& layout,
                                                                 const Schedule& schedule,
                                                                 const TensorMap& weights) {
  auto model = absl::WrapUnique(new GlobalModel(layout, schedule));
  if (const Tables tables = TablesAmong(weights); !tables.empty())
    return AboutTensor(tables.begin()->first,
                       Invalid("it is a table, whose rows a federation cannot share"));
  TensorMap rest = weights;
  for (const ModelLayout::Tensor& tensor : layout.tensors) {
    const auto value = rest.extract(tensor.name);
    Held& held = model->held_.emplace_back();
    if (!tensor.GoesDown()) continue;
    GRADWIRE_RETURN_IF_ERROR(
        AboutTensor(tensor.name, value ? CheckWeights(layout, tensor, value.mapped())
                                       : Invalid("the spec has it, and the model does not")));
    const at::IntArrayRef shape = value.mapped().sizes();
    held.type = value.mapped().scalar_type();
    held.weights = HostZeros(shape, HeldType(held.type));
    Overwrite(held.weights, value.mapped());
    if (tensor.GoesUp()) held.sum = HostZeros(shape, HeldType(held.type));
    if (tensor.role != Role::PARAMETER) continue;
    held.covered = HostZeros({(held.weights.numel() + 7) / 8}, at::kByte);
    for (size_t i = 0; i < MomentNames(schedule.settings().optimizer()).size(); ++i)
      held.moments.push_back(HostZeros(shape, HeldType(held.type)));
  }
  if (!rest.empty())
    return AboutTensor(rest.begin()->first, Invalid("the model has it, and the spec does not"));
  model->MeasureWeights();
  return model;
}

void GlobalModel::Cut(size_t number, const Window& window, size_t first, Reals out) const {
  window.Gather(Reals(held_[number].weights), first, out);
}

TensorMap GlobalModel::Cut(const SubModel& part) const {
  TensorMap tensors;
  for (size_t number = 0; number < held_.size(); ++number) {
    const ModelLayout::Tensor& tensor = layout_.tensors[number];
    if (!tensor.GoesDown()) continue;
    const at::Tensor cut =
        at::empty(layout_.Shape(tensor, part.rate()), held_[number].weights.options());
    Cut(number, part.Of(tensor), 0, Reals(cut));
    tensors[tensor.name] = cut.to(held_[number].type);
  }
  return WithAliases(std::move(tensors));
}

TensorMap GlobalModel::Weights() const {
  TensorMap tensors;
  for (size_t number = 0; number < held_.size(); ++number) {
    if (held_[number].weights.defined())
      tensors[layout_.tensors[number].name] =
          OnHost(held_[number].weights, held_[number].type, /*copy=*/true);
  }
  return WithAliases(std::move(tensors));
}

absl::StatusOr<bool> GlobalModel::Add(const SubModel& part, SubModelReply reply, const Terms& terms,
                                      bool use_threads) {
  GRADWIRE_RETURN_IF_ERROR(layout_.CheckLabels(reply.labels));
  absl::c_sort(reply.labels);
  GRADWIRE_RETURN_IF_ERROR(CheckSamples(reply.samples));
  auto checked = std::make_unique<Checked>(Checked{std::move(reply.segments)});
  auto& [segments, windows, pieces, weight, scale] = *checked;
  for (size_t number = 0; number < held_.size(); ++number) {
    if (!layout_.tensors[number].GoesUp()) continue;
    const Window& window = windows.emplace_back(part.Of(layout_.tensors[number], reply.labels));
    for (size_t index = 0; index < SegmentCount(window.size()); ++index)
      pieces.push_back({number, &window, index});
    if (!window.is_whole()) NeedPartialWeights(held_[number], use_threads);
  }
  if (pieces.size() != segments.size())
    return Invalid("it has ", segments.size(), " segments, and its sub-model has ", pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i].segment = &segments[i];
  GRADWIRE_ASSIGN_OR_RETURN(const double clipping, Check(pieces, terms, use_threads));
  scale = clipping * terms.discount;
  if (schedule_.settings().weight_by_samples()) weight = static_cast<double>(reply.samples);
  waiting_.push_back(std::move(checked));
  for (const Piece& each : pieces) {
    held_[each.tensor].written = true;
    if (each.index == 0 && each.window->is_whole()) held_[each.tensor].whole_weight += weight;
  }
  if (waiting_.size() == 2 || !HasRoomToWait()) FoldWaiting(use_threads);
  return clipping == 1;
}

void GlobalModel::NeedPartialWeights(Held& held, bool use_threads) {
  if (held.partial_weight.defined()) return;
  FoldWaiting(use_threads);
  held.partial_weight = HostZeros(held.weights.sizes(), at::kFloat);
}

// A reply may have the memory that partial weights or a second moment would take.
bool GlobalModel::HasRoomToWait() const {
  return absl::c_none_of(held_, [](const Held& each) {
    return each.partial_weight.defined() || each.moments.size() > 1;
  });
}

void GlobalModel::FoldWaiting(bool use_threads) {
  if (waiting_.empty()) return;
  const size_t count = waiting_[0]->pieces.size();
  // Backwards, since the end of the last reply is still in the cache.
  ForEach(count, use_threads, [&](size_t i) {
    for (const auto& each : waiting_) Fold(each->pieces[count - 1 - i], each->weight, each->scale);
  });
  waiting_.clear();
}

// Returns what the parameters' change is to be scaled by.
absl::StatusOr<double> GlobalModel::Check(std::vector<Piece>& pieces, const Terms& terms,
                                          bool use_threads) {
  ForEach(pieces.size(), use_threads,
          [&](size_t i) { CheckPiece(pieces[i], terms.max_norm.has_value()); });
  double square_sum = 0;
  for (const Piece& each : pieces) {
    GRADWIRE_RETURN_IF_ERROR(AboutTensor(layout_.tensors[each.tensor].name, each.problem));
    square_sum += each.square_sum;
  }
  const double scale = terms.max_norm ? std::min(1.0, *terms.max_norm / std::sqrt(square_sum)) : 1;
  if (!terms.is_judged) return scale;
  ReplyBounds::Sizes changes(held_.size());
  for (const Piece& each : pieces) {
    const Role::Role role = layout_.tensors[each.tensor].role;
    if (role == Role::COUNTER) continue;
    changes[each.tensor] =
        std::max(changes[each.tensor], each.largest * (role == Role::PARAMETER ? scale : 1));
  }
  GRADWIRE_RETURN_IF_ERROR(bounds_.Judge(changes));
  return scale;
}

void GlobalModel::CheckPiece(Piece& piece, bool wants_norm) const {
  const absl::StatusOr<DecodedSegment> decoded = DecodedSegment::Of(*piece.segment, piece.length());
  piece.problem = decoded.status();
  if (!decoded.ok()) return;
  const ModelLayout::Tensor& tensor = layout_.tensors[piece.tensor];
  piece.largest = Largest(decoded->values());
  if (std::isnan(piece.largest) || piece.largest > kLargestValue) {
    piece.problem = absl::OutOfRangeError("it holds a NaN, an infinity or a value above 10^18");
  } else if (IsVariance(tensor) && LeavesNegative(piece)) {
    piece.problem = absl::FailedPreconditionError("it is a variance, and would become negative");
  }
  if (wants_norm && tensor.role == Role::PARAMETER) piece.square_sum = SquareSum(decoded->values());
}

bool GlobalModel::LeavesNegative(const Piece& piece) const {
  const at::Tensor values =
      at::empty({static_cast<int64_t>(piece.length())}, held_[piece.tensor].weights.options());
  Cut(piece.tensor, *piece.window, piece.index * kSegmentSize, Reals(values));
  const at::Tensor change = at::empty(values.sizes(), values.options());
  CopySegment(*piece.segment, Reals(change));
  // A client in half precision has started from a value that was rounded.
  return change.add(values, 1.01).lt(0).logical_and(values.ge(0)).any().item<bool>();
}

void GlobalModel::MeasureWeights() {
  ReplyBounds::Sizes largest(held_.size());
  ForEachInParallel(held_.size(), [&](size_t number) {
    if (held_[number].sum.defined()) largest[number] = Largest(Reals(held_[number].weights));
  });
  bounds_.SetValues(std::move(largest));
}

void GlobalModel::Fold(const Piece& piece, double weight, double scale) {
  thread_local RealScratch room;
  const Role::Role role = layout_.tensors[piece.tensor].role;
  const Held& held = held_[piece.tensor];
  const Reals sum(held.sum);
  const double factor = role == Role::PARAMETER ? weight * scale : weight;
  const DecodedSegment decoded = DecodedSegment::Trusted(*piece.segment, piece.length());
  const size_t first = piece.index * kSegmentSize;
  const bool whole = piece.window->is_whole();
  if (whole && role != Role::COUNTER) {
    decoded.AddTo(sum.Part(first, piece.length()), factor);
    return;
  }

  Reals dense = decoded.values();
  if (dense.size() != piece.length() || dense.wide() != sum.wide())
    decoded.CopyTo(dense = room.Like(sum.Part(0, piece.length())));
  float* weights = whole ? nullptr : held.partial_weight.mutable_data_ptr<float>();
  sum.Visit([&](auto* sums) {
    using Real = std::remove_pointer_t<decltype(sums)>;
    const auto* values = reinterpret_cast<const Real*>(dense.bytes().data());
    piece.window->ForEachRun(first, piece.length(),
                             [&](size_t local, size_t global, size_t length) {
                               const Real* from = values + (local - first);
                               if (role == Role::COUNTER) {
                                 for (size_t i = 0; i < length; ++i)
                                   sums[global + i] = std::max(sums[global + i], from[i]);
                               } else {
#pragma omp simd
                                 for (size_t i = 0; i < length; ++i)
                                   sums[global + i] += static_cast<Real>(factor) * from[i];
                               }
                               if (whole) return;
#pragma omp simd
                               for (size_t i = 0; i < length; ++i)
                                 weights[global + i] += static_cast<float>(weight);
                             });
  });
}

void GlobalModel::Apply(int64_t round) {
  FoldWaiting(/*use_threads=*/true);
  const proto::Federation& settings = schedule_.settings();
  const double rate = std::ldexp(settings.server_rate(), -Passed(settings.milestones(), round));
  std::vector<std::pair<size_t, size_t>> segments;
  for (size_t number = 0; number < held_.size(); ++number) {
    const Held& held = held_[number];
    for (const at::Tensor& moment : held.moments) {
      if (absl::c_linear_search(settings.milestones(), round)) ZeroReals(Reals(moment));
    }
    for (size_t i = 0; held.written && i < SegmentCount(held.weights.numel()); ++i)
      segments.emplace_back(number, i);
  }
  ForEachInParallel(segments.size(),
                    [&](size_t i) { ApplyTo(segments[i].first, segments[i].second, rate); });
  for (Held& each : held_) {
    each.whole_weight = 0;
    each.written = false;
  }
  MeasureWeights();
}

// Also clears the sums.
void GlobalModel::ApplyTo(size_t number, size_t segment, double rate) {
  const Held& held = held_[number];
  const Role::Role role = layout_.tensors[number].role;
  const proto::Federation::Optimizer optimizer = schedule_.settings().optimizer();
  const bool is_variance = IsVariance(layout_.tensors[number]);
  const Reals partial = SegmentOf(Reals(held.partial_weight), segment);
  const Reals sums = SegmentOf(Reals(held.sum), segment);
  uint8_t* covered = held.covered.defined()
                         ? held.covered.mutable_data_ptr<uint8_t>() + segment * kSegmentSize / 8
                         : nullptr;
  sums.Visit([&](auto* sum) {
    using Real = std::remove_pointer_t<decltype(sum)>;
    const auto part = [&](const at::Tensor& tensor) {
      return tensor.mutable_data_ptr<Real>() + segment * kSegmentSize;
    };
    Real* weights = part(held.weights);
    if (role == Role::PARAMETER && partial.empty() && optimizer == proto::Federation::FEDAVG) {
      AddMeans(sum, static_cast<Real>(held.whole_weight), static_cast<Real>(rate), sums.size(),
               weights, covered);
      return;
    }
    std::array<Real*, 2> moments{};
    absl::c_transform(held.moments, moments.begin(), part);
    for (size_t i = 0; i < sums.size(); ++i) {
      const auto writers =
          static_cast<Real>(held.whole_weight + (partial.empty() ? 0 : partial.floats()[i]));
      if (writers == 0) continue;
      if (role == Role::PARAMETER) {
        weights[i] += static_cast<Real>(rate) * ServerStep(optimizer, sum[i] / writers, moments, i);
        covered[i / 8] |= 1 << i % 8;
      } else if (role == Role::COUNTER) {
        weights[i] = std::max(weights[i], sum[i]);
      } else {
        const Real mean = weights[i] + sum[i] / writers;
        weights[i] = is_variance && weights[i] >= 0 ? std::max<Real>(mean, 0) : mean;
      }
    }
  });
  ZeroReals(sums);
  if (!partial.empty()) ZeroReals(partial);
}

void GlobalModel::Discard() {
  waiting_.clear();
  bounds_.ForgetRound();
  for (Held& each : held_) {
    if (!std::exchange(each.written, false)) continue;
    each.whole_weight = 0;
    ZeroReals(Reals(each.sum));
    if (each.partial_weight.defined()) ZeroReals(Reals(each.partial_weight));
  }
}

double GlobalModel::Coverage() const {
  int64_t covered = 0;
  int64_t all = 0;
  for (const Held& each : held_) {
    if (!each.covered.defined()) continue;
    for (const uint8_t bits :
         absl::MakeSpan(each.covered.const_data_ptr<uint8_t>(), each.covered.numel()))
      covered += absl::popcount(bits);
    all += each.weights.numel();
  }
  return all == 0 ? 1 : static_cast<double>(covered) / static_cast<double>(all);
}

TensorMap GlobalModel::WithAliases(TensorMap tensors) const {
  for (const ModelLayout::Tensor& each : layout_.tensors) {
    if (each.role == Role::ALIAS) tensors[each.name] = tensors.at(each.alias_of);
  }
  return tensors;
}

}  // namespace gradwire
