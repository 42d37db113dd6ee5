// Loading this library turns flush-to-zero on for every LibTorch thread.

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <jni.h>

#include <cstdint>

extern "C" JNIEXPORT jint JNI_OnLoad(JavaVM* /*vm*/, void* /*reserved*/) {
  at::parallel_for(0, at::get_num_threads(), 1,
                   [](int64_t /*begin*/, int64_t /*end*/) { at::Context::setFlushDenormal(true); });
  return JNI_VERSION_10;
}
