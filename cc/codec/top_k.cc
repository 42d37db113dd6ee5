// A sample gives a bar a little below the k-th magnitude, one pass collects what
// is above the bar, and an exact selection runs on those candidates alone. A bar
// that was too high is lowered, so the result never depends on the sample.

#include <ATen/ops/cat.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codecs.h"
#include "cc/codec/device_encoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/parallel.h"
#include "cc/codec/positions.h"
#include "cc/codec/share.h"
#include "cc/kernels/array_math.h"

namespace gradwire {
namespace {

struct Candidates : SparseValues {
  // How many of its values that equal the k-th magnitude are kept.
  size_t ties = 0;
};

// Every value is a miss in the cache, so the threads share a large sample.
std::vector<float> Sample(const Encoding& encoding) {
  constexpr size_t kBatch = 1024;
  const size_t size = encoding.size();
  std::vector<float> sample(std::min(size / 32, 512 + size / 1024));
  ForEachInParallel((sample.size() + kBatch - 1) / kBatch, [&](size_t batch) {
    SplitMix random(size + batch);
    for (float& value : absl::MakeSpan(sample).subspan(batch * kBatch, kBatch))
      value = encoding.At(random.Below(size));
  });
  return sample;
}

int32_t KeyAtRank(std::vector<float> values, size_t rank) {
  return SelectKey(values.data(), values.size(), rank);
}

// Finds the candidates, and returns their number.
size_t Collect(Encoding& encoding, int32_t bar, std::vector<Candidates>& all) {
  std::atomic<size_t> total = 0;
  ForEachInParallel(all.size(), [&](size_t segment) {
    const std::vector<float>& values = (all[segment] = {encoding.Above(segment, bar)}).values;
    encoding.Expect(AllFinite(values.data(), values.size()));
    total += values.size();
  });
  return total;
}

// Adds the first `wanted` values that are at the bar, and returns whether there
// were as many.
bool CollectTies(Encoding& encoding, int32_t bar, size_t wanted, std::vector<Candidates>& all) {
  for (size_t segment = 0; segment < all.size() && wanted > 0; ++segment) {
    SparseValues more = encoding.Above(segment, bar - 1);
    const size_t ties = std::min(wanted, more.values.size() - all[segment].values.size());
    wanted -= ties;
    all[segment] = {std::move(more), ties};
  }
  return wanted == 0;
}

// Returns the k-th key among at least k candidates, and shares out its ties.
int32_t Select(size_t k, size_t total, std::vector<Candidates>& all) {
  std::vector<float> values;
  values.reserve(total);
  for (const Candidates& each : all)
    values.insert(values.end(), each.values.begin(), each.values.end());
  const int32_t last = KeyAtRank(std::move(values), k);
  for (Candidates& each : all) {
    const size_t above = CountAbove(each.values.data(), each.values.size(), last);
    each.ties = CountAbove(each.values.data(), each.values.size(), last - 1) - above;
    k -= above;
  }
  for (Candidates& each : all) k -= each.ties = std::min(each.ties, k);
  return last;
}

// Fills `all` with at least the top k that are not zero, and returns the k-th key.
int32_t Find(Encoding& encoding, size_t k, std::vector<Candidates>& all) {
  const std::vector<float> sample = Sample(encoding);
  const double expected = static_cast<double>(sample.size()) * static_cast<double>(k) /
                          static_cast<double>(encoding.size());
  for (auto rank = static_cast<size_t>(expected + 3 * std::sqrt(expected)) + 2;; rank *= 4) {
    const int32_t bar =
        rank <= sample.size() ? std::min(KeyAtRank(sample, rank), kInfiniteKey - 1) : 0;
    const size_t total = Collect(encoding, bar, all);
    if (total >= k) return Select(k, total, all);
    if (bar == 0 || encoding.failed() || CollectTies(encoding, bar, k - total, all)) return bar;
  }
}

// Leaves the candidates that are above the k-th key, and their share of the ties.
void KeepTop(int32_t last, Candidates& candidates) {
  uint16_t* const positions = candidates.positions.data();
  float* const values = candidates.values.data();
  size_t kept = 0;
  for (size_t i = 0, size = candidates.values.size(), ties = candidates.ties; i < size; ++i) {
    const int32_t key = KeyOf(values[i]);
    const bool tie = ABSL_PREDICT_FALSE(key == last) && ties > 0;
    ties -= static_cast<size_t>(tie);
    positions[kept] = positions[i];
    values[kept] = values[i];
    kept += static_cast<size_t>(key > last) + static_cast<size_t>(tie);
  }
  candidates.positions.resize(kept);
  candidates.values.resize(kept);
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
      KeepTop(last, all[segment]);
      encoding.Emit(segment, all[segment].positions, all[segment].values, precision_);
    });
  }

  bool HasDeviceForm() const override { return true; }

  void EncodeOnDevice(DeviceEncoding& encoding) const override {
    const auto k = static_cast<int64_t>(ShareAt(encoding.options().warm_up).Times(encoding.size()));
    const std::vector<Stretch> stretches = StretchesOf(encoding.size());
    at::Tensor top;
    for (const Stretch& stretch : stretches) {
      const at::Tensor more = encoding.Read(stretch).abs();
      top = top.defined() ? at::cat({top, more}) : more;
      if (top.numel() > k) top = std::get<0>(top.topk(k, 0, /*largest=*/true, /*sorted=*/false));
    }
    const at::Tensor last = top.amin();
    const at::Tensor ties_left = top.eq(last).sum().mul_(last.gt(0));
    for (const Stretch& stretch : stretches) {
      const at::Tensor magnitudes = encoding.Read(stretch).abs();
      const at::Tensor ties = magnitudes.eq(last);
      const at::Tensor ranks = ties.cumsum(0);
      encoding.EmitSelected(stretch,
                            ranks.le(ties_left).logical_and_(ties).logical_or_(magnitudes.gt(last)),
                            precision_);
      ties_left.sub_(ranks[-1]);
    }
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
