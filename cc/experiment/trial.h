#ifndef GRADWIRE_CC_EXPERIMENT_TRIAL_H_
#define GRADWIRE_CC_EXPERIMENT_TRIAL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cc/codec/compression.h"
#include "cc/experiment/curve.h"
#include "cc/experiment/problem.h"
#include "cc/experiment/training.h"

namespace gradwire {

// Trains from zero weights, with a ParameterServer and a thread for each worker.
// The seed decides the batches and the codecs' draws, and so the whole curve. A run
// that diverges is no error. If a worker fails or cannot start, all stop and its error is
// returned. `on_round` is called now and then, from one thread.
absl::StatusOr<Curve> RunTrial(
    const Problem& problem, const Training& training, const Compression& compression, uint64_t seed,
    absl::FunctionRef<void(int64_t round)> on_round = [](int64_t /*round*/) {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_TRIAL_H_
