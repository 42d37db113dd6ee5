// The native methods of Peers. They work in memory that the caller keeps, and so pay for no page
// faults.

#include <ATen/core/Tensor.h>
#include <ATen/ops/abs.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/topk.h>
#include <jni.h>

#include <exception>

#include "cc/base/pages.h"
#include "tools/bench/bare_loops.h"

namespace {

at::Tensor& TensorAt(jlong handle) {
  return *reinterpret_cast<at::Tensor*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

template <class Function>
void RunOrThrow(JNIEnv* env, Function function) {
  try {
    function();
  } catch (const std::exception& error) {
    env->ThrowNew(env->FindClass("java/lang/IllegalStateException"), error.what());
  }
}

}  // namespace

extern "C" JNIEXPORT void Java_dev_gradwire_bench_Peers_topK(JNIEnv* env, jclass /*type*/,
                                                             jlong input, jlong work, jlong values,
                                                             jlong indices) {
  RunOrThrow(env, [=] {
    at::abs_out(TensorAt(work), TensorAt(input));
    at::topk_out(TensorAt(values), TensorAt(indices), TensorAt(work), TensorAt(values).numel(),
                 /*dim=*/0, /*largest=*/true, /*sorted=*/false);
    at::index_select_out(TensorAt(values), TensorAt(input), 0, TensorAt(indices));
  });
}

// `input` has a row for each bucket. The result is a signed byte for each element.
extern "C" JNIEXPORT void Java_dev_gradwire_bench_Peers_qsgd(JNIEnv* env, jclass /*type*/,
                                                             jlong input, jint levels, jlong work,
                                                             jlong noise, jlong norms,
                                                             jlong result) {
  RunOrThrow(env, [=] {
    const at::Tensor& x = TensorAt(input);
    at::linalg_vector_norm_out(TensorAt(norms), x, 2, 1, /*keepdim=*/true);
    const at::Tensor scales = TensorAt(norms).clamp_min(1e-30).reciprocal_().mul_(levels);
    const at::Tensor& exact =
        TensorAt(noise).uniform_().addcmul_(at::abs_out(TensorAt(work), x), scales);
    // The conversion rounds towards zero, which is the floor of the magnitude.
    TensorAt(result).copy_(exact.clamp_max_(levels).copysign_(x));
  });
}

extern "C" JNIEXPORT void Java_dev_gradwire_bench_Peers_preferHugePages(JNIEnv* /*env*/,
                                                                        jclass /*type*/,
                                                                        jlong untouched) {
  gradwire::PreferHugePages(TensorAt(untouched).mutable_data_ptr(), TensorAt(untouched).nbytes());
  TensorAt(untouched).zero_();
}

extern "C" JNIEXPORT void Java_dev_gradwire_bench_Peers_bareStep(JNIEnv* env, jclass /*type*/,
                                                                 jlong weight, jlong mean,
                                                                 jlong variance) {
  RunOrThrow(env, [=] {
    gradwire::bench::BareStep(
        TensorAt(weight).grad().mutable_data_ptr<float>(),
        TensorAt(weight).mutable_data_ptr<float>(), TensorAt(mean).mutable_data_ptr<float>(),
        variance == 0 ? nullptr : TensorAt(variance).mutable_data_ptr<float>(),
        TensorAt(weight).numel());
  });
}
