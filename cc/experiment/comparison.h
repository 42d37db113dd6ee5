#ifndef GRADWIRE_CC_EXPERIMENT_COMPARISON_H_
#define GRADWIRE_CC_EXPERIMENT_COMPARISON_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "cc/experiment/curve.h"
#include "cc/experiment/problem.h"
#include "cc/experiment/settings.h"

namespace gradwire {

// Reads or draws the data of valid settings, and solves the problem exactly.
absl::StatusOr<Problem> LoadProblem(FileSystem& files, const Settings& settings);

// Returns the error of the first method that the pipeline refuses, after one round of each.
absl::Status CheckMethods(const Problem& problem, const Settings& settings);

// Is told the run in progress, counted from 0 over methods and then seeds, and its round.
using OnProgress = absl::FunctionRef<void(int64_t run, int64_t round)>;

// Runs each method with each seed.
absl::StatusOr<std::vector<Outcome>> Compare(
    const Problem& problem, const Settings& settings,
    OnProgress on_progress = [](int64_t /*run*/, int64_t /*round*/) {});

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_COMPARISON_H_
