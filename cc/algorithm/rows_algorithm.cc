// For a matrix that is updated by rows. A worker sends the rows of its gradient that it has, the
// shards update those that any has sent, and their new values come back. Nothing is compressed.

#include <c10/core/GradMode.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/catalog.h"
#include "cc/algorithm/parameter_shard_end.h"
#include "cc/algorithm/parameter_worker_end.h"
#include "cc/algorithm/part_update.h"
#include "cc/base/errors.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/optim/row_kernel.h"
#include "cc/tensor/host_memory.h"

namespace gradwire {
namespace {

SparseValues Decoded(const proto::Segment& segment, size_t length) {
  const DecodedSegment decoded = DecodedSegment::Trusted(segment, length);
  SparseValues sparse{std::vector<uint16_t>(decoded.values().size()),
                      std::vector<float>(decoded.values().size())};
  CopyReals(decoded.values(), Reals(sparse.values.data(), sparse.values.size()));
  const std::optional<Positions>& positions = decoded.positions();
  positions ? void(absl::c_copy(*positions, sparse.positions.begin()))
            : absl::c_iota(sparse.positions, 0);
  return sparse;
}

proto::Segment Encoded(const SparseValues& sparse, size_t length) {
  return SparseSegment(sparse.positions, length, sparse.values, Precision::kFp32);
}

class RowsWorkerEnd : public ParameterWorkerEnd {
 public:
  using ParameterWorkerEnd::ParameterWorkerEnd;

  void Bind(TensorSpan replicas, const at::Tensor& master) override {
    ParameterWorkerEnd::Bind(own_ = replicas, master);
    arrived_.clear();
  }

  bool EncodesOnDevice() const override { return false; }

  void BeginReceiving(bool all_whole) override {
    all_whole ? ParameterWorkerEnd::BeginReceiving(true)
              : arrived_.resize(SegmentCount(tensor_.size));
  }

  void Receive(const proto::Piece& piece) override {
    if (arrived_.empty()) {
      ParameterWorkerEnd::Receive(piece);
      return;
    }
    const Part& part = plan_.parts[piece.index()];
    arrived_[part.index] = Decoded(piece.segment(), part.length);
  }

  void Merge(std::vector<Assignment>& later) override {
    arrived_.empty() ? ParameterWorkerEnd::Merge(later) : PutArrived();
    // A copy of the shards' weights would not follow the rows.
    state_.erase(kSharedState);
  }

 protected:
  bool EncodeGradient(const Input& input) override {
    const auto width = static_cast<size_t>(tensor_.shape[1]);
    const auto* values = input.gradient.const_data_ptr<float>();
    std::vector<SparseValues> parts(SegmentCount(tensor_.size));
    for (const int64_t row :
         absl::MakeSpan(input.rows.const_data_ptr<int64_t>(), input.rows.numel())) {
      for (size_t at = row * width; at < (row + 1) * width; ++at) {
        parts[at / kSegmentSize].positions.push_back(at % kSegmentSize);
        parts[at / kSegmentSize].values.push_back(*values++);
      }
    }
    outgoing.resize(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i].values.empty()) outgoing[i] = Encoded(parts[i], SegmentLength(tensor_.size, i));
    }
    return true;
  }

 private:
  void PutArrived() {
    int64_t size = 0;
    for (const SparseValues& part : arrived_) size += static_cast<int64_t>(part.values.size());
    const at::Tensor places = HostEmpty({size}, at::kLong);
    const at::Tensor values = HostEmpty({size}, at::kFloat);
    auto* place = places.mutable_data_ptr<int64_t>();
    auto* value = values.mutable_data_ptr<float>();
    for (size_t i = 0; i < arrived_.size(); ++i) {
      for (const uint16_t position : arrived_[i].positions)
        *place++ = static_cast<int64_t>(i * kSegmentSize + position);
      value = absl::c_copy(arrived_[i].values, value);
    }
    arrived_.clear();
    const c10::NoGradGuard no_grad;
    for (const at::Tensor& replica : own_)
      replica.put_(places.to(replica.device()), values.to(replica.options()));
  }

  TensorSpan own_;
  // By part. It is empty unless rows are arriving.
  std::vector<SparseValues> arrived_;
};

