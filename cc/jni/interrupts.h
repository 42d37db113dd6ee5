#ifndef GRADWIRE_CC_JNI_INTERRUPTS_H_
#define GRADWIRE_CC_JNI_INTERRUPTS_H_

#include <jni.h>

#include <functional>

namespace gradwire::jni {

// Returns a function that says whether the thread that calls it has been interrupted in Java.
std::function<bool()> InterruptCheck(JNIEnv* env);

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_INTERRUPTS_H_
