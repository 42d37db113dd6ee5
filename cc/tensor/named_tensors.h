// Reads the lists that modules have, such as named_parameters(). Those of torch::nn::Module and of
// TorchScript differ, and neither's header is needed here.

#ifndef GRADWIRE_CC_TENSOR_NAMED_TENSORS_H_
#define GRADWIRE_CC_TENSOR_NAMED_TENSORS_H_

#include <string>
#include <utility>

#include "cc/tensor/tensor_map.h"

namespace gradwire {

template <class Item>
auto NameAndTensor(const Item& item) -> decltype(item.key(), std::pair<std::string, at::Tensor>()) {
  return {item.key(), item.value()};
}
template <class Item>
auto NameAndTensor(const Item& item) -> decltype(item.name, std::pair<std::string, at::Tensor>()) {
  return {item.name, item.value};
}

template <class NamedTensors>
TensorMap ToMap(const NamedTensors& list) {
  TensorMap tensors;
  for (const auto& item : list) tensors.insert(NameAndTensor(item));
  return tensors;
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_NAMED_TENSORS_H_
