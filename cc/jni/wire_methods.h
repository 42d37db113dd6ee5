#ifndef GRADWIRE_CC_JNI_WIRE_METHODS_H_
#define GRADWIRE_CC_JNI_WIRE_METHODS_H_

#include <jni.h>

#include <vector>

namespace gradwire::jni {

// The methods of dev.gradwire.internal.jni.Native that write and read messages and files.
std::vector<JNINativeMethod> WireMethods();

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_WIRE_METHODS_H_
