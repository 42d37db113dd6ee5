
#include <functional>

#include "absl/cleanup/cleanup.h"

namespace gradwire::jni {
namespace {

// False on a thread that is not Java's.
bool IsInterrupted(JavaVM* vm) {
  JNIEnv* env = nullptr;
  if (vm->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_10) != JNI_OK ||
      env->ExceptionCheck() == JNI_TRUE || env->PushLocalFrame(2) != JNI_OK)
    return false;
  const absl::Cleanup pop = [env] {
    env->ExceptionClear();
    env->PopLocalFrame(nullptr);
  };
  jclass type = env->FindClass("java/lang/Thread");
  if (type == nullptr) return false;
  jobject thread = env->CallStaticObjectMethod(
      type, env->GetStaticMethodID(type, "currentThread", "()Ljava/lang/Thread;"));
  return env->ExceptionCheck() == JNI_FALSE &&
         env->CallBooleanMethod(thread, env->GetMethodID(type, "isInterrupted", "()Z")) == JNI_TRUE;
}

}  // namespace

std::function<bool()> InterruptCheck(JNIEnv* env) {
  JavaVM* vm = nullptr;
  env->GetJavaVM(&vm);
  return [vm] { return vm != nullptr && IsInterrupted(vm); };
}

}  // namespace gradwire::jni
