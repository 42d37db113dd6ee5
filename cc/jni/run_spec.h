#ifndef GRADWIRE_CC_JNI_RUN_SPEC_H_
#define GRADWIRE_CC_JNI_RUN_SPEC_H_

#include <jni.h>

#include "absl/status/statusor.h"
#include "cc/worker/run_options.h"

namespace gradwire::jni {

// Reads a serialized proto::RunSpec. Interrupting a Java thread ends its wait for a cluster.
absl::StatusOr<RunOptions> ToRunOptions(JNIEnv* env, jbyteArray bytes);

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_RUN_SPEC_H_
