// PowerSGD (Vogels et al., 2019) in one round, for a matrix's change or its gradient. Each worker
// sends a factor, and gets their mean. The shard and every worker then make the same update of
// that, so the workers mirror the state of the shard's optimizer.

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/arrays.h"
#include "cc/algorithm/catalog.h"
#include "cc/algorithm/change_ends.h"
#include "cc/algorithm/parameter_shard_end.h"
#include "cc/algorithm/parameter_worker_end.h"
#include "cc/algorithm/part_update.h"
#include "cc/algorithm/projection.h"
#include "cc/base/errors.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/segment.h"
#include "cc/kernels/flush_denormals.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

// A Projection's memory. On a shard it lies across the first parts.
constexpr const char* kBasis = "exchange-basis";
// On a worker, this comes before the names of the optimizer's state.
constexpr const char* kMirror = "mirror-";

absl::Span<float> FloatsOf(const at::Tensor& array) {
  return {array.mutable_data_ptr<float>(), static_cast<size_t>(array.numel())};
}

template <class Base>
class LowRankWorkerEnd : public Base {
 public:
  using Base::Base;

  void Receive(const proto::Piece& piece) override {
    if (!piece.has_update() && piece.state().empty()) {
      Base::Receive(piece);
      return;
    }
    const absl::MutexLock lock(&mutex_);
    arrived_.push_back(&piece);
  }

  void BeginReceiving(bool all_whole) override {
    arrived_.clear();
    Base::BeginReceiving(all_whole);
  }

  TensorMap Save(const at::Tensor& own) const override {
    TensorMap saved = Base::Save(own);
    saved[kBasis] = memory_;
    return saved;
  }

  absl::Status Restore(TensorMap state) override {
    projection_.reset();
    memory_ = NewMemory();
    if (const auto saved = state.extract(kBasis)) {
      if (saved.mapped().sizes() != memory_.sizes())
        return AboutParameter(tensor_.name,
                              absl::DataLossError("its saved basis has another size"));
      memory_.copy_(saved.mapped());
    }
    return Base::Restore(std::move(state));
  }

 protected:
  using Base::number_;
  using Base::plan_;
  using Base::tensor_;

  bool Send(const Codec& codec, const at::Tensor& values,
            const TensorEncodeOptions& options) override {
    if (codec.rank() == 0) return Base::Send(codec, values, options);
    const bool feeds_back = options.remainder.defined();
    if (feeds_back) AddArrays(values, options.factor, options.addend, options.remainder);
    // A NaN or an infinity anywhere in the matrix reaches the factor.
    std::vector<float> factor =
        projection().FactorOf((feeds_back ? options.remainder : values).const_data_ptr<float>());
    auto messages = projection().Encode(absl::MakeSpan(factor));
    if (!messages) return false;
    if (feeds_back) {
      absl::c_fill(factor, 0);
      for (size_t i = 0; i < messages->size(); ++i)
        Projection::Add((*messages)[i], i, absl::MakeSpan(factor));
      projection().TakeFrom(std::move(factor), options.remainder.mutable_data_ptr<float>());
    }
    messages->resize(SegmentCount(tensor_.size));
    this->outgoing.swap(*messages);
    return true;
  }

  void Follow(const at::Tensor& shared, std::vector<Assignment>& later) override {
    if (!arrived_.empty()) arrived_[0]->has_update() ? Repeat(shared) : TakeState();
    arrived_.clear();
    Base::Follow(shared, later);
  }

 private:
  at::Tensor NewMemory() const {
    return HostZeros({static_cast<int64_t>(Projection::MemorySize(tensor_))}, at::kFloat);
  }

  const Projection& projection() {
    if (!projection_) projection_.emplace(plan_, number_, FloatsOf(memory_), /*threads=*/true);
    return *projection_;
  }

  // Makes the update that the shard has made.
  void Repeat(const at::Tensor& shared) {
    std::vector<float> factor(projection().factor_size());
    for (const proto::Piece* each : arrived_)
      Projection::Add(each->segment(), plan_.parts[each->index()].index, absl::MakeSpan(factor));
    const at::Tensor gradient = HostEmpty(tensor_.shape, at::kFloat);
    projection().Expand(factor, gradient.mutable_data_ptr<float>());
    projection().Remember(factor, FloatsOf(memory_));
    projection_.reset();

    PartUpdate update{tensor_.optimizer, arrived_[0]->update().count(),
                      arrived_[0]->update().rate()};
    update.optimizer.ema_decay.reset();
    std::vector<PartState> parts;
    for (size_t i = 0; i < SegmentCount(tensor_.size); ++i) {
      PartState& part = parts.emplace_back(
          PartState{tensor_.first_part + i, SegmentLength(tensor_.size, i), at::kFloat});
      for (const absl::string_view name : update.optimizer.State()) {
        part.arrays[std::string(name)] = this->State(absl::StrCat(kMirror, name))
                                             .view(-1)
                                             .narrow(0, static_cast<int64_t>(i * kSegmentSize),
                                                     static_cast<int64_t>(part.length));
      }
    }
    ForEachInParallel(parts.size(), [&, from = Reals(gradient), to = Reals(shared)](size_t i) {
      update.Run({SegmentOf(from, i)}, i * kSegmentSize, SegmentOf(to, i), parts[i]);
    });
  }

