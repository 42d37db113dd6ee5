#ifndef GRADWIRE_CC_DEVICE_FINGERPRINT_H_
#define GRADWIRE_CC_DEVICE_FINGERPRINT_H_

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

namespace gradwire {

// Tells whether a tensor on a device has changed, without fetching it. Not safe for concurrent use.
class Fingerprinter {
 public:
  // Starts to compute an int64 scalar from the bits of `values`, on their device. Any change of one
  // element changes it, and other changes do except by a chance of about 2^-32. The elements must
  // be 2, 4 or 8 bytes wide. Throws what ATen throws.
  at::Tensor Start(const at::Tensor& values);

 private:
  // By device: odd numbers that look random.
  std::map<std::string, at::Tensor> factors_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_FINGERPRINT_H_
