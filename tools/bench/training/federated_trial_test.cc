#include "tools/bench/training/federated_trial.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/rand.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <set>
#include <vector>

#include "cc/federated/federated_server.h"
#include "tools/bench/training/federated_data.h"
#include "tools/bench/training/federated_network.h"
#include "tools/bench/training/federated_rows.h"

namespace gradwire::bench {
namespace {

// Each class is a pattern of its own, under noise.
ImageSet Patterns(int64_t to_train = 1000) {
  const at::Generator generator = at::detail::createCPUGenerator(1);
  const at::Tensor patterns = at::rand({kClasses, 1, 14, 14}, generator);
  const auto some = [&](int64_t count) -> Images {
    const at::Tensor labels = at::arange(count).remainder(kClasses);
    return {patterns.index_select(0, labels).add(at::rand({count, 1, 14, 14}, generator), 0.3),
            labels};
  };
  return {some(to_train), some(300)};
}

Trial Short(const Row& row, int64_t rounds) {
  Trial trial = row.With(row.best);
  trial.images_each = 10;
  trial.rounds = rounds;
  return trial;
}

TEST(FederatedTrialTest, EachClientHasTwoLabelsAndImagesOfItsOwn) {
  const std::vector<ClientData> clients = Deal(Patterns().train, 100, 10, 1).value();
  std::set<double> images;
  std::vector<int> holders(kClasses);
  for (const ClientData& client : clients) {
    ASSERT_EQ(client.labels.size(), 2);
    for (const int64_t label : client.labels) {
      EXPECT_EQ(client.images.labels.eq(label).sum().item<int64_t>(), 5);
      ++holders[label];
    }
    for (const at::Tensor& image : client.images.pixels.unbind())
      images.insert(image.sum(at::kDouble).item<double>());
  }
  EXPECT_EQ(images.size(), 1000);
  EXPECT_THAT(holders, testing::Each(20));
}

TEST(FederatedTrialTest, RefusesToDealMoreImagesThanThereAre) {
  EXPECT_THAT(Deal(Patterns().train, 100, 12, 1).status().message(),
              testing::HasSubstr("has 100 images, and needs 120"));
}

TEST(FederatedTrialTest, TheSpecPassesThePermutationTest) {
  const at::Tensor pixels = Patterns().test.pixels;
  const TensorMap weights = InitialWeights(8, 1);
  const TensorMap permuted = CutAtRandom(NetworkSpec(8).value(), weights).value();
  EXPECT_TRUE(
      TrainingScores(permuted, pixels, 1).allclose(TrainingScores(weights, pixels, 1), 0, 1e-4));
}

TEST(FederatedTrialTest, MixedClientsLearnAndASeedRepeats) {
  Trial trial = Short(AllRows()[0], 40);
  trial.settings = "rates {rate: 1} rates {rate: 0.25} learning_rate: 0.3";
  const double accuracy = RunTrial(Patterns(), trial).value();
  EXPECT_GT(accuracy, 80);
  EXPECT_EQ(RunTrial(Patterns(), trial).value(), accuracy);
}

TEST(FederatedTrialTest, EveryRowRuns) {
  const ImageSet images = Patterns(22'000);
  for (const Row& row : AllRows())
    EXPECT_EQ(RunTrial(images, Short(row, 1)).status(), absl::OkStatus()) << row.name;
}

}  // namespace
}  // namespace gradwire::bench
