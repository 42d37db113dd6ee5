#include "cc/jni/run_spec.h"

#include <optional>

#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"
#include "cc/jni/jni_support.h"
#include "cc/rpc/cluster_spec.h"
#include "proto/run.pb.h"

namespace gradwire::jni {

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
  options.release_gradients = spec.release_gradients();
  options.seed = spec.seed();
  if (spec.has_cluster()) options.cluster = ToCluster(spec.cluster());
  options.cluster.interrupted = InterruptCheck(env);
  return options;
}

}  // namespace gradwire::jni
