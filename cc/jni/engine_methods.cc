#include <ATen/ops/scaled_dot_product_attention.h>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "cc/engine/fast_operators.h"
#include "cc/engine/pass_clock.h"
#include "cc/engine/tensor_cache.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"
#include "cc/kernels/multiply.h"

namespace gradwire::jni {
namespace {

// What one run changes in LibTorch.
struct Tuning {
  explicit Tuning(jlong cache_limit) : cache(cache_limit) {}

  TensorCache cache;
  std::optional<FastOperators> operators;
  std::unique_ptr<PassClock> clock;
};

std::unique_ptr<Tuning> CreateTuning(jlong cache_limit, jint operators, bool has_clock) {
  auto tuning = std::make_unique<Tuning>(cache_limit);
  // DJL never calls `view`.
  if (operators > 0) {
    tuning->operators.emplace(FastOperators::Options{
        /*may_change_layouts=*/true, static_cast<FastOperators::Precision>(operators - 1)});
  }
  if (has_clock) tuning->clock = std::make_unique<PassClock>();
  return tuning;
}

void ReadClock(Tuning& tuning, jdoubleArray lap) {
  const auto [data, forward, backward, rest, waiting] = tuning.clock->Read();
  std::vector<double> values;
  for (const absl::Duration each : {data, forward, backward, rest, waiting})
    values.push_back(absl::ToDoubleMilliseconds(each));
  Jni()->SetDoubleArrayRegion(lap, 0, static_cast<jsize>(values.size()), values.data());
}

at::Tensor Attend(const std::vector<at::Tensor>& tensors, jint heads, double dropout) {
  const auto split = [&](const at::Tensor& each) {
    return each.unflatten(2, {heads, -1}).transpose(1, 2);
  };
  const std::optional<at::Tensor> mask =
      tensors.size() > 3 ? std::optional(tensors[3].to(tensors[0].scalar_type())) : std::nullopt;
  return at::scaled_dot_product_attention(split(tensors[0]), split(tensors[1]), split(tensors[2]),
                                          mask, dropout)
      .transpose(1, 2)
      .flatten(2);
}

void ReadTensorCache(jlongArray bytes) {
  const auto [used, idle, fresh] = TensorCache::GetStatistics();
  const std::array<jlong, 3> values = {static_cast<jlong>(used), static_cast<jlong>(idle),
                                       static_cast<jlong>(fresh)};
  Jni()->SetLongArrayRegion(bytes, 0, values.size(), values.data());
}

}  // namespace

std::vector<JNINativeMethod> EngineMethods() {
  return {
      Method<CreateTuning>("createTuning"),
      Method<Destroy<Tuning>>("destroyTuning"),
      Method<ReadClock>("readClock"),
      Method<HasBfloat16Products>("hasBfloat16"),
      Method<Attend>("attend"),
      Method<ReadTensorCache>("readTensorCache"),
      Method<TensorCache::Release>("releaseTensorCache"),
  };
}

}  // namespace gradwire::jni
