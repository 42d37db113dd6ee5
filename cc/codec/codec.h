#ifndef GRADWIRE_CC_CODEC_CODEC_H_
#define GRADWIRE_CC_CODEC_CODEC_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace gradwire {

class DeviceEncoding;
class Encoding;

// A way to compress numbers. What it writes describes itself, so it has no
// decoder. It holds no state, and is safe for concurrent use.
class Codec {
 public:
  // How a decoded value differs from the original.
  enum class Loss : uint8_t {
    kNone,
    // By rounding that is too slight to need correcting.
    kSlight,
    // At random, with a mean of zero.
    kUnbiased,
    // In a way that needs error feedback.
    kBiased,
  };

  virtual ~Codec() = default;

  // What ParseCodec makes this from.
  virtual std::string Spec() const = 0;

  virtual Loss loss() const = 0;

  // The factor omega in E|C(x) - x|^2 <= omega |x|^2, for an unbiased codec on
  // `size` elements. Nothing if it is biased or no bound is known.
  virtual std::optional<double> Variance(size_t /*size*/) const { return std::nullopt; }

  // Above 0, a job sends a matrix as a factor of this rank. Encode is then for such factors, and
  // for the tensors that go whole.
  virtual int64_t rank() const { return 0; }

  // Emits every segment, unless it finds a value that is not finite.
  virtual void Encode(Encoding& encoding) const = 0;

  // The same for finite values on a device, if it has that form. Throws what ATen throws.
  virtual bool HasDeviceForm() const { return false; }
  virtual void EncodeOnDevice(DeviceEncoding& /*encoding*/) const {}
};

using CodecPtr = std::shared_ptr<const Codec>;

// The share of each decoded message that a memory takes in.
inline double MemoryRate(const Codec& codec, size_t size) {
  return 1 / (2 * (codec.Variance(size).value_or(0) + 1));
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_CODEC_H_
