#ifndef GRADWIRE_CC_JNI_FEDERATED_METHODS_H_
#define GRADWIRE_CC_JNI_FEDERATED_METHODS_H_

#include <jni.h>

#include <vector>

namespace gradwire::jni {

// Model specs, and the server and the client of federated rounds.
std::vector<JNINativeMethod> FederatedMethods();

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_FEDERATED_METHODS_H_
