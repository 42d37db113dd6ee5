#ifndef GRADWIRE_TESTS_GPU_CARDS_H_
#define GRADWIRE_TESTS_GPU_CARDS_H_

// The tests in this folder run on the simulated devices or, if GRADWIRE_TEST_DEVICE is "cuda", on
// real cards. tools/gpu/check prints a row for each suite.

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

#include <string>

#include "cc/tensor/tensor_map.h"
#include "cc/testing/card.h"

namespace gradwire::testing {

// Returns a copy of each tensor on `device`, which requires gradients if the tensor does.
TensorMap On(at::Device device, const TensorMap& tensors);

// The parameter says whether Gradwire's own kernel is on. On the simulated devices, a test fails if
// it has used memory in an order that a card would not guarantee.
class CardTest : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static bool HasOwnKernel() { return GetParam(); }
};

// GoogleTest needs a class for each suite.
template <class Tag>
class Suite : public CardTest {};

inline std::string NameOfPass(const ::testing::TestParamInfo<bool>& info) {
  return info.param ? "kernel" : "aten";
}

}  // namespace gradwire::testing

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared.
#define GRADWIRE_CARD_SUITE(Name)                            \
  using Name = ::gradwire::testing::Suite<struct Name##Tag>; \
  INSTANTIATE_TEST_SUITE_P(, Name, ::testing::Bool(), ::gradwire::testing::NameOfPass)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // GRADWIRE_TESTS_GPU_CARDS_H_
