#ifndef GRADWIRE_CC_JNI_LOG_H_
#define GRADWIRE_CC_JNI_LOG_H_

#include <jni.h>

namespace gradwire::jni {

// Has the core's log go to SLF4J from now on. A thread that is not Java's never enters the JVM,
// which may be exiting, so its lines wait for the next FlushLog.
void LogToJava(JavaVM* vm);

// Call it inside a native method. It does nothing while a Java exception is pending.
void FlushLog(JNIEnv* env) noexcept;

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_LOG_H_
