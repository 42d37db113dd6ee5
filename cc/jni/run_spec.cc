#include "cc/jni/run_spec.h"

#include <optional>

#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/codec/compression.h"

namespace gradwire::jni {

absl::StatusOr<RunOptions> ToRunOptions(const proto::RunSpec& spec) {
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
  return options;
}

}  // namespace gradwire::jni
