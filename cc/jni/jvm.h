#ifndef GRADWIRE_CC_JNI_JVM_H_
#define GRADWIRE_CC_JNI_JVM_H_

// What the core asks of the JVM that has loaded it.

#include <jni.h>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gradwire::jni {

// Comes before any other function here. From then on the core's log goes to SLF4J.
void UseJvm(JavaVM* vm);

// Returns null on a thread that is not Java's. Such a thread never enters the JVM, which may be
// exiting, so its lines of the log wait for the next FlushLog.
JNIEnv* Jni();

// Whether this thread is Java's, and has been interrupted there.
bool IsInterrupted();

// The rest is for a thread of Java's. While a Java exception is pending, these two do nothing.
void FlushLog() noexcept;
// Leaves a GradwireException pending, if `status` is an error.
void Throw(const absl::Status& status) noexcept;

// Returns null, with a Java exception pending, if the JVM is out of memory.
jbyteArray ToBytes(absl::string_view bytes) noexcept;

template <class T>
T& FromHandle(jlong handle) {
  return *reinterpret_cast<T*>(handle);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_JVM_H_
