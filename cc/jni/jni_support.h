#ifndef GRADWIRE_CC_JNI_JNI_SUPPORT_H_
#define GRADWIRE_CC_JNI_JNI_SUPPORT_H_

#include <jni.h>

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"

namespace gradwire::jni {

// Has the core's log go to SLF4J from now on. A thread that is not Java's never enters the JVM,
// which may be exiting, so its lines wait for the next FlushLog.
void LogToJava(JavaVM* vm);

// Call it inside a native method. It does nothing while a Java exception is pending.
void FlushLog(JNIEnv* env) noexcept;

// Returns a function that says whether the thread that calls it has been interrupted in Java.
std::function<bool()> InterruptCheck(JNIEnv* env);

// Leaves a GradwireException pending, unless some Java exception already is.
void Throw(JNIEnv* env, const absl::Status& status) noexcept;

// Runs `function`, which returns absl::Status, and turns an error or a C++
// exception into a Java one. Every native method that can fail goes through this.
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

// Guarded<F>::Call is the native method whose body is F, which returns absl::Status or StatusOr.
template <auto kBody>
struct Guarded;

template <class... Arguments, absl::Status (*kBody)(JNIEnv*, Arguments...)>
struct Guarded<kBody> {
  static void Call(JNIEnv* env, jclass /*type*/, Arguments... arguments) {
    CallOrThrow(env, [&] { return kBody(env, arguments...); });
  }
};

template <class Result, class... Arguments, absl::StatusOr<Result> (*kBody)(JNIEnv*, Arguments...)>
struct Guarded<kBody> {
  static Result Call(JNIEnv* env, jclass /*type*/, Arguments... arguments) {
    return ValueOrThrow<Result>(env, [&] { return kBody(env, arguments...); });
  }
};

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

// The native method that ends the life of a handle to a T.
template <class T>
void Destroy(JNIEnv* /*env*/, jclass /*type*/, jlong handle) {
  delete &FromHandle<T>(handle);
}

// Describes a method of dev.gradwire.internal.jni.Native for RegisterNatives.
template <class Function>
JNINativeMethod Method(const char* name, const char* signature, Function* function) {
  return {const_cast<char*>(name), const_cast<char*>(signature), reinterpret_cast<void*>(function)};
}

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_JNI_SUPPORT_H_
