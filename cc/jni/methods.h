#ifndef GRADWIRE_CC_JNI_METHODS_H_
#define GRADWIRE_CC_JNI_METHODS_H_

#include <jni.h>

#include <vector>

namespace gradwire::jni {

// The methods of dev.gradwire.internal.jni.Native, by subject.

// The tensor cache and the fast operators.
std::vector<JNINativeMethod> EngineMethods();

// Model specs, and the server and the client of federated rounds.
std::vector<JNINativeMethod> FederatedMethods();

// Those behind TensorOps and GradientAverager.
std::vector<JNINativeMethod> OperationMethods();

// Those that step, save and resume a run.
std::vector<JNINativeMethod> RunMethods();

// Checkpoints, from outside their run.
std::vector<JNINativeMethod> ServingMethods();

// Embedding tables, and the embeddings that are updated by rows.
std::vector<JNINativeMethod> TableMethods();

// Those that write and read messages and files, and those behind Codec and Compression.
std::vector<JNINativeMethod> WireMethods();

// Those that make a worker, or do its part around an optimizer written in Java.
std::vector<JNINativeMethod> WorkerMethods();

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_METHODS_H_
