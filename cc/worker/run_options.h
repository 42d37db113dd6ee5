#ifndef GRADWIRE_CC_WORKER_RUN_OPTIONS_H_
#define GRADWIRE_CC_WORKER_RUN_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "cc/base/file_system.h"
#include "cc/client/cluster.h"
#include "cc/codec/compression.h"

namespace gradwire {

// Where and how often a run saves. It resumes from the same folder.
struct CheckpointOptions {
  std::string folder;
  // 0 saves only by hand and at the end.
  int64_t every_steps = 0;
  int keep = 3;
  // Resumes from a checkpoint whose optimizer had other settings. Its state is
  // kept if the algorithm is the same, and starts from zero if not.
  bool allow_optimizer_change = false;
  // The longest wait for a write to end.
  absl::Duration timeout = absl::Minutes(10);
  // Must outlive the run. The default gives way to the cluster's file server, if that has one.
  FileSystem* files = &FileSystem::Posix();
};

// Multiplies the loss, so that small gradients survive in float16, and has each step divide that
// out again. A step whose gradients overflow is skipped, and halves the scale.
struct LossScaling {
  double initial = 65536;
  // After so many steps with no overflow the scale is doubled.
  int64_t growth_interval = 2000;
};

// How a run trains, apart from its optimizer.
struct RunOptions {
  // Scales each step's gradients, after the optimizer's rescaling, so that their
  // norm together is at most this.
  std::optional<double> clip_global_norm;
  // Refuses a step whose gradients hold a NaN or an infinity, or are too large to square. It costs
  // one more read of them. Clipping, compression and clusters check in any case.
  bool check_finite = true;
  // Skips and counts such steps instead.
  bool skip_non_finite = false;

  std::optional<CheckpointOptions> checkpoint;

  // With no cluster, steps still go through the codecs, and their bytes are counted.
  std::optional<Compression> compression;
  // Of the codecs' random choices.
  uint64_t seed = 0;
  Cluster cluster;

  // Has a step leave each `.grad` undefined, as zero_grad() does by default, so that the next
  // backward pass need not add to it. One that the program still holds is zeroed as ever.
  bool release_gradients = false;
  // Otherwise, frees the large ones on the CPU and leaves zeros that have no memory until they are
  // written. That saves nearly as much. A pointer to a gradient's data then lasts only for one
  // step.
  bool lazy_zeros = false;
  std::optional<LossScaling> loss_scaling;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_RUN_OPTIONS_H_
