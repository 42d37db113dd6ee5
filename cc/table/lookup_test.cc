#include "cc/table/lookup.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <torch/serialize.h>

#include <sstream>

#include "cc/base/file_system.h"
#include "cc/table/anchor.h"
#include "cc/table/embedding_tables.h"
#include "cc/tensor/safetensors.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using testing::Equal;
using testing::Near;
using testing::Random;

at::Tensor Longs(const std::vector<int64_t>& values) { return at::tensor(values, at::kLong); }

// Two tables, and the first's ids from 0 to 9 as a dense matrix.
class LookupTest : public ::testing::Test {
 protected:
  at::Tensor Gradient() const {
    std::vector<RowSet> terms;
    EXPECT_OK(GetRowGradients(anchors_[0], terms));
    const RowSet sum = RowSet::Sum(terms, 19);
    return at::zeros({10, 19}).index_copy(0, sum.ids, sum.values);
  }

  void ExpectAlike(const at::Tensor& ours, const at::Tensor& theirs) const {
    ASSERT_TRUE(Near(ours, theirs, 1e-6));
    for (const at::Tensor& each : {ours, theirs}) (each * Random(ours.sizes(), 1)).sum().backward();
    EXPECT_TRUE(Near(Gradient(), dense_.grad(), 1e-5));
  }

  absl::Status Refusal(const Feature& feature) const {
    return LookUp(anchors_, {feature}, {}).status();
  }

  EmbeddingTables tables_{std::vector<TableOptions>{{"a", 19, 0, 1}, {"b", 4}}};
  const std::vector<at::Tensor> anchors_ = tables_->parameters();
  const at::Tensor dense_ = testing::Trainable(tables_->forward({{0, at::arange(10)}})[0]);
  const at::Tensor ids_ = Longs({3, 1, 3, 9, 0, 1, 1, 7});
};

TEST_F(LookupTest, SingleIdsAreAnEmbedding) {
  ExpectAlike(tables_->forward({{0, ids_.view({2, 4}).t().to(at::kInt)}})[0],
              at::embedding(dense_, ids_.view({2, 4}).t()));
  EXPECT_EQ(tables_->table(0).Stats()->rows, 0);
}

TEST_F(LookupTest, BagsAreAnEmbeddingBagAndAnEmptyOneGivesZeros) {
  const at::Tensor offsets = Longs({0, 0, 3, 3, 4, 8});
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean}) {
    const int mode = pooling == Pooling::kSum ? 0 : 1;
    ExpectAlike(tables_->forward({{0, ids_, pooling, offsets}})[0],
                std::get<0>(at::embedding_bag(dense_, ids_, offsets, false, mode)));
    const at::Tensor rows = at::embedding(dense_, ids_.view({2, 4}));
    ExpectAlike(tables_->forward({{0, ids_.view({2, 4}), pooling}})[0],
                mode == 0 ? rows.sum(1) : rows.mean(1));
    EXPECT_TRUE(
        Equal(tables_->forward({{0, Longs({}).view({3, 0}), pooling}})[0], at::zeros({3, 19})));
  }
}

TEST_F(LookupTest, WeightsGetTheirGradientsAndAMeanDividesByTheirSum) {
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean}) {
    const at::Tensor ours = testing::Trainable(Random({2, 4}, 2).abs());
    const at::Tensor theirs = testing::Trainable(ours);
    const at::Tensor sum = (at::embedding(dense_, ids_.view({2, 4})) * theirs.unsqueeze(2)).sum(1);
    ExpectAlike(tables_->forward({{0, ids_.view({2, 4}), pooling, {}, ours}})[0],
                pooling == Pooling::kSum ? sum : sum / theirs.sum(1, true));
    EXPECT_TRUE(Near(ours.grad(), theirs.grad(), 1e-5));
  }
  EXPECT_TRUE(
      testing::AllZero(tables_->forward({{0, ids_, Pooling::kMean, {}, at::zeros({8})}})[0]));
}

