#include "cc/tensor/host_memory.h"

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include "cc/base/pages.h"

namespace gradwire {

at::Tensor HostEmpty(at::IntArrayRef shape, at::ScalarType type) {
  const c10::InferenceMode ordinary_tensors(false);
  at::Tensor tensor = at::empty(shape, type);
  PreferHugePages(tensor.mutable_data_ptr(), tensor.nbytes());
  return tensor;
}

at::Tensor HostZeros(at::IntArrayRef shape, at::ScalarType type) {
  return HostEmpty(shape, type).zero_();
}

}  // namespace gradwire
