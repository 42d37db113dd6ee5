// The JNI library's one exported symbol.

#include <jni.h>

#include "cc/jni/jvm.h"
#include "cc/jni/methods.h"

extern "C" JNIEXPORT jint JNI_OnLoad(JavaVM* vm, void* /*reserved*/) {
  namespace jni = gradwire::jni;
  jni::UseJvm(vm);
  JNIEnv* env = jni::Jni();
  jclass natives = env == nullptr ? nullptr : env->FindClass("dev/gradwire/internal/jni/Native");
  if (natives == nullptr) return JNI_ERR;
  try {
    for (const auto& methods :
         {jni::EngineMethods(), jni::FederatedMethods(), jni::OperationMethods(), jni::RunMethods(),
          jni::ServingMethods(), jni::TableMethods(), jni::WireMethods(), jni::WorkerMethods()}) {
      const auto count = static_cast<jint>(methods.size());
      if (env->RegisterNatives(natives, methods.data(), count) != JNI_OK) return JNI_ERR;
    }
  } catch (...) {
    return JNI_ERR;
  }
  return JNI_VERSION_10;
}
