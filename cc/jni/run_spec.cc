#include "cc/jni/run_spec.h"

#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "cc/jni/jni_support.h"
#include "cc/rpc/cluster_spec.h"
#include "proto/run.pb.h"

namespace gradwire::jni {
namespace {

// False on a thread that is not Java's.
bool IsInterrupted(JavaVM* vm) {
  JNIEnv* env = nullptr;
  if (vm->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_10) != JNI_OK ||
      env->ExceptionCheck() || env->PushLocalFrame(2) != JNI_OK)
    return false;
  const absl::Cleanup pop = [env] {
    env->ExceptionClear();
    env->PopLocalFrame(nullptr);
  };
  jclass type = env->FindClass("java/lang/Thread");
  if (type == nullptr) return false;
  jobject thread = env->CallStaticObjectMethod(
      type, env->GetStaticMethodID(type, "currentThread", "()Ljava/lang/Thread;"));
  return !env->ExceptionCheck() &&
         env->CallBooleanMethod(thread, env->GetMethodID(type, "isInterrupted", "()Z"));
}

}  // namespace

absl::StatusOr<RunOptions> ToRunOptions(JNIEnv* env, jbyteArray bytes) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto spec, ToMessage<proto::RunSpec>(env, bytes));
  RunOptions options{std::nullopt, spec.check_finite(), spec.skip_non_finite()};
  if (spec.has_clip_global_norm()) options.clip_global_norm = spec.clip_global_norm();
  if (spec.has_checkpoint_folder()) {
    options.checkpoint = {spec.checkpoint_folder(), spec.checkpoint_every_steps(),
                          spec.keep_checkpoints(), spec.allow_optimizer_change(),
                          absl::Milliseconds(spec.timeout_millis())};
  }
  if (spec.has_compression()) {
    GRADWIRE_ASSIGN_OR_RETURN(options.compression, Compression::Parse(spec.compression()));
  }
  options.seed = spec.seed();
  if (spec.has_cluster()) options.cluster = ToCluster(spec.cluster());
  JavaVM* vm = nullptr;
  if (env->GetJavaVM(&vm) == JNI_OK)
    options.cluster.interrupted = [vm] { return IsInterrupted(vm); };
  return options;
}

}  // namespace gradwire::jni