  // Takes what a shard has sent along with its weights.
  void TakeState() {
    projection_.reset();
    for (const proto::Piece* each : arrived_) {
      const Part& part = plan_.parts[each->index()];
      if (each->state() != kBasis) {
        CopySegment(each->segment(),
                    SegmentOf(Reals(this->State(kMirror + each->state())), part.index));
      } else if (part.index < SegmentCount(memory_.numel())) {
        const Reals own = SegmentOf(Reals(memory_), part.index);
        std::vector<float> values(part.length);
        CopySegment(each->segment(), {values.data(), values.size()});
        CopyReals({values.data(), own.size()}, own);
      }
    }
  }

  at::Tensor memory_ = NewMemory();
  std::optional<Projection> projection_;
  // The pieces that are not for Base. Receive takes the lock.
  absl::Mutex mutex_;
  std::vector<const proto::Piece*> arrived_;
};

template <class Base>
class LowRankShardEnd : public Base {
 public:
  using Base::Base;

  bool IsMirrored(const std::string& name) const override {
    return name == kBasis || absl::c_linear_search(tensor_.optimizer.State(), name);
  }

  void Apply(const Commitment& commitment, absl::Span<PartState> parts) const override {
    if (commitment.decision.settles()) {
      Base::Apply(commitment, parts);
    } else if (const std::optional<double> rate = this->Rate(commitment)) {
      Step(commitment, *rate, parts);
    }
  }

 private:
  using Base::tensor_;

  void Step(const Commitment& commitment, double rate, absl::Span<PartState> parts) const {
    const ScopedFlushDenormals flush;
    std::vector<float> memory(Projection::MemorySize(tensor_));
    const auto for_each_stored = [&](const auto& visit) {
      for (size_t i = 0; i < SegmentCount(memory.size()); ++i) {
        const Reals own = SegmentOf({memory.data(), memory.size()}, i);
        visit(parts[i].Array(kBasis).Part(0, own.size()), own);
      }
    };
    for_each_stored(CopyReals);
    const Projection projection(this->plan_, this->number_, memory, /*threads=*/false);
    const std::vector<float> factor = SendMean(commitment, projection, parts);
    const at::Tensor gradient = HostEmpty(tensor_.shape, at::kFloat);
    projection.Expand(factor, gradient.mutable_data_ptr<float>());
    projection.Remember(factor, absl::MakeSpan(memory));
    for_each_stored([](Reals stored, Reals own) { CopyReals(own, stored); });

    const PartUpdate update{tensor_.optimizer, commitment.update_count, rate};
    for (size_t i = 0; i < parts.size(); ++i) {
      update.Run({SegmentOf(Reals(gradient), i)}, i * kSegmentSize, parts[i].Array(kWeightsState),
                 parts[i]);
      proto::SharedUpdate& shared = parts[i].shared_update.emplace();
      shared.set_rate(rate);
      shared.set_count(update.count);
      this->Average(commitment, parts[i]);
      this->Conclude(commitment, /*stepped=*/true, parts[i]);
    }
  }

  // Sets the downlink to the mean of the factors, and returns what that decodes to.
  std::vector<float> SendMean(const Commitment& commitment, const Projection& projection,
                              absl::Span<PartState> parts) const {
    std::vector<float> factor(projection.factor_size());
    const Reals all(factor.data(), factor.size());
    const size_t segments = SegmentCount(factor.size());
    for (size_t i = 0; i < segments; ++i) {
      for (const proto::Segment* each : commitment.SegmentsOf(parts[i].index))
        Projection::Add(*each, i, absl::MakeSpan(factor));
    }
    ScaleReals(all, this->Factor(commitment), all);
    const auto messages = projection.Encode(absl::MakeSpan(factor));
    // If training has diverged, the workers see that as they would with no codec.
    for (size_t i = 0; i < segments; ++i)
      parts[i].downlinks[PartState::kEveryone] =
          messages ? (*messages)[i] : CopiedSegment(SegmentOf(all, i));
    ZeroReals(all);
    for (size_t i = 0; i < segments; ++i)
      Projection::Add(parts[i].downlinks[PartState::kEveryone], i, absl::MakeSpan(factor));
    return factor;
  }
};

struct LowRankMatrices : Algorithm {
  bool Takes(const Plan::Tensor& tensor) const override { return tensor.rule.rank > 0; }

  absl::Status Check(const Plan::Tensor& tensor) const override {
    if (!tensor.optimizer.IsWhole() && tensor.optimizer.moment_bits == Optimizer().moment_bits)
      return absl::OkStatus();
    return Invalid(
        "lowrank on gradients cannot be combined with LAMB, Muon or small moments. Say "
        "send=change");
  }

  std::unique_ptr<WorkerEnd> NewWorkerEnd(const Plan& plan, uint32_t number) const override {
    if (plan.terms.workers_optimize)
      return std::make_unique<LowRankWorkerEnd<ChangeWorkerEnd>>(plan, number);
    return std::make_unique<LowRankWorkerEnd<ParameterWorkerEnd>>(plan, number);
  }

  std::unique_ptr<ShardEnd> NewShardEnd(const Plan& plan, uint32_t number) const override {
    if (plan.terms.workers_optimize)
      return std::make_unique<LowRankShardEnd<ChangeShardEnd>>(plan, number);
    return std::make_unique<LowRankShardEnd<ParameterShardEnd>>(plan, number);
  }
};

}  // namespace

const Algorithm& LowRankAlgorithm() { return TheOnly<LowRankMatrices>(); }

}  // namespace gradwire
