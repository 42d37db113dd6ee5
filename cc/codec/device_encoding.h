#ifndef GRADWIRE_CC_CODEC_DEVICE_ENCODING_H_
#define GRADWIRE_CC_CODEC_DEVICE_ENCODING_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cc/codec/codec.h"
#include "cc/codec/device_decoding.h"
#include "cc/codec/segment.h"
#include "cc/codec/values.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// As in EncodeOptions, but with tensors. Each is contiguous, or undefined.
struct TensorEncodeOptions {
  uint64_t key = 0;
  bool contract = false;
  double warm_up = 1;
  at::Tensor addend;
  double factor = 1;
  at::Tensor remainder;
};

// Does EncodeSegments where the tensors are. In host memory all must be as Reals needs them. On a
// device the codec must have a form for that, the options' tensors are float32, and `values` may be
// narrower or have any layout. The bytes are the same in both places, except where a sum that is
// added in another order rounds to another float. Throws what ATen throws.
std::optional<std::vector<proto::Segment>> EncodeTensor(const Codec& codec,
                                                        const at::Tensor& values,
                                                        const TensorEncodeOptions& options);

// One tensor on its way through a Codec on a device. The device selects and rounds, and the host
// packs what is left into messages. The functions throw what ATen throws.
class DeviceEncoding {
 public:
  // Makes the message of one segment from the elements that were selected in it.
  using Packer =
      absl::FunctionRef<proto::Segment(size_t segment, Positions positions, const void* values)>;

  // `x` is a vector, and is the remainder if there is one.
  DeviceEncoding(at::Tensor x, const TensorEncodeOptions& options);

  int64_t size() const { return x_.numel(); }
  const TensorEncodeOptions& options() const { return options_; }

  // Any elements of x, as float32. They are valid until their stretch is emitted.
  at::Tensor Read(int64_t first, int64_t size) const {
    return x_.narrow(0, first, size).to(at::kFloat);
  }
  at::Tensor Read(const Stretch& stretch) const { return Read(stretch.first, stretch.size); }

  // Takes the messages that `make` returns, on any thread, for the stretch's segments from 0 on.
  // `decoded` is what they stand for, if the device has that already.
  void Emit(const Stretch& stretch, absl::FunctionRef<proto::Segment(size_t nth)> make,
            at::Tensor decoded = {});

  // Fetches the elements of `values` where `mask` is set, with positions of 16 bits, and emits what
  // `pack` makes of them.
  void EmitSelected(const Stretch& stretch, const at::Tensor& mask, const at::Tensor& values,
                    Packer pack);

  // Emits the elements of x where `mask` is set, and zeros elsewhere.
  void EmitSelected(const Stretch& stretch, const at::Tensor& mask, Precision precision);

  std::vector<proto::Segment> Finish() && { return std::move(messages_); }

 private:
  const at::Tensor x_;
  const TensorEncodeOptions& options_;
  std::vector<proto::Segment> messages_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_DEVICE_ENCODING_H_
