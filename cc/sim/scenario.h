#ifndef GRADWIRE_CC_SIM_SCENARIO_H_
#define GRADWIRE_CC_SIM_SCENARIO_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cc/client/cluster.h"
#include "cc/sim/trainer.h"
#include "cc/sim/weather.h"

namespace gradwire::sim {

// Something that is done to a running job.
struct Fault {
  enum class Kind : uint8_t {
    // For `length`. An `other` that is empty stands for all hosts.
    kCut,
    kFreeze,
    // The process, or every worker, is started again after `length`, unless that is infinite.
    kKill,
    // The same for a process that is told to stop, and for a worker whose program throws between
    // two steps.
    kStop,
    kThrow,
  };

  Kind kind = Kind::kCut;
  // Empty for all the workers at once.
  std::string host;
  std::string other;
  absl::Duration length;
  // It strikes so many arrivals of messages after the first worker has begun this step. Step 0 is
  // joining, and the one after the last is finishing.
  int step = 0;
  int arrivals = 0;
  // With two copies: if set, arrivals count only once the job has got over the faults before.
  bool awaits_repair = false;
};

// One job, what befalls it, and what it must do all the same.
struct Scenario {
  // What docs/clusters.md promises for these faults. In every case results are exact, no call
  // hangs, and a job that has failed succeeds when it is started again.
  enum class Promise : uint8_t {
    // No worker notices.
    kUnharmed,
    // Any worker that is struck is lost, and the others have no error.
    kOthersGoOn,
    // Every worker has finished, or has an error, within the timeout.
    kAllHear,
    kNoMore,
  };
  // How results are checked: see ledger.h and twin.h.
  enum class Oracle : uint8_t { kLedger, kTwin, kAgreement };

  // Whether the job can go on without a worker.
  bool IsElastic() const { return !cluster.servers.empty() || cluster.copies > 1; }
  bool Strikes(int rank) const;

  // Whether each step leaves all the workers with the same weights.
  bool InLockstep() const { return cluster.staleness == 0 && !HoldsChangesBack(); }
  // For a ledger: whether workers keep changes that they have yet to send.
  bool HoldsChangesBack() const { return cluster.local_steps || !recipe.compression.empty(); }

  uint64_t seed = 0;
  Oracle oracle = Oracle::kLedger;
  // Worker 0's, with no way to connect.
  Cluster cluster;
  Recipe recipe;

  // Of the program. Steps count from 1, skipped ones included, and 0 is never.
  std::vector<int> steps_by_rank;
  int nan_rank = 0;
  int nan_step = 0;
  bool gathers_first = false;
  int gather_after = 0;
  int save_after = 0;
  // The longest that a worker takes to start or to compute a gradient, and the disk to answer.
  absl::Duration compute_time;
  absl::Duration disk_time;

  Weather weather;
  std::vector<Fault> faults;
  Promise promise = Promise::kUnharmed;
};

std::string WorkerHost(int rank);
std::string ServerHost(int shard);
inline constexpr const char* kWitnessHost = "witness";

// Returns the settings of a job of this size. With no servers, each worker hosts a shard.
Cluster ClusterOf(int workers, int servers, int copies = 1);

// Returns a few lines for a reader of the trace.
std::string Describe(const Scenario& scenario);
std::string Describe(const Fault& fault);

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_SCENARIO_H_
