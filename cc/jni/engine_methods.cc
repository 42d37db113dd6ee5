#include <array>
#include <memory>
#include <optional>

#include "cc/engine/fast_operators.h"
#include "cc/engine/tensor_cache.h"
#include "cc/jni/binding.h"
#include "cc/jni/methods.h"

namespace gradwire::jni {
namespace {

// What one run changes in LibTorch.
struct Tuning {
  explicit Tuning(jlong cache_limit) : cache(cache_limit) {}

  TensorCache cache;
  std::optional<FastOperators> operators;
};

std::unique_ptr<Tuning> CreateTuning(jlong cache_limit, bool fast_operators) {
  auto tuning = std::make_unique<Tuning>(cache_limit);
  // DJL never calls `view`.
  if (fast_operators)
    tuning->operators.emplace(FastOperators::Options{/*may_change_layouts=*/true});
  return tuning;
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
      Method<ReadTensorCache>("readTensorCache"),
      Method<TensorCache::Release>("releaseTensorCache"),
  };
}

}  // namespace gradwire::jni
