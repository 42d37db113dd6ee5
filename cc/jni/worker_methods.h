#ifndef GRADWIRE_CC_JNI_WORKER_METHODS_H_
#define GRADWIRE_CC_JNI_WORKER_METHODS_H_

#include <jni.h>

#include <vector>

namespace gradwire::jni {

// The methods of dev.gradwire.internal.jni.Native that make a worker, or do its part around an
// optimizer written in Java.
std::vector<JNINativeMethod> WorkerMethods();

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_WORKER_METHODS_H_
