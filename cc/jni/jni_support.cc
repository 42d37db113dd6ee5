#include "cc/jni/jni_support.h"

namespace gradwire::jni {

void Throw(JNIEnv* env, const absl::Status& status) noexcept {
  // A JNI call that fails leaves an exception of its own.
  if (env->ExceptionCheck() != JNI_FALSE) return;
  jclass type = env->FindClass("dev/gradwire/GradwireException");
  if (type == nullptr) return;
  jmethodID constructor = env->GetMethodID(type, "<init>", "([B)V");
  if (constructor == nullptr) return;
  jbyteArray message = ToBytes(env, status.message());
  if (message == nullptr) return;
  jobject exception = env->NewObject(type, constructor, message);
  if (exception != nullptr) env->Throw(static_cast<jthrowable>(exception));
}

std::string ToString(JNIEnv* env, jbyteArray bytes) {
  const jsize size = env->GetArrayLength(bytes);
  std::string result(size, '\0');
  env->GetByteArrayRegion(bytes, 0, size, reinterpret_cast<jbyte*>(result.data()));
  return result;
}

std::vector<std::string> ToStrings(JNIEnv* env, jobjectArray byte_arrays) {
  std::vector<std::string> strings(env->GetArrayLength(byte_arrays));
  jsize next = 0;
  for (std::string& each : strings) {
    auto* bytes = static_cast<jbyteArray>(env->GetObjectArrayElement(byte_arrays, next++));
    each = ToString(env, bytes);
    env->DeleteLocalRef(bytes);
  }
  return strings;
}

jbyteArray ToBytes(JNIEnv* env, absl::string_view bytes) noexcept {
  const auto size = static_cast<jsize>(bytes.size());
  jbyteArray result = env->NewByteArray(size);
  if (result != nullptr) {
    env->SetByteArrayRegion(result, 0, size, reinterpret_cast<const jbyte*>(bytes.data()));
  }
  return result;
}

std::vector<jlong> ToLongs(JNIEnv* env, jlongArray longs) {
  const jsize size = env->GetArrayLength(longs);
  std::vector<jlong> result(size);
  env->GetLongArrayRegion(longs, 0, size, result.data());
  return result;
}

}  // namespace gradwire::jni
