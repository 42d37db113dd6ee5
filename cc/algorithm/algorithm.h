#ifndef GRADWIRE_CC_ALGORITHM_ALGORITHM_H_
#define GRADWIRE_CC_ALGORITHM_ALGORITHM_H_

#include <cstdint>
#include <memory>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/algorithm/shard_end.h"
#include "cc/algorithm/worker_end.h"
#include "cc/plan/plan.h"

namespace gradwire {

// What the workers of a job send for each parameter, and what the shards do with it.
//
// Each algorithm is an AlgorithmWith its two ends, in one file, NAME_algorithm.cc, which the build
// finds by itself. That file defines `const Algorithm& NameAlgorithm()`. Where no setting asks for
// one, workers send their gradients. An algorithm has no state, and is safe for concurrent use.
class Algorithm {
 public:
  virtual ~Algorithm() = default;

  // Returns the setting that asks for this algorithm, as a user knows it, or null if none does.
  virtual const char* AskedBy(const Plan& /*plan*/) const { return nullptr; }
  // Whether it is the one to take where none is asked for. Adapt must then make the plan ask for
  // it.
  virtual bool Suits(const Plan& /*plan*/) const { return false; }
  // Whether it has this parameter, whichever the job's other parameters have. Check then returns
  // InvalidArgument for what it cannot do with it.
  virtual bool Takes(const Plan::Tensor& /*tensor*/) const { return false; }
  virtual absl::Status Check(const Plan::Tensor& /*tensor*/) const { return absl::OkStatus(); }

  // Sets the plan's terms. Returns InvalidArgument for a setting that it cannot be combined with.
  virtual absl::Status Adapt(Plan& plan) const;

  virtual std::unique_ptr<WorkerEnd> NewWorkerEnd(const Plan& plan, uint32_t number) const = 0;
  virtual std::unique_ptr<ShardEnd> NewShardEnd(const Plan& plan, uint32_t number) const = 0;
};

// An algorithm whose two ends are of these classes.
template <class Worker, class Shard>
struct AlgorithmWith : Algorithm {
  std::unique_ptr<WorkerEnd> NewWorkerEnd(const Plan& plan, uint32_t number) const override {
    return std::make_unique<Worker>(plan, number);
  }
  std::unique_ptr<ShardEnd> NewShardEnd(const Plan& plan, uint32_t number) const override {
    return std::make_unique<Shard>(plan, number);
  }
};

// Returns the one object of an algorithm's class, which is never destroyed.
template <class Kind>
const Algorithm& TheOnly() {
  static const absl::NoDestructor<Kind> algorithm;
  return *algorithm;
}

// Returns InvalidArgument, naming `setting`, unless every worker takes part in every step.
absl::Status RequireSynchrony(const Plan& plan, absl::string_view setting);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_ALGORITHM_H_
