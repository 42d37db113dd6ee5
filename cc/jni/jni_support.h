#ifndef GRADWIRE_CC_JNI_JNI_SUPPORT_H_
#define GRADWIRE_CC_JNI_JNI_SUPPORT_H_

#include <jni.h>

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/jni/log.h"

namespace gradwire::jni {

// Leaves a GradwireException pending, unless some Java exception already is.
void Throw(JNIEnv* env, const absl::Status& status) noexcept;

// Runs `function`, which returns absl::Status, and turns an error or a C++
// exception into a Java one. Every native method's body goes through this.
template <class Function>
void CallOrThrow(JNIEnv* env, const Function& function) noexcept {
  const absl::Status status = CatchAsStatus(function);
  FlushLog(env);
  if (!status.ok()) Throw(env, status);
}

// The same for a `function` that returns absl::StatusOr<Result>.
template <class Result, class Function>
Result ValueOrThrow(JNIEnv* env, const Function& function) noexcept {
  const absl::StatusOr<Result> result =
      CatchAsStatus([&]() -> absl::StatusOr<Result> { return function(); });
  FlushLog(env);
  if (result.ok()) return *result;
  Throw(env, result.status());
  return {};
}

// Text crosses as UTF-8 bytes, because JNI's own strings are not quite UTF-8.
std::string ToString(JNIEnv* env, jbyteArray bytes);

std::vector<std::string> ToStrings(JNIEnv* env, jobjectArray byte_arrays);

template <class Message>
absl::StatusOr<Message> ToMessage(JNIEnv* env, jbyteArray bytes) {
  Message message;
  if (!message.ParseFromString(ToString(env, bytes))) return Invalid("bad ", message.GetTypeName());
  return message;
}

// Returns null, with a Java exception pending, if the JVM is out of memory.
jbyteArray ToBytes(JNIEnv* env, absl::string_view bytes) noexcept;

std::vector<jlong> ToLongs(JNIEnv* env, jlongArray longs);

template <class T>
T& FromHandle(jlong handle) {
  return *reinterpret_cast<T*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
jlong ToHandle(T* pointer) {
  return reinterpret_cast<jlong>(pointer);
}

// Describes a method of dev.gradwire.internal.jni.Native for RegisterNatives.
template <class Function>
JNINativeMethod Method(const char* name, const char* signature, Function* function) {
  return {const_cast<char*>(name), const_cast<char*>(signature), reinterpret_cast<void*>(function)};
}

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_JNI_SUPPORT_H_
