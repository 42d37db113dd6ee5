#ifndef GRADWIRE_CC_JNI_RUN_SPEC_H_
#define GRADWIRE_CC_JNI_RUN_SPEC_H_

#include "absl/status/statusor.h"
#include "cc/worker/run_options.h"
#include "proto/run.pb.h"

namespace gradwire::jni {

absl::StatusOr<RunOptions> ToRunOptions(const proto::RunSpec& spec);

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_RUN_SPEC_H_
