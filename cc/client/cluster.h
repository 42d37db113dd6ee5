#ifndef GRADWIRE_CC_CLIENT_CLUSTER_H_
#define GRADWIRE_CC_CLIENT_CLUSTER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gradwire {

class Env;
class FileSystem;
class Minutes;
class Network;

// DiLoCo (Douillard et al., 2023): each worker takes so many steps alone, and then
// Nesterov's method is applied to the mean of their changes.
struct LocalSteps {
  int64_t steps = 1;
  double outer_rate = 0.7;
  double outer_momentum = 0.9;
};

// One worker's place in a job. The default trains alone.
struct Cluster {
  static constexpr int64_t kNoBound = -1;

  bool IsAlone() const { return workers == 1 && servers.empty(); }

  int rank = 0;
  int workers = 1;
  // Among the workers on this machine.
  int local_rank = 0;

  // HOST:PORT of worker 0, if each worker hosts a shard.
  std::string address;
  // HOST:PORT of each dedicated server, in the same order on every worker.
  std::vector<std::string> servers;
  // With dedicated servers or two copies, the job goes on while it has so many workers.
  int min_workers = 1;

  // Gradients are otherwise averaged.
  bool sum_over_workers = false;
  // How many steps a worker may be ahead of the slowest, or kNoBound.
  int64_t staleness = 0;
  std::optional<LocalSteps> local_steps;

  // A dead worker, a dead server or a cut link is an error within this time.
  absl::Duration timeout = absl::Minutes(1);
  // The longest wait for all the workers to start.
  absl::Duration start_timeout = absl::Minutes(10);
  // The longest wait for a worker that is alive but does not step.
  absl::Duration idle_timeout = absl::Minutes(30);

  // Asked about once a second by a thread that is waiting. If it says so, the worker fails.
  std::function<bool()> interrupted;

  // Makes the worker's Network. InProcessCluster and UseGrpc set it.
  std::function<absl::StatusOr<std::unique_ptr<Network>>(const Cluster&)> connect;

  // Tells this job's workers from those of another that comes to the same address. It is the same
  // on every worker, one that restarts included.
  std::string job_name;

  // For a simulation. Null is the machine's own.
  Env* env = nullptr;

  // Told by a thread that has waited for the job, how long that was.
  std::function<void(absl::Duration)> on_wait;

  // With 2, two processes hold each shard, and the job outlives the loss of any one process.
  int copies = 1;
  // What decides which processes such a job has: the HOST:PORT of a witness, or
  // etcd://HOST:PORT,HOST:PORT.
  std::string store;
  // What this process knows of its program's gatherings. UseGrpc sets it.
  std::shared_ptr<Minutes> minutes;

  // If set, gives the files that have the checkpoint folder, in place of this machine's. They last
  // as long as the process. UseGrpc sets it for a file server.
  std::function<absl::StatusOr<FileSystem*>(const Cluster&)> files;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_CLUSTER_H_
