// A buffer is not a parameter, and can be any tensor. combinations_test.cc has the usual kinds.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/quantize_per_tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <vector>

#include "cc/client/in_process.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::AllNear;
using testing::Compressing;
using testing::Equal;
using testing::FailsWith;
using testing::Floats;
using testing::InThreads;
using testing::IsInvalid;
using testing::Saving;
using testing::TestWorker;
using testing::Trainable;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargest = std::numeric_limits<float>::max();

TensorMap With(const at::Tensor& buffer) {
  return {{"w", Trainable(Floats({0, 0}))}, {"b", buffer}};
}

absl::Status Step(TestWorker& worker) { return worker.Step({{"w", Floats({3, 4})}}, 1); }

TEST(BuffersTest, StatisticsDoNotCountInTheNorm) {
  const std::vector<Cluster> clusters = InProcessCluster(2);
  InThreads(2, [&](int rank) {
    TestWorker worker(With(Floats({0})), {Sgd{}}, {/*clip_global_norm=*/1}, clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    worker.tensors["b"].fill_(120);
    ASSERT_OK(Step(worker));
    EXPECT_EQ(worker.server->progress().gradient_norm, 5);
    EXPECT_TRUE(
        AllNear(worker.Values(), {{"w", Floats({-0.6, -0.8})}, {"b", Floats({120})}}, 1e-6));
  });
}

TEST(BuffersTest, AWorkerThatHasSeenNothingDoesNotCountInTheMean) {
  const std::vector<Cluster> clusters = InProcessCluster(3);
  InThreads(3, [&](int rank) {
    TestWorker worker(With(Floats({kInfinity, kInfinity, -kInfinity, kLargest, 0})), {Sgd{}}, {},
                      clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    const at::Tensor& buffer = worker.tensors["b"];
    buffer[0] = rank - 2;
    if (rank > 0) buffer[1] = rank;
    buffer[4] = 7;
    ASSERT_OK(Step(worker));
    EXPECT_TRUE(Equal(buffer, Floats({-1, 1.5, -kInfinity, kLargest, 7})));
  });
}

TEST(BuffersTest, AnInfinityIsMeantOnlyIfItCameByTheFirstStep) {
  for (const char* spec : {"", "exact", "topk:0.5"}) {
    SCOPED_TRACE(spec);
    RunOptions options = Saving(Compressing(spec), testing::NewFolder(), 1);
    options.check_finite = true;
    const TensorMap start = {
        {"w", Trainable(Floats({0, 0}))}, {"mask", Floats({0})}, {"variance", Floats({1})}};
    {
      TestWorker worker(start, {Sgd{}}, options);
      ASSERT_OK(worker.server->Resume());
      worker.tensors["mask"].fill_(-kInfinity);
      ASSERT_OK(Step(worker));
      worker.tensors["variance"].fill_(kInfinity);
      EXPECT_THAT(Step(worker), IsInvalid("\"variance\": the forward pass has left a NaN or an"));
      ASSERT_OK(Step(worker));
      ASSERT_OK(worker.server->Finish());
    }
    TestWorker resumed(start, {Sgd{}}, options);
    ASSERT_OK(resumed.server->Resume());
    ASSERT_OK(resumed.server->SaveCheckpoint());
    ASSERT_OK(resumed.server->Finish());
    EXPECT_TRUE(AllNear(
        resumed.Values(),
        {{"w", Floats({-6, -8})}, {"mask", Floats({-kInfinity})}, {"variance", Floats({1})}}));
  }
}

TEST(BuffersTest, ABufferThatHasDivergedIsNotSaved) {
  RunOptions unchecked;
  unchecked.check_finite = false;
  TestWorker worker(With(Floats({kInfinity})), {Sgd{}}, Saving(unchecked, testing::NewFolder(), 0));
  ASSERT_OK(worker.server->Resume());
  worker.tensors["b"].mul_(0);
  ASSERT_OK(Step(worker));
  EXPECT_THAT(worker.server->SaveCheckpoint(),
              FailsWith(absl::StatusCode::kFailedPrecondition, "\"b\" holds a NaN"));
}

TEST(BuffersTest, BuffersThatStartInOneMemoryAndPartResumeApart) {
  const RunOptions options = Saving({}, testing::NewFolder(), 0);
  for (const bool resumes : {false, true}) {
    const at::Tensor weight = Trainable(Floats({1, 2}));
    const at::Tensor first = Floats({0, 0});
    const TensorMap buffers = {{"a", first}, {"b", first.detach()}, {"old", weight.detach()}};
    const auto server = ParameterServer::Create({Sgd{}}, options).value();
    ASSERT_OK(server->Register("w", {weight}));
    for (const auto& [name, buffer] : buffers) ASSERT_OK(server->RegisterBuffer(name, {buffer}));
    ASSERT_OK(server->Resume());
    if (!resumes) {
      buffers.at("a").set_data(Floats({3, 4}));
      buffers.at("b").set_data(Floats({5, 6}));
      buffers.at("old").set_data(weight.detach().clone());
      weight.mutable_grad() = Floats({1, 1});
      ASSERT_OK(server->Step(1));
    }
    EXPECT_TRUE(Equal(weight, Floats({0, 1})));
    EXPECT_TRUE(
        AllNear(buffers, {{"a", Floats({3, 4})}, {"b", Floats({5, 6})}, {"old", Floats({1, 2})}}));
  }
}

TEST(BuffersTest, WhatCannotBeStoredIsRefusedByNameBeforeTheFirstStep) {
  for (const RunOptions& options : {Saving({}, testing::NewFolder()), Compressing("int8")}) {
    for (const at::Tensor& odd :
         {at::zeros({2}).to_sparse(), at::quantize_per_tensor(at::zeros({2}), 1, 0, at::kQInt8)}) {
      const auto server = ParameterServer::Create({Sgd{}}, options).value();
      ASSERT_OK(server->Register("w", {Trainable(Floats({0}))}));
      absl::Status status = server->RegisterBuffer("b", {odd});
      if (status.ok()) status = server->Resume();
      EXPECT_THAT(status, IsInvalid("\"b\""));
    }
    TestWorker worker(With(at::zeros({2}, at::kComplexDouble)), {Sgd{}}, options);
    EXPECT_THAT(worker.server->Resume(), IsInvalid("\"b\": the type ComplexDouble"));
  }
}

}  // namespace
}  // namespace gradwire
