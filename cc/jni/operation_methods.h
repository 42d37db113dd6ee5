#ifndef GRADWIRE_CC_JNI_OPERATION_METHODS_H_
#define GRADWIRE_CC_JNI_OPERATION_METHODS_H_

#include <jni.h>

#include <vector>

namespace gradwire::jni {

// The methods of dev.gradwire.internal.jni.Native behind TensorOps and GradientAverager.
std::vector<JNINativeMethod> OperationMethods();

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_OPERATION_METHODS_H_
