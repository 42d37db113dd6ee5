#include "cc/engine/lazy_zeros.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <functional>
#include <thread>
#include <vector>

#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::AllZero;
using testing::Equal;
using testing::Random;

at::Tensor Cleared() {
  const at::Tensor weight = testing::Trainable(Random({400, 300}, 1), Random({400, 300}, 2));
  EXPECT_TRUE(MayBeLazy(weight));
  LeaveLazyZeros(weight);
  return weight;
}

TEST(LazyZerosTest, GiveWayToTheNextGradient) {
  const at::Tensor weight = Cleared();
  EXPECT_TRUE(HasLazyZeros(weight));
  const at::Tensor x = Random({300, 5}, 3);
  const void* made = nullptr;
  const at::Tensor turned = weight.t();
  turned.register_hook([&](const at::Tensor& gradient) { made = gradient.const_data_ptr(); });
  x.t().mm(turned).sum().backward();
  EXPECT_EQ(weight.grad().const_data_ptr(), made);
  EXPECT_TRUE(testing::Near(weight.grad(), x.sum(1).expand({400, 300}), 1e-5));
  ASSERT_TRUE(MayBeLazy(weight));
  LeaveLazyZeros(weight);
  EXPECT_TRUE(AllZero(weight.grad()));
}

TEST(LazyZerosTest, KeepWhatIsWrittenByAnyRouteAndAreThenNotLeftAgain) {
  at::Tensor addend = at::zeros({400, 300});
  addend[399][299] = 2;
  const std::vector<std::function<void(at::Tensor&)>> writes = {
      [&](at::Tensor& gradient) { gradient.add_(addend); },
      [&](at::Tensor& gradient) { gradient.add_(addend.to_sparse(1)); },
      [&](at::Tensor& gradient) { gradient.data().copy_(addend); },
      [&](at::Tensor& gradient) { gradient.set_data(addend.clone()); },
      [&](at::Tensor& gradient) { gradient = addend.clone(); },
      [](at::Tensor& gradient) { gradient.mutable_data_ptr<float>()[400 * 300 - 1] = 2; }};
  for (const auto& write : writes) {
    const at::Tensor weight = Cleared();
    write(weight.mutable_grad());
    weight.sum().backward();
    EXPECT_TRUE(Equal(weight.grad(), addend.add(1)));
    EXPECT_FALSE(MayBeLazy(weight));
  }
}

TEST(LazyZerosTest, OneThatIsHeldOrViewedGetsTheNextGradient) {
  for (const bool as_view : {false, true}) {
    const at::Tensor weight = Cleared();
    const at::Tensor held = as_view ? weight.grad().detach()[7] : weight.grad();
    weight.sum().backward();
    EXPECT_TRUE(held.eq(1).all().item<bool>());
  }
}

TEST(LazyZerosTest, TwoWeightsNeverComeToShareAGradient) {
  const at::Tensor first = Cleared();
  const at::Tensor second = Cleared();
  const at::Tensor factors = Random({120000}, 3);
  for (int pass = 0; pass < 2; ++pass)
    first.flatten().add(second.flatten()).mul(factors).sum().backward();
  EXPECT_TRUE(Equal(first.grad().flatten(), factors.mul(2)));
  EXPECT_TRUE(Equal(second.grad().flatten(), factors.mul(2)));
}

TEST(LazyZerosTest, StayDenseAndDefinedWhateverComes) {
  const at::Tensor weight = Cleared();
  torch::autograd::grad({weight.sum()}, {weight});
  EXPECT_TRUE(HasLazyZeros(weight));
  weight.gather(0, Random({1, 300}, 3).gt(0).to(at::kLong), /*sparse_grad=*/true).sum().backward();
  EXPECT_EQ(weight.grad().layout(), at::kStrided);
  EXPECT_EQ(weight.grad().sum().item<float>(), 300);
}

TEST(LazyZerosTest, GiveWayToAHookOfThePrograms) {
  const at::Tensor weight = Cleared();
  weight.register_hook([](const at::Tensor& gradient) { return gradient.mul(2); });
  weight.sum().backward();
  EXPECT_TRUE(weight.grad().eq(2).all().item<bool>());
  EXPECT_FALSE(MayBeLazy(weight));
}

TEST(LazyZerosTest, TakeTheGradientsOfSeveralThreads) {
  const at::Tensor weight = Cleared();
  for (int step = 0; step < 30; ++step) {
    const std::vector<at::Tensor> losses = {weight.mul(1).sum(), weight.mul(2).sum()};
    std::thread other([&] { losses[0].backward(); });
    losses[1].backward();
    other.join();
    ASSERT_TRUE(weight.grad().eq(3).all().item<bool>());
    LeaveLazyZeros(weight);
  }
}

}  // namespace
}  // namespace gradwire
