// The update on a card, against the reference in double precision.

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/core/StreamGuard.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cc/device/bucket.h"
#include "cc/device/fence.h"
#include "cc/tensor/norm.h"
#include "cc/testing/job.h"
#include "cc/testing/reference_optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"
#include "tests/gpu/cards.h"

namespace gradwire::testing {
namespace {

constexpr double kRate = 0.01;
constexpr double kRounding = 2e-5;

// A narrow weight is its master, rounded.
double HalfAStep(at::ScalarType type) {
  if (type == at::kHalf) return 0x1p-11;
  return type == at::kBFloat16 ? 0x1p-8 : 0;
}

// The replicas of each parameter.
using Model = std::vector<std::vector<at::Tensor>>;

// Trains a model, and beside it the reference.
class Pair {
 public:
  // Gives the tensors their values. One that has a gradient keeps it, with its layout.
  Pair(Model model, const Optimizer& optimizer, const RunOptions& options = {})
      : model_(std::move(model)),
        rescale_(optimizer.rescale),
        max_norm_(options.clip_global_norm),
        server_(ParameterServer::Create(optimizer, options).value()) {
    const c10::NoGradGuard no_grad;
    for (const std::vector<at::Tensor>& replicas : model_) {
      const at::Tensor start = Draw(replicas[0]).to(at::kDouble);
      for (const at::Tensor& each : replicas) {
        each.copy_(start).requires_grad_();
        if (!each.grad().defined()) each.mutable_grad() = at::empty_like(each);
      }
      const auto* values = start.const_data_ptr<double>();
      references_.emplace_back(optimizer, std::vector<double>(values, values + start.numel()));
      EXPECT_OK(server_->Register(std::to_string(references_.size()), replicas));
    }
  }

  void Train(int steps = 4) {
    for (int step = 0; step < steps; ++step) {
      std::vector<at::Tensor> sums;
      double squares = 0;
      for (const std::vector<at::Tensor>& replicas : model_) {
        at::Tensor& sum = sums.emplace_back(at::zeros(replicas[0].sizes()));
        for (const at::Tensor& each : replicas) {
          const at::Tensor gradient = Draw(each);
          each.grad().copy_(gradient);
          sum += gradient;
        }
        squares += sum.to(at::kDouble).square().sum().item<double>();
      }
      norm_ = rescale_ * std::sqrt(squares);
      // The rate changes, as a schedule's does.
      const double rate = kRate / (1 + step);
      ASSERT_OK(server_->Step(rate));
      for (size_t i = 0; i < sums.size(); ++i) {
        if (max_norm_) sums[i] *= ClipFactor(norm_, *max_norm_);
        references_[i].Step(sums[i].const_data_ptr<float>(), rate);
      }
    }
  }

  void ExpectAgreement() const {
    for (size_t i = 0; i < model_.size(); ++i) {
      SCOPED_TRACE(::testing::Message() << "parameter " << i);
      const at::Tensor& first = model_[i][0];
      const at::Tensor expected =
          at::tensor(at::ArrayRef(references_[i].weights())).view(first.sizes());
      EXPECT_TRUE(Near(first, expected, kRounding + HalfAStep(first.scalar_type())));
      for (const at::Tensor& each : model_[i]) {
        EXPECT_TRUE(Equal(each, first));
        EXPECT_TRUE(AllZero(each.grad()));
      }
    }
    if (const std::optional<double> norm = server_->progress().gradient_norm; norm || max_norm_) {
      EXPECT_NEAR(norm.value_or(0), norm_, kRounding * norm_);
    }
  }

 private:
  at::Tensor Draw(const at::Tensor& like) {
    return Random(like.sizes(), ++draws_).to(like.scalar_type()).to(at::kFloat);
  }

