#include "cc/privacy/masked_sum.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/cord.h"
#include "cc/privacy/masker.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using Step = proto::MaskingStep;
using testing::FailsWith;
using Words = std::vector<uint32_t>;

constexpr size_t kWords = 9;

auto Refuses(const std::string& words) {
  return FailsWith(absl::StatusCode::kPermissionDenied, words);
}

Words InputOf(int64_t id) {
  Words words(kWords);
  for (size_t i = 0; i < kWords; ++i) words[i] = 0x9E3779B9U * (id + 1) * (i + 1);
  return words;
}

struct Party {
  Party(int64_t members, size_t neighbours, size_t fewest)
      : sum(Join(members, fewest), neighbours, fewest, kWords) {}

  MaskedSum::Ring Join(int64_t members, size_t fewest) {
    MaskedSum::Ring ring;
    for (int64_t id = 0; id < members; ++id)
      ring.emplace_back(
          id,
          keys[id] = KeysIn(maskers.emplace_back(id, fewest).Answer({}).value()).value().second);
    return ring;
  }

  void Stage(absl::FunctionRef<bool(int64_t)> is_there = [](int64_t /*id*/) { return true; }) {
    for (const int64_t id : sum.Awaited()) {
      if (!is_there(id)) continue;
      Step answer = maskers[id].Answer(sum.PromptFor(id)).value();
      Words words;
      if (sum.stage() == Step::INPUT) {
        answer = maskers[id].Hide(absl::MakeSpan(words = InputOf(id)), premises[id]).value();
        for (size_t i = 0; i < kWords; ++i) expected[i] += InputOf(id)[i];
        EXPECT_NE(words, InputOf(id));
      }
      ASSERT_OK(sum.Take(
          id, answer, absl::Cord({reinterpret_cast<const char*>(words.data()), 4 * words.size()})));
    }
    if (sum.stage() != Step::UNMASK) sum.Advance();
  }

  void RunTo(Step::Stage stage) {
    while (sum.stage() != stage) Stage();
  }

  std::vector<Masker> maskers;
  std::map<int64_t, proto::MaskingKeys> keys;
  std::map<int64_t, std::string> premises;
  MaskedSum sum;
  Words expected = Words(kWords);
};

TEST(MaskedSumTest, IsExactWithAMemberLostAtEachStage) {
  for (const size_t neighbours : {8, 100}) {
    Party party(14, neighbours, 3);
    for (int stage = Step::SHARES; stage <= Step::UNMASK; ++stage)
      party.Stage([&](int64_t id) { return id != int64_t{3} * stage; });
    EXPECT_EQ(party.sum.inputs(), 12);
    EXPECT_EQ(party.sum.Unmask().value(), party.expected);
  }
}

TEST(MaskedSumTest, IsExactOrFailsWhoeverDropsOut) {
  std::map<bool, int> outcomes;
  for (int seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    const size_t fewest = 2 + random() % 3;
    Party party(static_cast<int64_t>(fewest + random() % 9), 4 + random() % 3 * 2, fewest);
    for (int stage = Step::SHARES; stage <= Step::UNMASK; ++stage)
      party.Stage([&](int64_t /*id*/) { return random() % 14 != 0; });
    const absl::StatusOr<Words> sum = party.sum.Unmask();
    ++outcomes[sum.ok()];
    EXPECT_TRUE(sum.ok() ? *sum == party.expected && party.sum.inputs() >= fewest
                         : absl::IsUnavailable(sum.status()))
        << seed;
  }
  EXPECT_GT(outcomes[true], 30);
  EXPECT_GT(outcomes[false], 10);
}

TEST(MaskedSumTest, AWrongShareGivesAnErrorAndNotAWrongSum) {
  Party party(3, 2, 3);
  party.RunTo(Step::UNMASK);
  Step answer = party.maskers[0].Answer(party.sum.PromptFor(0)).value();
  (*answer.mutable_letters())[1][20] ^= 1;
  ASSERT_OK(party.sum.Take(0, answer));
  party.Stage();
  EXPECT_THAT(party.sum.Unmask(), FailsWith(absl::StatusCode::kDataLoss, "secret is wrong"));
}

TEST(MaskedSumTest, RefusesBadKeysAndAnswersThatLackALetter) {
  Step keys = Masker(1, 2).Answer({}).value();
  EXPECT_THAT(KeysIn({}), testing::IsInvalid("keys"));
  (*keys.mutable_keys())[1].set_mask(std::string(kSecretBytes, '\0'));
  EXPECT_THAT(KeysIn(keys), testing::IsInvalid("keys"));
  Party party(4, 4, 2);
  Step answer = party.maskers[0].Answer(party.sum.PromptFor(0)).value();
  answer.mutable_letters()->erase(2);
  EXPECT_THAT(party.sum.Take(0, answer), testing::IsInvalid("one letter for each"));
}

TEST(MaskerTest, RefusesAThresholdThatIsLowOrNoMajority) {
  for (const auto& [threshold, words] :
       std::map<int, std::string>{{2, "wants at least 3"}, {4, "majority"}, {9, "majority"}}) {
    Party party(8, 8, 3);
    Step prompt = party.sum.PromptFor(0);
    prompt.set_threshold(threshold);
    EXPECT_THAT(party.maskers[0].Answer(prompt), Refuses(words));
    EXPECT_THAT(party.maskers[0].Answer(party.sum.PromptFor(0)), Refuses("twice, or out of order"));
  }
}

