#include "cc/optim/rules.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::IsInvalid;
using Kind = ParameterKind;
using Model = std::vector<ParameterFacts>;

Model Bert() {
  return {{"bert.embeddings.word_embeddings.weight", {90, 8}},
          {"bert.embeddings.LayerNorm.weight", {8}},
          {"bert.embeddings.LayerNorm.bias", {8}},
          {"bert.encoder.layer.0.output.dense.weight", {8, 8}},
          {"bert.encoder.layer.0.output.dense.bias", {8}},
          {"bert.encoder.layer.1.output.dense.weight", {8, 8}},
          {"classifier.weight", {2, 8}}};
}

Model DjlNet() {
  return {{"01SequentialBlock_01Conv2d_weight", {4, 3, 3, 3}},
          {"01SequentialBlock_02BatchNorm_gamma", {4}},
          {"02IdEmbedding_embedding", {9, 4}},
          {"03LSTM_l0_i2h_bias", {16}},
          {"03LSTM_l0_i2h_weight", {16, 4}},
          {"04Prelu_alpha", {}},
          {"05Linear_weight", {10, 4}}};
}

// Its head is its first table.
Model Gpt() {
  return {{"wte.weight", {90, 8}},
          {"h.0.mlp.c_proj.weight", {32, 8}},
          {"h.1.mlp.c_proj.weight", {32, 8}},
          {"ln_f.weight", {8}}};
}

template <class Field>
auto Each(const Recipe& recipe, const Model& model, Field field) {
  const std::vector<ParameterRule> rules = FindRules({recipe}, model).value();
  std::vector<decltype(field(rules[0]))> values;
  values.reserve(rules.size());
  for (const ParameterRule& rule : rules) values.push_back(field(rule));
  return values;
}

constexpr auto kKind = [](const ParameterRule& rule) { return rule.kind; };
constexpr auto kRate = [](const ParameterRule& rule) { return rule.rate_scale; };
constexpr auto kDecay = [](const ParameterRule& rule) { return rule.optimizer.weight_decay; };
constexpr auto kName = [](const ParameterRule& rule) { return rule.optimizer.Name(); };

TEST(RulesTest, TellsKindsFromNamesAndShapes) {
  const Recipe plain({Sgd{}});
  EXPECT_THAT(Each(plain, Bert(), kKind),
              ElementsAre(Kind::kEmbedding, Kind::kNorm, Kind::kNorm, Kind::kMatrix, Kind::kBias,
                          Kind::kMatrix, Kind::kMatrix));
  EXPECT_THAT(Each(plain, DjlNet(), kKind),
              ElementsAre(Kind::kMatrix, Kind::kNorm, Kind::kEmbedding, Kind::kBias, Kind::kMatrix,
                          Kind::kOther, Kind::kMatrix));
  const Model vit = {{"embeddings.cls_token", {1, 1, 8}},
                     {"patch_embed.proj.weight", {8, 3, 4, 4}}};
  EXPECT_THAT(Each(plain, vit, kKind), ElementsAre(Kind::kEmbedding, Kind::kMatrix));
}

TEST(RulesTest, TakesEachSettingFromTheFirstGroupThatHasIt) {
  Recipe recipe({AdamW{}, /*weight_decay=*/0.5});
  recipe.AddKinds({Kind::kBias, Kind::kNorm}).weight_decay = 0;
  recipe.AddNames("*.Layer.1.*").rate_scale = 0.5;
  recipe.AddNames("bert.*").rate_scale = 0.25;
  recipe.AddNames("*.layer.0.*").optimizer = {Lion{}, /*weight_decay=*/2};
  EXPECT_THAT(Each(recipe, Bert(), kRate), ElementsAre(0.25, 0.25, 0.25, 0.25, 0.25, 0.5, 1));
  EXPECT_THAT(Each(recipe, Bert(), kDecay), ElementsAre(0.5, 0, 0, 2, 0, 0.5, 0.5));
  EXPECT_THAT(Each(recipe, Bert(), kName),
              ElementsAre("AdamW", "AdamW", "AdamW", "Lion", "Lion", "AdamW", "AdamW"));
  EXPECT_THAT(DescribeRules(Bert(), FindRules({recipe}, Bert()).value()),
              ::testing::ContainsRegex(
                  "\nbias +Lion +x0.25 +0 +- +bert.encoder.layer.0.output.dense.bias\n"));
}