  const Model model_;
  const double rescale_;
  const std::optional<double> max_norm_;
  const std::unique_ptr<ParameterServer> server_;
  std::vector<ReferenceOptimizer> references_;
  uint64_t draws_ = 0;
  double norm_ = 0;
};

void ExpectLikeReference(Model model, const Optimizer& optimizer, const RunOptions& options = {}) {
  Pair pair(std::move(model), optimizer, options);
  pair.Train();
  pair.ExpectAgreement();
}

at::Tensor Room(at::IntArrayRef shape, at::ScalarType type = at::kFloat,
                at::Device device = Card()) {
  return at::full(shape, 7, at::TensorOptions(type).device(device));
}

// The sizes lie about the width of a load, and about a tile.
Model OddSizes(at::ScalarType type, const std::vector<at::Device>& devices = {Card()}) {
  Model model;
  for (const int64_t size : {1, 0, 3, 4, 5, 1023, 4096, 4097, 0, 9001}) {
    model.emplace_back();
    for (const at::Device device : devices) model.back().push_back(Room({size}, type, device));
  }
  return model;
}

RunOptions Unchecked() {
  RunOptions options;
  options.check_finite = false;
  return options;
}

RunOptions Clipping(double max_norm) {
  RunOptions options;
  options.clip_global_norm = max_norm;
  return options;
}

// ATen has a fused operator for the first and none for the second. Both feel the gradient's size.
std::vector<Optimizer> BothKinds() { return {{Sgd{0.9}, 0.01}, {Adadelta{0.9, 0.1}}}; }

GRADWIRE_CARD_SUITE(Optimizers);

TEST_P(Optimizers, EachAgreesWithTheReference) {
  for (auto [name, optimizer] : EveryOptimizer()) {
    SCOPED_TRACE(name);
    ExpectLikeReference(OddSizes(at::kFloat), optimizer);
    ExpectLikeReference(OddSizes(at::kFloat), optimizer, Unchecked());
    // Without this, a fused operator takes the other settings.
    optimizer.clip.reset();
    ExpectLikeReference(OddSizes(at::kFloat), optimizer);
  }
}

TEST_P(Optimizers, TheKernelGivesTheBitsOfTheCpuAndATenComesNear) {
  const TensorMap start = {{"w", Trainable(Random({9001}, 0))}};
  for (const auto& [name, optimizer] : EveryOptimizer()) {
    TestWorker host(start, optimizer, {});
    TestWorker card(On(Card(), start), optimizer, {});
    for (int step = 1; step <= 4; ++step) {
      for (TestWorker* each : {&host, &card})
        ASSERT_OK(each->Step({{"w", Random({9001}, step)}}, kRate));
    }
    EXPECT_TRUE(AllNear(card.Values(), host.Values(), HasOwnKernel() ? 0 : kRounding)) << name;
  }
}

TEST_P(Optimizers, EachParameterHasItsOwnRate) {
  const TensorMap start = {{"a", Trainable(Floats({1}))}, {"b", Trainable(Floats({1}))}};
  const TestWorker card(On(Card(), start), {Sgd{}}, {});
  for (const double second : {0.25, 0.5, 0.0}) {
    for (const auto& [name, weight] : card.tensors) weight.mutable_grad() = Floats({1}).to(Card());
    ASSERT_OK(card.server->Step(
        [&](absl::string_view name, int64_t /*count*/) { return name == "a" ? 0.5 : second; }));
  }
  EXPECT_TRUE(AllNear(card.Values(), {{"a", Floats({-0.5})}, {"b", Floats({0.25})}}));
}

GRADWIRE_CARD_SUITE(Types);

TEST_P(Types, EachOptimizerKeepsAMasterForNarrowWeights) {
  for (const auto& [name, optimizer] : EveryOptimizer()) {
    SCOPED_TRACE(name);
    ExpectLikeReference(OddSizes(at::kHalf), optimizer);
    ExpectLikeReference(OddSizes(at::kBFloat16), optimizer);
  }
}

TEST_P(Types, OneModelMixesThem) {
  for (const Optimizer& optimizer : BothKinds()) {
    Model model;
    for (const at::ScalarType type :
         {at::kHalf, at::kFloat, at::kDouble, at::kBFloat16, at::kFloat})
      model.push_back({Room({777}, type)});
    ExpectLikeReference(model, optimizer, Clipping(5));
  }
}

TEST_P(Types, SmallStepsAddUpAndAWriteOfTheProgramCounts) {
  TestWorker card(On(Card(), {{"w", Trainable(Floats({1, 1}).to(at::kBFloat16))}}), {Sgd{}}, {});
  for (int step = 0; step < 16; ++step) {
    if (step == 8) card.tensors["w"].data()[1].fill_(2);
    ASSERT_OK(card.Step({{"w", Floats({1, 1})}}, 0x1p-10));
  }
  EXPECT_TRUE(Equal(card.tensors["w"], Floats({1 - 0x1p-6, 2 - 0x1p-7})));
}

GRADWIRE_CARD_SUITE(Layouts);

TEST_P(Layouts, ViewsAtOddOffsetsLeaveTheirNeighboursAlone) {
  for (const at::ScalarType type : {at::kFloat, at::kHalf, at::kBFloat16}) {
    const at::Tensor weights = Room({4, 5000}, type);
    const at::Tensor gradients = Room({4, 5000}, type);
    Model model;
    for (int64_t i = 0; i < 4; ++i) {
      model.push_back({weights[i].narrow(0, i, 4099).detach()});
      model[i][0].mutable_grad() = gradients[i].narrow(0, i * i % 3, 4099);
    }
    ExpectLikeReference(model, {Adam{}});
    for (const at::Tensor& all : {weights, gradients})
      EXPECT_EQ(all.eq(7).sum().item<int64_t>(), 4 * (5000 - 4099));
  }
}

TEST_P(Layouts, StridesMayHaveGapsAndDifferFromTheGradients) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const Optimizer& optimizer : BothKinds()) {
      const at::Tensor gapped = Room({33, 2}, type);
      const Model model = {{Room({}, type)},
                           {Room({17, 31}, type).t().detach()},
                           {Room({2, 3, 5, 7}, type).contiguous(at::MemoryFormat::ChannelsLast)},
                           {gapped.select(1, 0).detach()},
                           {Room({17, 31}, type)},
                           {Room({9}, type)}};
      model[4][0].mutable_grad() = Room({31, 17}, type).t();
      model[5][0].mutable_grad() = Room({9, 3}, type).select(1, 1);
      ExpectLikeReference(model, optimizer);
      EXPECT_TRUE(Equal(gapped.select(1, 1), at::full({33}, 7)));
    }
  }
}

