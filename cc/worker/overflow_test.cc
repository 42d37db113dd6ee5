#include <ATen/core/Tensor.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <tuple>
#include <vector>

#include "cc/client/in_process.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::TestWorker;

TensorMap Model() { return {{"w", testing::Trainable(at::zeros({40}))}}; }

class DefaultCheckTest : public ::testing::TestWithParam<std::tuple<int, const char*>> {};

TEST_P(DefaultCheckTest, RefusesWhatWouldSpoilAdamAndTrainsOn) {
  const auto [workers, spec] = GetParam();
  const std::vector<Cluster> clusters =
      workers == 1 ? std::vector<Cluster>(1) : InProcessCluster(workers);
  testing::InThreads(workers, [&, spec = spec](int rank) {
    TestWorker worker(Model(), {Adam{}}, testing::Compressing(spec), clusters[rank]);
    ASSERT_OK(worker.server->Resume());
    for (const float bad : {NAN, INFINITY, 1e23F, -2e19F}) {
      const at::Tensor gradient = at::zeros({40});
      if (rank == 0) gradient[39] = bad;
      EXPECT_THAT(worker.Step({{"w", gradient}}, 0.1), testing::IsInvalid("\"w\": its gradient"));
    }
    ASSERT_OK(worker.Step({{"w", at::full({40}, 1e15F)}}, 0.1));
    ASSERT_OK(worker.server->Finish());
    EXPECT_TRUE(testing::Near(worker.tensors["w"], at::full({40}, -0.1F), 1e-3));
  });
}

INSTANTIATE_TEST_SUITE_P(All, DefaultCheckTest,
                         ::testing::Combine(::testing::Values(1, 2),
                                            ::testing::Values("", "topk:0.1", "bf16")));

TEST(OverflowTest, ClippingMakesAHugeGradientHarmless) {
  RunOptions options;
  options.clip_global_norm = 1;
  TestWorker worker(Model(), {Adam{}}, options);
  ASSERT_OK(worker.Step({{"w", at::full({40}, 1e23F)}}, 0.1));
  EXPECT_TRUE(testing::Near(worker.tensors["w"], at::full({40}, -0.1F), 1e-3));
}

}  // namespace
}  // namespace gradwire
