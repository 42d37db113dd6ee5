// Runs a fuzzer as a quick test, on its seeds and on fixed mutations of them.

#include <gtest/gtest.h>

#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "cc/testing/fuzzer.h"
#include "cc/testing/wire.h"

namespace gradwire::testing {

void Require(bool holds, absl::string_view property) { EXPECT_TRUE(holds) << property; }

namespace {

constexpr int kMutants = 5000;

// The test's arguments name them.
std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = ::testing::internal::GetArgvs();
  seeds.erase(seeds.begin());
  for (std::string& seed : seeds) seed = FileContents(seed);
  return seeds;
}

void Mutate(std::string& bytes, std::mt19937& random) {
  if (bytes.empty()) bytes.push_back('\0');
  const size_t at = random() % bytes.size();
  const size_t length = 1 + random() % 9;
  switch (random() % 6) {
    case 0:
      bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
      break;
    case 1:
      bytes[at] = static_cast<char>(random());
      break;
    case 2:
      bytes.replace(at, length, length, '\xFF');
      break;
    case 3:
      bytes.erase(at, length);
      break;
    case 4:
      bytes.insert(at, bytes.substr(random() % bytes.size(), length));
      break;
    default:
      bytes.resize(at);
  }
}

TEST(Fuzzer, HoldsOnItsSeedsAndTheirMutants) {
  const std::vector<std::string> seeds = Seeds();
  ASSERT_FALSE(seeds.empty());
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (size_t i = 0; i < seeds.size() + kMutants; ++i) {
    std::string input = seeds[i % seeds.size()];
    for (size_t n = i < seeds.size() ? 0 : 1 + random() % 3; n > 0; --n) Mutate(input, random);
    FuzzOneInput(input);
    ASSERT_FALSE(HasFailure()) << "on the input " << absl::BytesToHexString(input);
  }
}

}  // namespace
}  // namespace gradwire::testing
