#include "cc/optim/simd_job.h"

#include <algorithm>
#include <array>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "cc/kernels/array_math.h"
#include "cc/kernels/moments.h"

namespace gradwire {
namespace {

constexpr size_t kTile = 512;

using Addresses = absl::InlinedVector<void*, 8>;

uint16_t* HalvesOf(void* array) { return static_cast<uint16_t*>(array); }

void Skip(size_t elements, Addresses& floats) {
  for (void*& each : floats) each = static_cast<float*>(each) + elements;
}

// The float32 arrays of one tile after another.
class Tiles {
 public:
  Tiles(const Optimizer& optimizer, int64_t count, const SimdJob& job, size_t begin)
      : job_(job), bits_(optimizer.IsAdam() ? optimizer.moment_bits : 32), at_(begin) {
    const UpdateArrays& own = job.arrays;
    if (job.half) {
      gradients_ = cleared_ = {gradient_.data()};
      weights_ = {job.master};
    } else {
      gradients_.assign(own.gradients.begin(), own.gradients.end());
      cleared_.assign(own.cleared.begin(), own.cleared.end());
      weights_.assign(own.weights.begin(), own.weights.end());
    }
    state_.assign(own.state.begin(), own.state.end());
    for (size_t i = 0; i < SmallMoments(); ++i) {
      state_[i] = moments_[i].data();
      dithers_[i] = Format(i).Dither(count, job.first_element);
    }
    Advance(begin);
  }

  UpdateArrays Load(size_t size) {
    if (job_.half) {
      const UpdateArrays& own = job_.arrays;
      SumHalves(*job_.half, {own.gradients.data(), own.gradients.size()}, at_, size,
                gradient_.data());
      for (void* each : own.cleared) std::fill_n(HalvesOf(each) + at_, size, 0);
      FollowHalves(*job_.half, HalvesOf(own.weights[0]) + at_, size, weights());
    }
    for (size_t i = 0; i < SmallMoments(); ++i)
      UnpackMoments(Format(i), Packed(i), size, moments_[i].data());
    return {size, gradients_, weights_, state_, cleared_};
  }

  void Store(size_t size, float ema_rate) {
    for (size_t i = 0; i < SmallMoments(); ++i) {
      PackMoments(Format(i), moments_[i].data(), size, dithers_[i] + at_ * kDitherStride,
                  Packed(i));
    }
    if (job_.half) {
      for (void* each : job_.arrays.weights)
        RoundToHalves(*job_.half, weights(), size, HalvesOf(each) + at_);
    }
    if (job_.ema != nullptr) MoveTowards(weights(), ema_rate, size, job_.ema + at_);
    at_ += size;
    Advance(size);
  }

 private:
  size_t SmallMoments() const { return bits_ == 32 ? 0 : moments_.size(); }
  // The mean comes first.
  MomentFormat Format(size_t moment) const { return {bits_, moment == 0}; }
  void* Packed(size_t moment) const {
    return static_cast<char*>(job_.arrays.state[moment]) + Format(moment).BytesFor(at_);
  }
  float* weights() const { return static_cast<float*>(weights_[0]); }

  void Advance(size_t elements) {
    Skip(elements, weights_);
    if (SmallMoments() == 0) Skip(elements, state_);
    if (job_.half) return;
    Skip(elements, gradients_);
    Skip(elements, cleared_);
  }

  alignas(64) std::array<float, kTile> gradient_;
  std::array<std::array<float, kTile>, 2> moments_;
  const SimdJob& job_;
  const int bits_;
  size_t at_;
  std::array<uint32_t, 2> dithers_{};
  Addresses gradients_;
  Addresses weights_;
  Addresses state_;
  Addresses cleared_;
};

}  // namespace

void UpdateInTiles(const Optimizer& optimizer, int64_t count, const SimdJob& job, size_t begin,
                   size_t end, absl::FunctionRef<void(const UpdateArrays& tile)> formula) {
  const auto ema_rate = static_cast<float>(optimizer.EmaRate(count));
  Tiles tiles(optimizer, count, job, begin);
  for (; begin < end; begin += kTile) {
    const size_t size = std::min(kTile, end - begin);
    formula(tiles.Load(size));
    tiles.Store(size, ema_rate);
  }
}

}  // namespace gradwire