TEST_P(Layouts, AWeightMayChangeItsLayoutAndItsDevice) {
  const Model model = {{Room({17, 31})}};
  const at::Tensor& weight = model[0][0];
  Pair pair(model, {Adam{}});
  pair.Train();
  weight.set_data(weight.detach().t().contiguous().t());
  pair.Train();
  weight.set_data(weight.detach().to(Card(1)));
  weight.mutable_grad() = at::empty_like(weight);
  pair.Train();
  pair.ExpectAgreement();
}

GRADWIRE_CARD_SUITE(LargeTensors);

TEST_P(LargeTensors, AreCutIntoPieces) {
  for (const Optimizer& optimizer : BothKinds()) {
    Pair pair({{Room({5})},
               {Room({3, kBucketElements / 3 + 7}),
                Room({3, kBucketElements / 3 + 7}, at::kFloat, Card(1))}},
              optimizer);
    pair.Train(2);
    pair.ExpectAgreement();
  }
}

GRADWIRE_CARD_SUITE(Replicas);

TEST_P(Replicas, AreSummedAndAllWritten) {
  const at::Device host = at::kCPU;
  for (const std::vector<at::Device>& devices :
       std::vector<std::vector<at::Device>>{{Card(), Card(), Card()},
                                            {Card(), host},
                                            {host, Card()},
                                            {Card(1), Card(0), Card(2), Card(3)}}) {
    SCOPED_TRACE(::testing::PrintToString(devices));
    for (const Optimizer& optimizer : BothKinds()) {
      ExpectLikeReference(OddSizes(at::kFloat, devices), optimizer);
      ExpectLikeReference(OddSizes(at::kHalf, devices), optimizer, Clipping(5));
    }
  }
}

TEST_P(Replicas, AModelMaySpanDevices) {
  for (const at::Device other : {Card(1), at::Device(at::kCPU)})
    ExpectLikeReference({{Room({100})}, {Room({5000}, at::kFloat, other)}, {Room({3})}}, {Sgd{0.9}},
                        Clipping(5));
}

GRADWIRE_CARD_SUITE(Streams);

TEST_P(Streams, AStepRunsOnTheCurrentOne) {
  const c10::StreamGuard guard(SideStream(Card()));
  for (const Optimizer& optimizer : BothKinds())
    ExpectLikeReference(OddSizes(at::kFloat, {Card(), Card(1), at::kCPU}), optimizer, Clipping(5));
}

// On a card, a step on any other stream would overtake the work that makes its gradient.
TEST_P(Streams, AStepComesAfterTheWorkThatIsQueued) {
  const c10::StreamGuard guard(SideStream(Card()));
  const int64_t size = Card().is_cuda() ? 1 << 26 : 1 << 10;
  const at::Tensor weight = Room({size}).requires_grad_();
  weight.mutable_grad() = Room({size}).zero_();
  const auto server = ParameterServer::Create({Sgd{}}).value();
  ASSERT_OK(server->Register("w", {weight}));
  for (int step = 0; step < 3; ++step) {
    for (int term = 0; term < 64; ++term) weight.grad().add_(1);
    ASSERT_OK(server->Step(0x1p-6));
  }
  EXPECT_TRUE(weight.eq(4).all().item<bool>());
}

TEST_P(Streams, EachStepMayHaveAnother) {
  Pair pair(OddSizes(at::kFloat), {Adam{}}, Clipping(5));
  for (int step = 0; step < 4; ++step) {
    // The program orders its own work, as it must.
    const c10::Stream side = SideStream(Card());
    Fence fence;
    fence.Follow(CurrentStream(Card()));
    fence.HoldBack(side);
    {
      const c10::StreamGuard guard(side);
      pair.Train(1);
    }
    fence.Follow(side);
    fence.HoldBack(CurrentStream(Card()));
  }
  pair.ExpectAgreement();
}

GRADWIRE_CARD_SUITE(Clips);

TEST_P(Clips, EachOptimizerGetsGradientsOfTheNormAsked) {
  for (auto [name, optimizer] : EveryOptimizer()) {
    SCOPED_TRACE(name);
    optimizer.clip.reset();
    ExpectLikeReference(OddSizes(at::kFloat), optimizer, Clipping(20));
  }
}

TEST_P(Clips, SmallGradientsAreLeftAndLargeOnesGetBothBounds) {
  ExpectLikeReference(OddSizes(at::kFloat), {Sgd{}}, Clipping(1e6));
  ExpectLikeReference(OddSizes(at::kFloat), {Sgd{}, 0, 2, 0.1}, Clipping(20));
}

}  // namespace
}  // namespace gradwire::testing
