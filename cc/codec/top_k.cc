// A sample gives a bar a little below the k-th magnitude, one pass collects what
// is above the bar, and an exact selection runs on those candidates alone. A bar
// that was too high is lowered, so the result never depends on the sample.

#include "cc/codec/top_k.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/numeric/bits.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "cc/base/status_macros.h"
#include "cc/codec/encoding.h"
#include "cc/codec/positions.h"
#include "cc/codec/segment.h"
#include "cc/codec/share.h"
#include "cc/kernels/array_math.h"

namespace gradwire {
namespace {

// Some values of one segment, in order.
struct Candidates {
  std::vector<uint16_t> positions;
  std::vector<float> values;
  // How many of its values that equal the k-th magnitude are kept.
  size_t ties = 0;
};

// Returns the key that is `rank`-th from the top, counting from 1. It goes by 11
// bits at a time, so ties cost nothing extra.
int32_t SelectKey(std::vector<int32_t> keys, size_t rank) {
  constexpr int kDigitBits = 11;
  while (keys.size() > 64) {
    const auto [low_at, high_at] = absl::c_minmax_element(keys);
    const int32_t low = *low_at;
    if (low == *high_at) return low;
    const int shift =
        std::max(0, absl::bit_width(static_cast<uint32_t>(*high_at - low)) - kDigitBits);
    std::array<size_t, 1 << kDigitBits> counts{};
    for (const int32_t key : keys) ++counts[(key - low) >> shift];
    int32_t digit = (*high_at - low) >> shift;
    for (; counts[digit] < rank; --digit) rank -= counts[digit];
    keys.erase(std::remove_if(keys.begin(), keys.end(),
                              [=](int32_t key) { return (key - low) >> shift != digit; }),
               keys.end());
  }
  const auto chosen = keys.begin() + static_cast<std::ptrdiff_t>(rank - 1);
  std::nth_element(keys.begin(), chosen, keys.end(), std::greater<>());
  return *chosen;
}

std::vector<int32_t> SampleKeys(const Encoding& encoding) {
  const size_t size = encoding.size();
  std::vector<int32_t> keys(std::min(size / 32, 512 + size / 1024));
  SplitMix random(size);
  for (int32_t& key : keys) key = KeyOf(encoding.At(random.Below(size)));
  return keys;
}

// Finds the candidates, and returns their number.
size_t Collect(Encoding& encoding, int32_t bar, std::vector<Candidates>& all) {
  std::atomic<size_t> total = 0;
  ForEachInParallel(all.size(), [&](size_t segment) {
    const absl::Span<const float> values = encoding.Read(segment);
    const Positions positions = PositionsAbove(values, bar);
    Candidates& each = all[segment];
    each = {{positions.begin(), positions.end()}, std::vector<float>(positions.size())};
    for (size_t i = 0; i < positions.size(); ++i) each.values[i] = values[positions[i]];
    encoding.Expect(AllFinite(each.values.data(), positions.size()));
    total += positions.size();
  });
  return total;
}

// Adds the first `wanted` values that are at the bar, and returns whether there
// were as many.
bool CollectTies(Encoding& encoding, int32_t bar, size_t wanted, std::vector<Candidates>& all) {
  for (size_t segment = 0; segment < all.size() && wanted > 0; ++segment) {
    const absl::Span<const float> values = encoding.Read(segment);
    const Positions positions = PositionsAbove(values, bar - 1);
    Candidates& each = all[segment];
    const size_t ties = std::min(wanted, positions.size() - each.positions.size());
    wanted -= ties;
    each = {{positions.begin(), positions.end()}, std::vector<float>(positions.size()), ties};
    for (size_t i = 0; i < positions.size(); ++i) each.values[i] = values[positions[i]];
  }
  return wanted == 0;
}

// Returns the k-th key among at least k candidates, and shares out its ties.
int32_t Select(size_t k, size_t total, std::vector<Candidates>& all) {
  std::vector<int32_t> keys(total);
  auto next = keys.begin();
  for (const Candidates& each : all)
    next = absl::c_transform(each.values, next, [](float value) { return KeyOf(value); });
  const int32_t last = SelectKey(std::move(keys), k);
  for (Candidates& each : all) {
    size_t ties = 0;
    for (const float value : each.values) {
      k -= static_cast<size_t>(KeyOf(value) > last);
      ties += static_cast<size_t>(KeyOf(value) == last);
    }
    each.ties = ties;
  }
  for (Candidates& each : all) k -= each.ties = std::min(each.ties, k);
  return last;
}

// Fills `all` with at least the top k that are not zero, and returns the k-th key.
int32_t Find(Encoding& encoding, size_t k, std::vector<Candidates>& all) {
  const std::vector<int32_t> sample = SampleKeys(encoding);
  const double expected = static_cast<double>(sample.size()) * static_cast<double>(k) /
                          static_cast<double>(encoding.size());
  for (auto rank = static_cast<size_t>(expected + 3 * std::sqrt(expected)) + 2;; rank *= 4) {
    const int32_t bar =
        rank <= sample.size() ? std::min(SelectKey(sample, rank), kInfiniteKey - 1) : 0;
    const size_t total = Collect(encoding, bar, all);
    if (total >= k) return Select(k, total, all);
    if (bar == 0 || encoding.failed() || CollectTies(encoding, bar, k - total, all)) return bar;
  }
}

class TopKCodec : public Codec {
 public:
  TopKCodec(Share share, Precision precision) : share_(share), precision_(precision) {}

  std::string Spec() const override {
    return absl::StrCat("topk:", share_.value(), ValuesOption(precision_));
  }

  Loss loss() const override { return Loss::kBiased; }

  void Encode(Encoding& encoding) const override {
    std::vector<Candidates> all(encoding.segments());
    const int32_t last =
        Find(encoding, ShareAt(encoding.options().warm_up).Times(encoding.size()), all);
    if (encoding.failed()) return;
    ForEachInParallel(all.size(), [&](size_t segment) {
      auto& [positions, values, ties] = all[segment];
      size_t kept = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        const int32_t key = KeyOf(values[i]);
        const bool tie = key == last && ties > 0;
        ties -= static_cast<size_t>(tie);
        positions[kept] = positions[i];
        values[kept] = values[i];
        kept += static_cast<size_t>(key > last) + static_cast<size_t>(tie);
      }
      encoding.Emit(segment, {positions.data(), kept}, {values.data(), kept}, precision_);
    });
  }

 private:
  Share ShareAt(double warm_up) const {
    constexpr double kFirst = 0.25;
    if (warm_up >= 1 || share_.value() >= kFirst) return share_;
    return Share::Of(kFirst * std::pow(share_.value() / kFirst, warm_up)).value();
  }

  const Share share_;
  const Precision precision_;
};

}  // namespace

absl::StatusOr<CodecPtr> TopK(double share, Precision values) {
  GRADWIRE_ASSIGN_OR_RETURN(const Share checked, Share::Of(share));
  return std::make_shared<TopKCodec>(checked, values);
}

}  // namespace gradwire
