// RunOptions, through the ParameterServer that C++ programs use.

#include <ATen/Context.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <limits>
#include <memory>
#include <string>

#include "cc/testing/fake_devices.h"
#include "cc/testing/fake_file_system.h"
#include "cc/testing/reference_optimizer.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

using testing::AllZero;
using testing::Equal;
using testing::FailsWith;
using testing::Floats;
using testing::IsInvalid;
using testing::Near;
using testing::Trainable;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(ClipTest, TakesTheRescaledSumOfAllParametersOnEveryPath) {
  for (const at::Device device : {at::Device(at::kCPU), testing::FakeDevice(1)}) {
    Optimizer optimizer{Sgd{}};
    optimizer.rescale = 0.5;
    optimizer.clip = 0.7;
    const auto server = ParameterServer::Create(optimizer, {/*clip_global_norm=*/1}).value();
    const at::Tensor a = Trainable(Floats({0}), Floats({2}));
    const at::Tensor b = Trainable(Floats({0}).to(device), Floats({8}).to(device));
    ASSERT_OK(server->Register("a", {a, Trainable(Floats({0}), Floats({4}))}));
    ASSERT_OK(server->Register("b", {b}));
    ASSERT_OK(server->Step(1));
    EXPECT_EQ(server->progress().gradient_norm, 5);
    EXPECT_TRUE(Near(a, Floats({-0.6F}), 1e-6));
    EXPECT_TRUE(Near(b, Floats({-0.7F}), 1e-6));  // Elements are clipped afterwards.
  }
  EXPECT_THAT(ParameterServer::Create({Sgd{}}, {0}), IsInvalid("above 0"));
}

// A model with a tensor of each kind, whose gradients come from the generator.
struct Model {
  explicit Model(const RunOptions& options, const Optimizer& optimizer = {Adam{}})
      : server(ParameterServer::Create(optimizer, options).value()) {
    EXPECT_OK(server->Register("w", {weight}));
    EXPECT_OK(server->Register("half", {half}));
    EXPECT_OK(server->Register("frozen", {frozen}));
    EXPECT_OK(server->RegisterBuffer("mean", {buffer}));
    EXPECT_OK(server->RegisterBuffer("mask", {Floats({-kInfinity})}));
  }

  void Backward() const {
    weight.mutable_grad() = at::randn({40});
    half.mutable_grad() = at::randn({3}).to(at::kHalf);
    buffer.add_(at::randn({2}));
  }

  void TrainTo(int steps) const {
    while (server->progress().steps < steps) {
      Backward();
      server->SetUserState(std::to_string(server->progress().steps + 1));
      ASSERT_OK(server->Step(0.01));
    }
  }

  void ExpectEqual(const Model& other) const {
    EXPECT_TRUE(Equal(weight, other.weight));
    EXPECT_TRUE(Equal(half, other.half));
    EXPECT_TRUE(Equal(frozen, other.frozen));
    EXPECT_TRUE(Equal(buffer, other.buffer));
  }

  at::Tensor weight = Trainable(at::randn({40}));
  at::Tensor half = Trainable(at::randn({3}).to(at::kHalf));
  at::Tensor frozen = at::randn({2});
  at::Tensor buffer = Floats({0, 0});
  std::unique_ptr<ParameterServer> server;
};

TEST(NotFiniteTest, TheStepChangesNothingAndTheNextWorks) {
  for (const bool skip : {false, true}) {
    at::manual_seed(1);
    const Model plain({});
    plain.TrainTo(4);

    at::manual_seed(1);
    const Model model({std::nullopt, /*check_finite=*/!skip, skip});
    for (const int steps : {0, 2}) {
      model.TrainTo(steps);
      model.weight.mutable_grad() = model.weight.detach().clone();
      model.half.mutable_grad() = Floats({1, kInfinity, 1}).to(at::kHalf);
      model.buffer.fill_(std::nan(""));
      const absl::Status status = model.server->Step(0.01);
      EXPECT_TRUE(skip ? status.ok()
                       : ::testing::Value(status, IsInvalid("\"half\": its gradient holds a NaN")))
          << status;
      EXPECT_TRUE(AllZero(model.weight.grad()) && AllZero(model.half.grad()));
    }
    model.TrainTo(4);
    model.ExpectEqual(plain);
    EXPECT_EQ(model.server->progress().skipped_steps, skip ? 2 : 0);
  }
}

class CheckpointTest : public ::testing::Test {
 protected:
  CheckpointTest() {
    saving_.folder = "/run";
    saving_.files = &files_;
  }

  absl::Status ResumeWith(const Optimizer& optimizer) {
    return Model(options_, optimizer).server->Resume();
  }

  testing::FakeFileSystem files_;
  RunOptions options_;
  CheckpointOptions& saving_ = options_.checkpoint.emplace();
};