TEST(RulesTest, DecaysTheRateByLayer) {
  Recipe recipe({Sgd{}});
  recipe.layer_decay = 0.5;
  EXPECT_THAT(Each(recipe, Bert(), kRate), ElementsAre(0.125, 0.125, 0.125, 0.25, 0.25, 0.5, 1));
  EXPECT_THAT(Each(recipe, Gpt(), kRate), ElementsAre(0.125, 0.25, 0.5, 1));
  EXPECT_THAT(Each(recipe, DjlNet(), kRate),
              ElementsAre(0.03125, 0.0625, 0.125, 0.25, 0.25, 0.5, 1));
  const Model plain = {{"fc1.weight", {4, 4}}, {"fc1.bias", {4}}, {"fc2.weight", {2, 4}}};
  EXPECT_THAT(Each(recipe, plain, kRate), ElementsAre(0.5, 0.5, 1));
}

TEST(RulesTest, MuonTakesTheHiddenMatricesAndConvolutions) {
  constexpr const char* kRest = "TorchAdamW";
  const Recipe recipe({Muon{0.95, true, false, /*adam_rate_scale=*/0.25}});
  EXPECT_THAT(Each(recipe, Bert(), kName),
              ElementsAre(kRest, kRest, kRest, "Muon", kRest, "Muon", kRest));
  EXPECT_THAT(Each(recipe, DjlNet(), kName),
              ElementsAre("Muon", kRest, kRest, kRest, "Muon", kRest, kRest));
  EXPECT_THAT(Each(recipe, Gpt(), kName), ElementsAre(kRest, "Muon", "Muon", kRest));
  EXPECT_THAT(Each(recipe, Gpt(), kRate), ElementsAre(0.25, 1, 1, 0.25));
}

TEST(RulesTest, RefusesWhatMatchesNothing) {
  Recipe recipe({Sgd{}});
  recipe.AddNames("classifier.*").names.emplace_back("encoder");
  const absl::Status status = FindRules({recipe}, Bert()).status();
  EXPECT_THAT(status, IsInvalid("group 1: its pattern \"encoder\" matches no parameter"));
  EXPECT_THAT(status.message(), HasSubstr("bert.encoder.layer.0.output.dense.weight"));
  recipe.groups[0] = {{"classifier.*"}, {Kind::kNorm}};
  EXPECT_THAT(FindRules({recipe}, Bert()).status(), IsInvalid("group 1: it matches no parameter"));
  recipe.groups[0] = {};
  EXPECT_THAT(recipe.Validate(), IsInvalid("group 1: it has no names"));
}

TEST(RulesTest, RefusesSettingsOutOfRange) {
  const auto with = [](const auto& change) {
    Recipe recipe({Lion{}});
    change(recipe);
    return recipe.Validate();
  };
  EXPECT_THAT(with([](Recipe& r) { r.layer_decay = 0; }), IsInvalid("decay by layer"));
  EXPECT_THAT(with([](Recipe& r) { r.optimizer.ema_decay = 1; }), IsInvalid("average's decay"));
  EXPECT_THAT(with([](Recipe& r) { r.optimizer.moment_bits = 4; }), IsInvalid("32, 16 or 8"));
  EXPECT_THAT(with([](Recipe& r) { r.optimizer.moment_bits = 8; }), IsInvalid("and not Lion"));
  EXPECT_THAT(with([](Recipe& r) { r.AddNames("*").rate_scale = -1; }),
              IsInvalid("scale of the rate"));
  EXPECT_THAT(with([](Recipe& r) { r.AddNames("*").codec = "zip"; }), IsInvalid("zip"));
  EXPECT_THAT(with([](Recipe& r) { r.AddNames("*").optimizer = {Sgd{}, 0, 2}; }),
              IsInvalid("rescaling"));
}

TEST(RulesTest, GivesEachOfSeveralRecipesItsOwnModel) {
  Recipe critic({Sgd{}}, "critic");
  critic.AddNames("fc.*").rate_scale = 2;
  const std::vector<Recipe> both = {critic, Recipe({Lion{}}, "artist")};
  const auto rules = FindRules(both, {{"artist.fc.bias", {1}}, {"critic.fc.bias", {1}}}).value();
  EXPECT_EQ(rules[0].optimizer.Name(), "Lion");
  EXPECT_EQ(rules[0].rate_scale, 1);
  EXPECT_EQ(rules[1].rate_scale, 2);
  EXPECT_THAT(FindRules(both, {{"fc.bias", {1}}}).status(),
              IsInvalid("\"fc.bias\": its name must"));
  EXPECT_THAT(FindRules(both, {{"critic.fc.bias", {1}}}).status(),
              IsInvalid("optimizer \"artist\""));
  EXPECT_THAT(CheckRecipes({critic, critic}), IsInvalid("a name of its own"));
}

}  // namespace
}  // namespace gradwire