class RowsShardEnd : public ParameterShardEnd {
 public:
  using ParameterShardEnd::ParameterShardEnd;

  std::optional<double> Measure(const Commitment& commitment,
                                const PartState& state) const override {
    SparseValues sum = Sum(commitment, state);
    if (!Rate(commitment) || sum.values.empty()) return std::nullopt;
    const double weight = plan_.Weight(commitment.decision.members());
    return weight * weight * SquareSum(Reals(sum.values.data(), sum.values.size()));
  }

  void Apply(const Commitment& commitment, absl::Span<PartState> parts) const override {
    if (commitment.decision.settles()) {
      ParameterShardEnd::Apply(commitment, parts);
      return;
    }
    const std::optional<double> rate = Rate(commitment);
    for (PartState& state : parts) {
      if (const SparseValues sum = Sum(commitment, state); rate && !sum.values.empty())
        Step(commitment, *rate, sum, state);
    }
  }

 private:
  static SparseValues Sum(const Commitment& commitment, const PartState& state) {
    std::vector<SparseValues> terms;
    std::vector<uint16_t> positions;
    for (const proto::Segment* each : commitment.SegmentsOf(state.index)) {
      const std::vector<uint16_t> before = std::exchange(positions, {});
      absl::c_set_union(before, terms.emplace_back(Decoded(*each, state.length)).positions,
                        std::back_inserter(positions));
    }
    SparseValues sum{positions, std::vector<float>(positions.size())};
    for (const SparseValues& term : terms) {
      for (size_t from = 0, to = 0; from < term.values.size(); ++to) {
        if (positions[to] == term.positions[from]) sum.values[to] += term.values[from++];
      }
    }
    return sum;
  }

  // The elements count as one row, unless each row has a sum of its own. Every element of a row
  // then holds that.
  void Step(const Commitment& commitment, double rate, const SparseValues& gradient,
            PartState& state) const {
    const PartUpdate update = UpdateFor(commitment, rate, Factor(commitment));
    const size_t size = gradient.values.size();
    const size_t width = update.optimizer.rowwise ? tensor_.shape[1] : size;
    std::vector<float*> arrays = {state.Array(kWeightsState).floats()};
    for (const absl::string_view name : update.optimizer.State())
      arrays.push_back(state.Array(std::string(name)).floats());
    std::vector<float> own;
    for (const float* array : arrays) {
      for (const uint16_t position : gradient.positions) own.push_back(array[position]);
    }
    std::vector<RowJob> jobs;
    for (size_t at = 0; at + width <= size; at += width)
      jobs.push_back({&gradient.values[at], &own[at], own.data() + size + at});
    RunRowJobs(update.optimizer, update.count, rate, width, jobs);
    for (const RowJob& job : jobs) {
      if (update.optimizer.rowwise) std::fill_n(job.state + 1, width - 1, *job.state);
    }
    const float* next = own.data();
    for (float* array : arrays) {
      for (const uint16_t position : gradient.positions) array[position] = *next++;
    }
    own.resize(size);
    state.downlinks[PartState::kEveryone] =
        Encoded({gradient.positions, std::move(own)}, state.length);
    state.touched = true;
  }
};

struct Rows : AlgorithmWith<RowsWorkerEnd, RowsShardEnd> {
  bool Takes(const Plan::Tensor& tensor) const override {
    return tensor.optimizer.sparse_rows && tensor.shape.size() == 2 && tensor.size > 0;
  }

  absl::Status Check(const Plan::Tensor& tensor) const override {
    const Optimizer& optimizer = tensor.optimizer;
    if (tensor.type != at::kFloat)
      return Invalid("in a job, rows of float64 cannot be updated singly");
    if (optimizer.moment_bits != Optimizer().moment_bits || optimizer.ema_decay)
      return Invalid("single rows can have neither small moments nor an average");
    if (optimizer.rowwise && kSegmentSize % tensor.shape[1] != 0) {
      return Invalid("in a job, row-wise Adagrad needs a width that is a power of 2, and this has ",
                     tensor.shape[1], ". A table can have any");
    }
    return optimizer.CheckTakesRows();
  }
};

}  // namespace

const Algorithm& RowsAlgorithm() { return TheOnly<Rows>(); }

}  // namespace gradwire
