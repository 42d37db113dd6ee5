#ifndef GRADWIRE_CC_JNI_RUN_METHODS_H_
#define GRADWIRE_CC_JNI_RUN_METHODS_H_

#include <jni.h>

#include <vector>

namespace gradwire::jni {

// The methods of dev.gradwire.internal.jni.Native that step, save and resume a run.
std::vector<JNINativeMethod> RunMethods();

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_RUN_METHODS_H_