TEST_F(LookupTest, FeaturesShareATableAndLieSideBySide) {
  const at::Tensor other = tables_->forward({{1, ids_}})[0].detach();
  ExpectAlike(tables_->Concatenated({{0, ids_}, {1, ids_}, {0, 9 - ids_}}),
              at::cat({at::embedding(dense_, ids_), other, at::embedding(dense_, 9 - ids_)}, 1));
  // A result that the loss does not use adds nothing.
  ExpectAlike(tables_->forward({{0, ids_}, {0, Longs({5, 3})}})[1],
              at::embedding(dense_, Longs({5, 3})));
  EXPECT_THAT(LookUp(anchors_, {{0, ids_}, {1, Longs({1})}}, {true}),
              testing::IsInvalid("can be joined only"));
}

TEST_F(LookupTest, NamesTheTableAndTheCauseOfBadInput) {
  using testing::IsInvalid;
  constexpr Pooling kSum = Pooling::kSum;
  EXPECT_THAT(Refusal({1, ids_.to(at::kFloat)}),
              IsInvalid("table \"b\": its ids must be dense integers"));
  EXPECT_THAT(Refusal({2, ids_}), IsInvalid("no table 2"));
  EXPECT_THAT(Refusal({0, ids_, kSum, Longs({1})}), IsInvalid("begin with 0"));
  EXPECT_THAT(Refusal({0, ids_, kSum, Longs({})}), IsInvalid("begin with 0"));
  EXPECT_THAT(Refusal({0, ids_, kSum, Longs({0, 4, 2})}),
              IsInvalid("offset 2 is 2, which is below the 4"));
  EXPECT_THAT(Refusal({0, ids_, kSum, Longs({0, 9})}),
              IsInvalid("offset 1 is 9, but there are only 8 ids"));
  EXPECT_THAT(Refusal({0, ids_.view({2, 4}), kSum, Longs({0})}),
              IsInvalid("must each be a vector"));
  EXPECT_THAT(Refusal({0, ids_, kSum, {}, at::zeros({7})}), IsInvalid("of its ids' shape"));
  EXPECT_THAT(Refusal({0, ids_, Pooling::kNone, Longs({0})}), IsInvalid("needs a sum or a mean"));
  EXPECT_THAT(Refusal({0, ids_[0], kSum}), IsInvalid("needs a dimension"));
  EXPECT_THROW(tables_->forward({{0, at::Tensor()}}), c10::Error);
}

TEST_F(LookupTest, ZeroingDropsTheGradientsAndAnythingElseThatWouldMissThemIsAnError) {
  const auto backward = [&] { tables_->forward({{0, Longs({2})}})[0].sum().backward(); };
  for (const bool to_none : {true, false}) {
    backward();
    tables_->zero_grad(to_none);
    backward();
    EXPECT_EQ(Gradient().sum().item<float>(), 19);
  }
  anchors_[0].grad().mul_(0.5);
  std::vector<RowSet> terms;
  EXPECT_THAT(GetRowGradients(anchors_[0], terms), testing::IsInvalid("has changed its gradient"));
  anchors_[0].detach().sub_(anchors_[0].grad());
  EXPECT_THAT(Refusal({0, ids_}),
              testing::FailsWith(absl::StatusCode::kFailedPrecondition, "only Gradwire"));
}

TEST_F(LookupTest, RowsThatWerePutAreExportedAndSaved) {
  const at::Tensor ids = at::arange(20000) * 0x123456789ABC - 7;
  const at::Tensor values = Random({20000, 19}, 3);
  ASSERT_OK(tables_->table(0).Put(ids, values));
  EXPECT_THAT(tables_->table(1).Put(ids, values), testing::IsInvalid("a row of 4 for each"));
  const std::string file = ::testing::TempDir() + "/a.safetensors";
  ASSERT_OK(tables_->table(0).Export(file));
  const TensorMap exported = ReadSafetensors(*FileSystem::Posix().Open(file).value()).value();
  const at::Tensor order = exported.at("ids").argsort();
  EXPECT_TRUE(exported.at("ids").index_select(0, order).equal(ids));
  EXPECT_TRUE(Equal(exported.at("weights").index_select(0, order), values));
  std::stringstream stream;
  torch::save(tables_, stream);
  EmbeddingTables loaded(std::vector<TableOptions>{{"a", 19, 0, 1}, {"b", 4}});
  torch::load(loaded, stream);
  EXPECT_TRUE(Equal(loaded->forward({{0, ids}})[0], values));
}

}  // namespace
}  // namespace gradwire
