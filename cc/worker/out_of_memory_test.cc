// Makes each of a step's allocations fail in turn.

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <c10/core/Allocator.h>
#include <c10/core/CPUAllocator.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cstddef>
#include <new>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::AllNear;
using testing::Compressing;
using testing::FailsWith;
using testing::Random;
using testing::Saving;
using testing::TestWorker;
using testing::Trainable;

class FailingAllocator : public c10::Allocator {
 public:
  FailingAllocator() { c10::SetCPUAllocator(this, /*priority=*/100); }

  // Until Disarm, which returns whether anything failed.
  void FailAt(int number) { countdown_ = number; }
  bool Disarm() { return countdown_.exchange(-1) < 0; }

  at::DataPtr allocate(size_t bytes) override {
    if (countdown_ >= 0 && countdown_.fetch_sub(1) == 0) throw std::bad_alloc();
    return real_->allocate(bytes);
  }
  at::DeleterFnPtr raw_deleter() const override { return real_->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    real_->copy_data(to, from, bytes);
  }

 private:
  c10::Allocator* const real_ = c10::GetCPUAllocator();
  std::atomic<int> countdown_ = -1;
};

// Weights that ATen updates, in several passes.
TensorMap Model() {
  return {{"double", Trainable(Random({5}, 1).to(at::kDouble))},
          {"half", Trainable(Random({5}, 2).to(at::kHalf))}};
}

void GiveGradients(TestWorker& worker) {
  for (const auto& [name, weight] : worker.tensors)
    weight.mutable_grad() = Random({5}, 3).to(weight.scalar_type());
}

void TrainTo(TestWorker& worker, int steps) {
  while (worker.server->progress().steps < steps) {
    GiveGradients(worker);
    ASSERT_OK(worker.server->Step(0.1));
  }
}

TEST(OutOfMemoryTest, NoCheckpointEverHoldsPartOfAStep) {
  // Storages point to it for as long as they live.
  static FailingAllocator& allocator = *new FailingAllocator;
  int torn = 0;
  for (const char* spec : {"", "exact", "send=change"}) {
    TestWorker unbroken(Model(), {Adam{}}, Compressing(spec));
    TrainTo(unbroken, 5);
    int untouched = 0;
    for (int number = 0;; ++number) {
      SCOPED_TRACE(::testing::Message() << spec << ", allocation " << number);
      const RunOptions options = Saving(Compressing(spec), testing::NewFolder(), 0);
      {
        TestWorker worker(Model(), {Adam{}}, options);
        ASSERT_OK(worker.server->Resume());
        TrainTo(worker, 1);
        ASSERT_OK(worker.server->SaveCheckpoint());
        TrainTo(worker, 2);
        GiveGradients(worker);
        allocator.FailAt(number);
        const absl::Status status = worker.server->Step(0.1);
        if (!allocator.Disarm()) break;
        EXPECT_THAT(status, FailsWith(absl::StatusCode::kResourceExhausted, "memory"));
        if (absl::StrContains(status.message(), "failed half way")) {
          ++torn;
          GiveGradients(worker);
          EXPECT_THAT(worker.server->Step(0.1),
                      FailsWith(absl::StatusCode::kFailedPrecondition, "failed half way"));
        }
      }
      TestWorker resumed(Model(), {Adam{}}, options);
      ASSERT_OK(resumed.server->Resume());
      ASSERT_THAT(resumed.server->progress().steps, ::testing::AnyOf(1, 2));
      untouched += resumed.server->progress().steps == 2 ? 1 : 0;
      TrainTo(resumed, 5);
      ASSERT_TRUE(AllNear(resumed.Values(), unbroken.Values()));
    }
    // A step looks for room before it changes anything.
    EXPECT_TRUE(untouched > 0 || spec[0] != 0);
  }
  EXPECT_GT(torn, 0);
}

}  // namespace
}  // namespace gradwire
