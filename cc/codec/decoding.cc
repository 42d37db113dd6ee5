#include "cc/codec/decoding.h"

#include <cstdint>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/base/status_macros.h"
#include "cc/codec/positions.h"
#include "cc/codec/values.h"

namespace gradwire {
namespace {

bool IsPlain(const proto::Segment& segment, size_t size) {
  return segment.format() == proto::Segment::FLOAT32 &&
         segment.positions_case() == proto::Segment::POSITIONS_NOT_SET && segment.count() == 0 &&
         segment.scales().empty() && segment.values().size() == size * sizeof(float);
}

}  // namespace

absl::Status CheckSegment(const proto::Segment& segment, size_t size) {
  return IsPlain(segment, size) ? absl::OkStatus() : DecodedSegment::Of(segment, size).status();
}

const float* PlainFloats(const proto::Segment& segment, size_t size) {
  const std::optional<absl::string_view> flat = segment.values().TryFlat();
  return IsPlain(segment, size) && flat &&
                 reinterpret_cast<uintptr_t>(flat->data()) % alignof(float) == 0
             ? reinterpret_cast<const float*>(flat->data())
             : nullptr;
}

void CopySegment(const proto::Segment& segment, Reals out) {
  if (out.wide() || !IsPlain(segment, out.size())) {
    DecodedSegment::Trusted(segment, out.size()).CopyTo(out);
    return;
  }
  char* next = reinterpret_cast<char*>(out.floats());
  for (const absl::string_view chunk : segment.values().Chunks()) next = absl::c_copy(chunk, next);
}

absl::StatusOr<DecodedSegment> DecodedSegment::Of(const proto::Segment& segment, size_t size) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::optional<Positions> positions,
                            UnpackPositions(segment, size));
  GRADWIRE_ASSIGN_OR_RETURN(const Reals values, UnpackValues(segment, positions, size));
  return DecodedSegment(positions, values);
}

template <class Apply>
void DecodedSegment::ForEach(Reals target, Apply apply) const {
  const uint16_t* positions = positions_ ? positions_->data() : nullptr;
  values_.Visit([&](const auto* values) {
    target.Visit([&](auto* elements) {
      using Element = std::remove_pointer_t<decltype(elements)>;
      for (size_t i = 0; i < values_.size(); ++i) {
        apply(elements[positions != nullptr ? positions[i] : i], static_cast<Element>(values[i]));
      }
    });
  });
}

void DecodedSegment::AddTo(Reals sum, double factor) const {
  if (!positions_ && values_.wide() == sum.wide()) {
    AddReals(sum, factor, values_, sum);
    return;
  }
  ForEach(sum, [factor](auto& element, auto value) {
    element += static_cast<decltype(value)>(factor) * value;
  });
}

void DecodedSegment::CopyTo(Reals out) const {
  if (!positions_) {
    CopyReals(values_, out);
    return;
  }
  ZeroReals(out);
  ForEach(out, [](auto& element, auto value) { element = value; });
}

void DecodedSegment::ClearIn(Reals out) const {
  ForEach(out, [](auto& element, auto value) {
    if (value != 0) element = 0;
  });
}

}  // namespace gradwire
