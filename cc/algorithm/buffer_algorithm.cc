// Serves every buffer, whatever the parameters' algorithm. A buffer travels whole and exactly, and
// only if it has changed. The shards average it. While its shape or type is not the plan's, it
// stays the worker's own.

#include <ATen/core/Tensor.h>

#include <cmath>
#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "cc/algorithm/algorithm.h"
#include "cc/algorithm/catalog.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_map.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

// What has no mean travels as the bits of a double, which hold any integer or complex64.
at::ScalarType CarrierOf(at::ScalarType type) { return at::isComplexType(type) ? type : at::kLong; }

class BufferWorkerEnd : public WorkerEnd {
 public:
  using WorkerEnd::WorkerEnd;

  // The tensors of the first call count as what the shards hold.
  void Bind(TensorSpan replicas, const at::Tensor& /*master*/) override {
    replicas_ = replicas;
    if (!shared_.defined() && !replicas.empty()) Restore({}).IgnoreError();
  }

  at::Tensor WantsOnHost() const override {
    return Fits(replicas_[0]) ? replicas_[0] : at::Tensor();
  }

  bool Encode(const Input& input) override {
    if (!input.own.defined() || SameBits(input.own, shared_)) return true;
    const at::Tensor own = ForShards(input.own);
    for (size_t i = 0; i < SegmentCount(tensor_.size); ++i)
      outgoing.push_back(BorrowedSegment(SegmentOf(Reals(own), i), own));
    return true;
  }

  void BeginReceiving(bool /*all_whole*/) override { arriving_ = Shared(); }

  void Receive(const proto::Piece& piece) override {
    CopySegment(piece.segment(), SegmentOf(Reals(arriving_), plan_.parts[piece.index()].index));
  }

  void Merge(std::vector<Assignment>& later) override {
    const at::ScalarType type = tensor_.own_type;
    const at::Tensor arrived = std::exchange(arriving_, {});
    shared_ = OnHost(at::isFloatingType(type) ? arrived : arrived.view(CarrierOf(type)), type);
    for (const at::Tensor& replica : replicas_) {
      if (Fits(replica)) later.push_back({replica, shared_});
    }
  }

  at::Tensor Shared() const override { return ForShards(shared_); }

  TensorMap Save(const at::Tensor& own) const override {
    return SameBits(own, shared_) ? TensorMap() : TensorMap{{kSharedState, shared_}};
  }

  absl::Status Restore(TensorMap state) override {
    if (const at::Tensor& saved = state[kSharedState];
        saved.defined() && saved.sizes().equals(tensor_.shape)) {
      shared_ = OnHost(saved, tensor_.own_type);
    } else if (Fits(replicas_[0])) {
      shared_ = OnHost(replicas_[0], tensor_.own_type, /*copy=*/true);
    } else if (!shared_.defined()) {
      shared_ = HostZeros(tensor_.shape, tensor_.own_type);
    }
    return absl::OkStatus();
  }

 private:
  at::Tensor ForShards(const at::Tensor& values) const {
    if (at::isFloatingType(tensor_.own_type)) return OnHost(values, tensor_.type, /*copy=*/true);
    return OnHost(values, CarrierOf(tensor_.own_type), /*copy=*/true).view(at::kDouble);
  }

  TensorSpan replicas_;
  // In the buffer's own type, in host memory.
  at::Tensor shared_;
  at::Tensor arriving_;
};

// The mean of the workers' values for one element. Equal values give exactly that value. A NaN or
// an infinity stands for "nothing yet", as in a running minimum, and so counts only where no worker
// has a number.
struct Mean {
  void Add(double value, double workers) {
    if (count == 0) mean = value;
    if (!std::isfinite(value)) return;
    count += workers;
    // Neither product can overflow, where a sum of the largest numbers would.
    if (value != mean) mean = mean * (1 - workers / count) + value * (workers / count);
  }

  double mean = 0;
  // The workers that had a number.
  double count = 0;
};

class BufferShardEnd : public ShardEnd {
 public:
  using ShardEnd::ShardEnd;

  void Apply(const Commitment& commitment, absl::Span<PartState> parts) const override {
    PartState& state = parts[0];
    const auto pushed = commitment.SegmentsOf(state.index);
    state.sends_whole = !pushed.empty() || commitment.decision.settles();
    if (pushed.empty()) return;
    state.touched = true;
    const Reals values = state.Array(kWeightsState);
    if (tensor_.role == proto::JobSpec::Tensor::COPIED) {
      CopySegment(*pushed[0], values);
      return;
    }

    std::vector<Mean> means(values.size());
    const auto add = [&](Reals more, size_t workers) {
      more.Visit([&](const auto* data) {
        for (size_t i = 0; i < means.size(); ++i)
          means[i].Add(data[i], static_cast<double>(workers));
      });
    };
    thread_local RealScratch room;
    for (const proto::Segment* each : pushed) {
      CopySegment(*each, room.Like(values));
      add(room.Like(values), 1);
    }
    // A worker whose buffer has not changed does not send it.
    if (const size_t members = commitment.decision.members(); members > pushed.size())
      add(values, members - pushed.size());
    values.Visit([&](auto* data) {
      for (size_t i = 0; i < means.size(); ++i)
        data[i] = static_cast<std::remove_pointer_t<decltype(data)>>(means[i].mean);
    });
  }
};

}  // namespace

const Algorithm& BufferAlgorithm() {
  return TheOnly<AlgorithmWith<BufferWorkerEnd, BufferShardEnd>>();
}

}  // namespace gradwire
