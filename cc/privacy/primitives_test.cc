#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/privacy/ciphers.h"
#include "cc/privacy/secure_random.h"
#include "cc/privacy/shamir.h"

namespace gradwire {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

std::string Hex(absl::string_view digits) {
  std::string bytes;
  EXPECT_TRUE(absl::HexStringToBytes(digits, &bytes));
  return bytes;
}

TEST(CiphersTest, KeysAgreeAsInRfc7748AndABadOneGivesNothing) {
  const std::string secret =
      Hex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a");
  const std::string own = PublicKeyOf(secret);
  EXPECT_EQ(own, Hex("8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"));
  EXPECT_EQ(
      Agree(secret, own, Hex("de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f")),
      Hex("4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742"));
  EXPECT_EQ(Agree(secret, own, std::string(kSecretBytes, '\0')), std::nullopt);
  EXPECT_EQ(Agree(secret, own, "short"), std::nullopt);
}

TEST(CiphersTest, ALetterOpensOnlyAsItWasSealed) {
  const std::string key = SecureBytes(kSecretBytes);
  for (const std::string text : {"", "some words"}) {
    std::string letter = Seal(key, 1, text);
    EXPECT_EQ(Unseal(key, 1, letter), text);
    EXPECT_EQ(Unseal(key, 2, letter), std::nullopt);
    EXPECT_EQ(Unseal(KeyFor(key, ""), 1, letter), std::nullopt);
    letter[0] ^= 1;
    EXPECT_EQ(Unseal(key, 1, letter), std::nullopt);
  }
  EXPECT_EQ(Unseal(key, 1, "short"), std::nullopt);
}

TEST(CiphersTest, AMaskIsTheStreamOfAesAndNeverRepeats) {
  const std::string key(kSecretBytes, '\0');
  std::vector<uint32_t> words(300'001);
  AddMasks({{key}}, absl::MakeSpan(words));
  // AES-128 of a block of zeros, under a key of zeros, begins 66 e9 4b d4.
  EXPECT_EQ(words[0], 0xd44be966);
  // By chance about ten are the same as another.
  EXPECT_GT(std::set(words.begin(), words.end()).size(), words.size() - 40);
  AddMasks({{key, /*is_subtracted=*/true}}, absl::MakeSpan(words));
  EXPECT_THAT(words, Each(0));
}

TEST(CiphersTest, ADigestDependsOnEveryPiece) {
  std::string bytes(1'200'000, 'a');
  std::set<std::string> digests = {Digest(""), Digest(bytes), Digest(bytes)};
  for (const size_t place : {0, 600'000, 1'199'999}) {
    ++bytes[place];
    digests.insert(Digest(bytes));
  }
  EXPECT_EQ(digests.size(), 5);
}

TEST(ShamirTest, EverySetOfEnoughSharesGivesTheSecretAndNoSmallerOneDoes) {
  const std::vector<int64_t> holders = {0, 1, 7, 1000, (int64_t{1} << 40) - 1};
  for (const std::string& secret :
       {SecureBytes(32), std::string(32, '\0'), std::string(32, '\xFF')}) {
    const Shares all = SplitSecret(secret, 3, holders);
    for (int chosen = 1; chosen < 32; ++chosen) {
      Shares some;
      for (int i = 0; i < 5; ++i) {
        if ((chosen >> i & 1) != 0) some[holders[i]] = all.at(holders[i]);
      }
      EXPECT_EQ(JoinShares(some) == secret, some.size() >= 3) << chosen;
    }
  }
}

// No seed reaches these, so each bound is of at least six deviations.
TEST(SecureRandomTest, NormalsHaveTheRightMomentsAndTails) {
  std::vector<double> values(1'000'001);
  FillWithNormals(absl::MakeSpan(values));
  double sum = 0;
  double squares = 0;
  double products = 0;
  for (size_t i = 1; i < values.size(); ++i) {
    sum += values[i];
    squares += values[i] * values[i];
    products += values[i] * values[i - 1];
  }
  EXPECT_NEAR(sum / 1e6, 0, 0.007);
  EXPECT_NEAR(squares / 1e6, 1, 0.01);
  EXPECT_NEAR(products / 1e6, 0, 0.007);
  EXPECT_NEAR(absl::c_count_if(values, [](double each) { return std::abs(each) > 3; }), 2700, 350);
  EXPECT_NE(values.back(), 0);
}

TEST(SecureRandomTest, APoissonSampleTakesEachOneIndependently) {
  std::vector<int> by_set(8);
  for (int i = 0; i < 64'000; ++i) {
    int set = 0;
    for (const int64_t each : PoissonSample(3, 0.25)) set |= 1 << each;
    ++by_set[set];
  }
  const std::vector<int> expected = {27000, 9000, 9000, 3000, 9000, 3000, 3000, 1000};
  for (int set = 0; set < 8; ++set)
    EXPECT_NEAR(by_set[set], expected[set], 7 * std::sqrt(expected[set]));
  EXPECT_THAT(PoissonSample(3, 1), ElementsAre(0, 1, 2));
  EXPECT_NEAR(PoissonSample(int64_t{1} << 40, 0x1p-30).size(), 1024, 220);
}

}  // namespace
}  // namespace gradwire
