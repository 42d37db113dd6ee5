#ifndef GRADWIRE_CC_TESTING_JOB_H_
#define GRADWIRE_CC_TESTING_JOB_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cc/client/cluster.h"
#include "cc/optim/optimizer.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/parameter_server.h"
#include "cc/worker/run_options.h"

namespace gradwire::testing {

// Calls `program` for every rank at once, each on a thread of its own.
void InThreads(int workers, absl::FunctionRef<void(int rank)> program);

// Returns options with this compression, or with none if `spec` is empty.
RunOptions Compressing(const std::string& spec);

// Returns a path that nothing has used, in the test's temporary folder.
std::string NewFolder();

// Returns `options` with checkpoints.
RunOptions Saving(RunOptions options, const std::string& folder, int64_t every_steps = 2);

// One worker of a job, with copies of the given weights. What requires no gradient
// there is a buffer here.
struct TestWorker {
  TestWorker(const TensorMap& start, const Optimizer& optimizer, RunOptions options,
             const Cluster& cluster = {});

  // Steps with these gradients, each in the type and on the device of its weight.
  absl::Status Step(const TensorMap& gradients, double rate);

  // Copies of the weights and buffers.
  TensorMap Values() const;

  TensorMap tensors;
  std::unique_ptr<ParameterServer> server;
};

::testing::AssertionResult AllNear(const TensorMap& actual, const TensorMap& expected,
                                   double tolerance = 0);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_JOB_H_
