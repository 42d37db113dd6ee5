// The JNI library's one exported symbol.

#include <ATen/Version.h>
#include <jni.h>

#include <vector>

#include "cc/jni/jni_support.h"
#include "cc/jni/methods.h"

namespace gradwire::jni {
namespace {

jbyteArray DescribeLibTorch(JNIEnv* env, jclass /*type*/) {
  return ValueOrThrow<jbyteArray>(env, [&] { return ToBytes(env, at::show_config()); });
}

std::vector<JNINativeMethod> LoaderMethods() {
  return {Method("describeLibTorch", "()[B", DescribeLibTorch)};
}

}  // namespace
}  // namespace gradwire::jni

extern "C" JNIEXPORT jint JNI_OnLoad(JavaVM* vm, void* /*reserved*/) {
  JNIEnv* env = nullptr;
  if (vm->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_10) != JNI_OK) return JNI_ERR;
  jclass natives = env->FindClass("dev/gradwire/internal/jni/Native");
  if (natives == nullptr) return JNI_ERR;
  try {
    for (const auto& methods : {gradwire::jni::FederatedMethods(), gradwire::jni::LoaderMethods(),
                                gradwire::jni::OperationMethods(), gradwire::jni::RunMethods(),
                                gradwire::jni::WireMethods(), gradwire::jni::WorkerMethods()}) {
      const auto count = static_cast<jint>(methods.size());
      if (env->RegisterNatives(natives, methods.data(), count) != JNI_OK) return JNI_ERR;
    }
  } catch (...) {
    return JNI_ERR;
  }
  gradwire::jni::LogToJava(vm);
  return JNI_VERSION_10;
}