TEST(MaskerTest, RefusesAtEachStageIfTooFewAreLeftOrALetterIsNotItsWriters) {
  for (const Step::Stage stage : {Step::INPUT, Step::PROMISES, Step::UNMASK}) {
    Party party(5, 4, 4);
    party.RunTo(stage);
    Step few = party.sum.PromptFor(0);
    few.mutable_letters()->erase(1);
    few.mutable_letters()->erase(2);
    EXPECT_THAT(party.maskers[0].Answer(few), Refuses("only 3"));
    Step passed_on = party.sum.PromptFor(1);
    (*passed_on.mutable_letters())[4] = party.sum.PromptFor(2).letters().at(4);
    EXPECT_THAT(party.maskers[1].Answer(passed_on), Refuses("not from neighbour 4"));
    EXPECT_OK(party.maskers[2].Answer(party.sum.PromptFor(2)));
    EXPECT_THAT(party.maskers[2].Answer(party.sum.PromptFor(2)), Refuses("twice"));
  }
}

TEST(MaskerTest, MasksOnlyOneInputAndOnlyBesideThoseGivenTheSameTask) {
  Party party(4, 4, 3);
  party.premises[0] = "another model";
  party.RunTo(Step::PROMISES);
  Words second = InputOf(1);
  EXPECT_THAT(party.maskers[1].Hide(absl::MakeSpan(second), ""), Refuses("not the time"));
  EXPECT_THAT(party.maskers[0].Answer(party.sum.PromptFor(0)), Refuses("another model"));
  EXPECT_THAT(party.maskers[1].Answer(party.sum.PromptFor(1)),
              Refuses("neighbour 0 was given another"));
}

// The server keeps back letters at random, so that members disagree on who is left. Returns, by
// owner, the shares that they give up.
std::map<int64_t, Shares> SharesForALiar(Party& party, std::mt19937& random) {
  party.RunTo(Step::PROMISES);
  std::map<int64_t, Step> prompts;
  for (const int64_t id : party.sum.Awaited()) prompts[id] = party.sum.PromptFor(id);
  const auto keep_back = [&](Step& prompt) {
    while (prompt.letters().size() >= party.sum.PromptFor(0).threshold() && random() % 4 != 0)
      prompt.mutable_letters()->erase(
          static_cast<int64_t>(random() % 3 == 0 ? random() % prompts.size() : random() % 3));
  };
  std::map<int64_t, Step> last;
  for (auto& [id, prompt] : prompts) {
    keep_back(prompt);
    const Step promises = party.maskers[id].Answer(prompt).value();
    for (const auto& [to, letter] : promises.letters()) {
      last[to].set_stage(Step::UNMASK);
      (*last[to].mutable_letters())[id] = letter;
    }
  }
  std::map<int64_t, Shares> shares;
  for (auto& [id, prompt] : last) {
    for (const auto& [other, unused] : prompts) {
      if (!prompts[id].letters().contains(other)) prompt.mutable_letters()->erase(other);
    }
    const Step answer = party.maskers[id].Answer(prompt).value_or(Step());
    for (const auto& [owner, share] : answer.letters()) shares[owner][id] = share;
  }
  return shares;
}

// Whether any `threshold` of the shares give a secret that passes the test.
bool AnyGive(const Shares& shares, size_t threshold,
             absl::FunctionRef<bool(const std::string&)> test) {
  for (unsigned chosen = 0; chosen < 1U << shares.size(); ++chosen) {
    Shares some;
    unsigned bit = 1;
    for (const auto& each : shares) {
      if ((chosen & std::exchange(bit, 2 * bit)) != 0) some.insert(each);
    }
    if (some.size() == threshold && test(JoinShares(some).value_or(std::string(kSecretBytes, 'x'))))
      return true;
  }
  return false;
}

TEST(MaskerTest, WhateverAServerSaysOfWhoIsLeftAnInputStaysMaskedWithEnoughOthers) {
  constexpr size_t kThreshold = 4;
  size_t all_keys = 0;
  size_t all_seeds = 0;
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    Party party(7, 6, kThreshold);
    std::set<int64_t> seeds;
    std::set<int64_t> keys;
    for (const auto& [owner, shares] : SharesForALiar(party, random)) {
      const proto::MaskingKeys& own = party.keys[owner];
      if (AnyGive(shares, kThreshold, [&](const std::string& secret) {
            return SeedDigest(secret) == own.seed_digest();
          }))
        seeds.insert(owner);
      if (AnyGive(shares, kThreshold,
                  [&](const std::string& secret) { return PublicKeyOf(secret) == own.mask(); }))
        keys.insert(owner);
    }
    for (const int64_t owner : seeds) EXPECT_EQ(keys.count(owner), 0) << seed;
    EXPECT_TRUE(seeds.empty() || 7 - keys.size() >= kThreshold) << seed;
    all_keys += keys.size();
    all_seeds += seeds.size();
  }
  EXPECT_GT(all_keys, 0);
  EXPECT_GT(all_seeds, 0);
}

}  // namespace
}  // namespace gradwire
