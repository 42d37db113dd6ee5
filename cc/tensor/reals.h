#ifndef GRADWIRE_CC_TENSOR_REALS_H_
#define GRADWIRE_CC_TENSOR_REALS_H_

#include <ATen/core/Tensor.h>

#include <cstddef>

#include "absl/strings/string_view.h"

namespace gradwire {

// A view of consecutive float32 or float64 numbers in host memory. It owns nothing.
class Reals {
 public:
  Reals() = default;
  Reals(float* data, size_t size) : data_(data), size_(size) {}
  Reals(double* data, size_t size) : data_(data), size_(size), wide_(true) {}

  // `tensor` must be one that CanView accepts, or undefined.
  explicit Reals(const at::Tensor& tensor);

  static bool CanView(const at::Tensor& tensor);

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool wide() const { return wide_; }
  float* floats() const { return static_cast<float*>(data_); }
  double* doubles() const { return static_cast<double*>(data_); }
  absl::string_view bytes() const {
    return {static_cast<const char*>(data_), size_ * (wide_ ? sizeof(double) : sizeof(float))};
  }

  // Any part of an empty view is empty.
  Reals Part(size_t first, size_t size) const {
    if (empty()) return {};
    return wide_ ? Reals(doubles() + first, size) : Reals(floats() + first, size);
  }

  // Calls `function` with the float* or the double*.
  template <class Function>
  auto Visit(Function function) const {
    return wide_ ? function(doubles()) : function(floats());
  }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
  bool wide_ = false;
};

// These run on the calling thread. The views have one size and, except in
// CopyReals, one type. An output may be one of the inputs.

// out = a + factor * b.
void AddReals(Reals a, double factor, Reals b, Reals out);
void ScaleReals(Reals values, double factor, Reals out);
void CopyReals(Reals from, Reals to);
void ZeroReals(Reals values);
bool AreFinite(Reals values);
double SquareSum(Reals values);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_REALS_H_
