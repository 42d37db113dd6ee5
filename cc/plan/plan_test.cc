#include "cc/plan/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/optimizer_proto.h"
#include "cc/plan/deal.h"
#include "cc/testing/status_matchers.h"
#include "proto/cluster.pb.h"
#include "proto/tensor.pb.h"

namespace gradwire {
namespace {

proto::JobSpec Spec(uint32_t workers, const std::vector<int64_t>& sizes) {
  proto::JobSpec spec;
  spec.set_workers(workers);
  spec.set_min_workers(1);
  spec.set_compression("exact");
  *spec.mutable_optimizer() = OptimizerToProto({Adam{}});
  for (const int64_t size : sizes) {
    proto::JobSpec::Tensor& tensor = *spec.add_tensors();
    tensor.set_name(absl::StrCat("t", spec.tensors_size()));
    tensor.set_type(proto::ELEMENT_TYPE_FLOAT32);
    tensor.add_shape(size);
  }
  return spec;
}

TEST(PlanTest, CutsLargeTensorsAndPacksSmallOnesIntoEvenShares) {
  std::vector<int64_t> sizes(3000, 700);
  sizes.insert(sizes.begin() + 1000, {int64_t{5} << 30, 0, 65537});
  const double total = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  for (const uint32_t workers : {1, 3, 8, 1000}) {
    const Plan plan = Plan::Draft(Spec(workers, sizes), /*max_shard_bytes=*/1e12).value();
    const std::vector<uint32_t> shards = DealParts(plan);
    std::vector<double> shares(workers);
    for (size_t i = 0; i < plan.parts.size(); ++i)
      shares[shards.at(i)] += static_cast<double>(plan.parts[i].length);
    EXPECT_EQ(std::accumulate(shares.begin(), shares.end(), 0.0), total);
    EXPECT_THAT(shares, ::testing::Each(::testing::DoubleNear(total / workers, 65536)));
  }
}

TEST(PlanTest, RefusesAModelThatAServerCannotHoldBeforeCuttingIt) {
  EXPECT_THAT(Plan::Draft(Spec(2, {int64_t{1} << 58}), /*max_shard_bytes=*/1e9),
              testing::FailsWith(absl::StatusCode::kResourceExhausted, "Add servers"));
  // Each share would fit, but the list of all the segments would not.
  EXPECT_THAT(Plan::Draft(Spec(kMaxWorkers, {int64_t{1} << 47}), /*max_shard_bytes=*/1e10),
              testing::FailsWith(absl::StatusCode::kResourceExhausted, "too large for a job"));
}

}  // namespace

}  // namespace gradwire
