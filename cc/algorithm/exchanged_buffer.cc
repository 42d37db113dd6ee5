#include "cc/algorithm/exchanged_buffer.h"

#include <cstddef>
#include <utility>

#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

const proto::JobSpec::Tensor& SpecOf(const Plan& plan, uint32_t number) {
  return plan.spec.tensors(static_cast<int>(number));
}

// What has no mean travels as the bits of a double, which hold any integer or complex64.
at::ScalarType CarrierOf(at::ScalarType type) { return at::isComplexType(type) ? type : at::kLong; }

}  // namespace

ExchangedBuffer::ExchangedBuffer(const Plan& plan, uint32_t number)
    : plan_(plan),
      tensor_(plan.tensors[number]),
      shape_(SpecOf(plan, number).shape().begin(), SpecOf(plan, number).shape().end()),
      type_(ElementTypeFromWire(SpecOf(plan, number).type()).value().scalar) {}

void ExchangedBuffer::Bind(TensorSpan replicas) {
  replicas_ = replicas;
  if (!shared_.defined()) Restore({});
}

void ExchangedBuffer::Unbind() {
  replicas_ = {};
  DropOutgoing();
}

bool ExchangedBuffer::Fits(const at::Tensor& values) const {
  return values.layout() == at::kStrided && values.scalar_type() == type_ &&
         values.sizes().equals(shape_);
}

at::Tensor ExchangedBuffer::Shared() const { return ForShards(shared_); }

void ExchangedBuffer::Encode() {
  if (!Fits(replicas_[0]) || SameBits(replicas_[0], shared_)) return;
  const at::Tensor own = ForShards(replicas_[0]);
  for (size_t i = 0; i < SegmentCount(tensor_.size); ++i)
    outgoing_.push_back(BorrowedSegment(SegmentOf(Reals(own), i), own));
}

void ExchangedBuffer::Receive(const proto::Piece& piece) {
  CopySegment(piece.segment(), SegmentOf(Reals(arriving_), plan_.segments[piece.index()].index));
}

void ExchangedBuffer::Finish(std::vector<Assignment>& assignments) {
  const at::Tensor arrived = std::exchange(arriving_, {});
  shared_ = OnHost(at::isFloatingType(type_) ? arrived : arrived.view(CarrierOf(type_)), type_);
  for (const at::Tensor& replica : replicas_) {
    if (Fits(replica)) assignments.push_back({replica, shared_});
  }
}

TensorMap ExchangedBuffer::Save(const at::Tensor& own) const {
  if (SameBits(own, shared_)) return {};
  return {{kSharedState, shared_}};
}

void ExchangedBuffer::Restore(const TensorMap& state) {
  const auto saved = state.find(kSharedState);
  if (saved != state.end() && saved->second.sizes().equals(shape_)) {
    shared_ = OnHost(saved->second, type_);
  } else if (Fits(replicas_[0])) {
    shared_ = OnHost(replicas_[0], type_, /*copy=*/true);
  } else if (!shared_.defined()) {
    shared_ = HostZeros(shape_, type_);
  }
}

at::Tensor ExchangedBuffer::ForShards(const at::Tensor& values) const {
  if (at::isFloatingType(type_)) return OnHost(values, tensor_.type, /*copy=*/true);
  return OnHost(values, CarrierOf(type_), /*copy=*/true).view(at::kDouble);
}

}  // namespace gradwire