TEST_F(CheckpointTest, EveryOptimizerResumesToTheSameBits) {
  for (const auto& [name, optimizer] : testing::EveryOptimizer()) {
    SCOPED_TRACE(name);
    at::manual_seed(1);
    const Model whole({}, optimizer);
    whole.TrainTo(6);

    saving_.folder = "/" + name;
    at::manual_seed(1);
    {
      const Model first(options_, optimizer);
      ASSERT_OK(first.server->Resume());
      first.TrainTo(3);
      first.Backward();  // The run ends in the middle of a batch.
    }
    const Model second(options_, optimizer);
    ASSERT_OK(second.server->Resume());
    EXPECT_EQ(second.server->progress().user_state, "3");
    second.TrainTo(6);
    second.ExpectEqual(whole);
  }
}

TEST_F(CheckpointTest, RefusesAnotherModelOrOptimizerAndChangesNothing) {
  Model(options_).TrainTo(1);
  const Model larger(options_);
  const at::Tensor before = larger.weight.clone();
  ASSERT_OK(larger.server->Register("extra", {Floats({1})}));
  EXPECT_THAT(larger.server->Resume(), FailsWith(absl::StatusCode::kFailedPrecondition,
                                                 "\"extra\" is not in the checkpoint"));
  EXPECT_TRUE(Equal(larger.weight, before));

  EXPECT_THAT(ResumeWith({Adam{0.5}}),
              FailsWith(absl::StatusCode::kFailedPrecondition, "adam.beta1: 0.9 -> 0.5"));
  saving_.allow_optimizer_change = true;
  EXPECT_OK(ResumeWith({Adam{0.5}}));
  EXPECT_OK(ResumeWith({Sgd{0.9}}));
}

TEST_F(CheckpointTest, NeverStepsOverARunThatWasNotResumed) {
  Model(options_).TrainTo(1);
  EXPECT_THAT(Model(options_).server->Step(1),
              FailsWith(absl::StatusCode::kFailedPrecondition, "Resume"));
}

TEST_F(CheckpointTest, SavesNoStateThatIsNotFinite) {
  options_.check_finite = false;
  {
    const Model model(options_);
    model.TrainTo(1);
    ASSERT_OK(model.server->SaveCheckpoint());
    model.weight.grad().fill_(kInfinity);
    ASSERT_OK(model.server->Step(1));
    EXPECT_THAT(model.server->SaveCheckpoint(),
                FailsWith(absl::StatusCode::kFailedPrecondition, "\"w\" holds a NaN"));
  }
  const Model resumed(options_);
  ASSERT_OK(resumed.server->Resume());
  EXPECT_EQ(resumed.server->progress().steps, 1);
}

TEST_F(CheckpointTest, AFailedWriteIsReportedByALaterStep) {
  saving_.every_steps = 1;
  const Model model(options_);
  files_.capacity = 10;
  model.TrainTo(1);
  EXPECT_THAT(model.server->Step(1),
              FailsWith(absl::StatusCode::kResourceExhausted, "the checkpoint of step 1 failed"));
  EXPECT_EQ(model.server->progress().steps, 2);
}

TEST_F(CheckpointTest, StopMakesUpForAWriteThatHasFailed) {
  saving_.every_steps = 1;
  const Model model(options_);
  ASSERT_OK(model.server->Resume());
  int failures = 1;
  files_.before_call = [&] {
    return failures-- > 0 ? absl::UnavailableError("a hiccup") : absl::OkStatus();
  };
  model.TrainTo(1);
  EXPECT_OK(model.server->Stop());
  files_.before_call = [] { return absl::OkStatus(); };
  EXPECT_LT(failures, 0);
  EXPECT_OK(files_.Open("/run/000001-step-1/manifest").status());
}

TEST_F(CheckpointTest, TrainingGoesOnDuringAWriteWhichHoldsItsSnapshot) {
  saving_.every_steps = 2;
  saving_.timeout = absl::Milliseconds(200);
  at::Tensor at_two;
  {
    const Model model(options_);
    ASSERT_OK(model.server->Resume());
    std::promise<void> release;
    files_.before_call = [released = release.get_future().share()] {
      released.wait();
      return absl::OkStatus();
    };
    model.TrainTo(2);
    at_two = model.weight.detach().clone();
    model.TrainTo(3);
    EXPECT_THAT(model.server->SaveCheckpoint(),
                FailsWith(absl::StatusCode::kDeadlineExceeded, "still being written"));
    release.set_value();
    while (absl::IsDeadlineExceeded(model.server->SaveCheckpoint())) {
    }
  }
  const std::vector<std::string> names = files_.List("/run").value();
  for (size_t i = 1; i < names.size(); ++i)
    ASSERT_OK(files_.Rename("/run/" + names[i], "/run/moved"));
  const Model resumed(options_);
  ASSERT_OK(resumed.server->Resume());
  EXPECT_TRUE(Equal(resumed.weight, at_two));
}

}  // namespace
}  // namespace gradwire
