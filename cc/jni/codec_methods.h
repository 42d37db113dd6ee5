#ifndef GRADWIRE_CC_JNI_CODEC_METHODS_H_
#define GRADWIRE_CC_JNI_CODEC_METHODS_H_

#include <jni.h>

#include <vector>

namespace gradwire::jni {

// The natives behind Codec and Compression.
std::vector<JNINativeMethod> CodecMethods();

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_CODEC_METHODS_H_
