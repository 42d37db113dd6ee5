#include "cc/sim/step_cost.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cc/base/status_macros.h"
#include "cc/sim/dialing.h"
#include "cc/sim/fabric.h"
#include "cc/sim/scenario.h"
#include "cc/sim/serving.h"
#include "cc/sim/trace.h"
#include "cc/sim/trainer.h"
#include "cc/sim/world.h"

namespace gradwire::sim {
namespace {

using Service = Fabric::Service;

// By then all the workers have joined.
constexpr absl::Duration kFirstBeat = absl::Milliseconds(2525);
constexpr absl::Duration kBeat = absl::Milliseconds(100);
constexpr int kUncountedSteps = 2;

absl::Time Beat(int step) { return absl::UnixEpoch() + kFirstBeat + step * kBeat; }

absl::Status Train(Process& process, const Cluster& cluster, int steps) {
  const Recipe recipe{/*tensors=*/4, /*tensor_size=*/256};
  const Values ones(static_cast<size_t>(recipe.tensors) * recipe.tensor_size, 1);
  GRADWIRE_ASSIGN_OR_RETURN(const std::unique_ptr<Trainer> trainer,
                            Trainer::Create(recipe, cluster, nullptr, ones));
  GRADWIRE_RETURN_IF_ERROR(trainer->Resume());
  // The last is so that no worker finishes while others are being measured.
  for (int step = 0; step <= kUncountedSteps + steps; ++step) {
    if (process.Now() > Beat(step)) return absl::DeadlineExceededError("a worker missed its beat");
    process.Sleep(Beat(step) - process.Now());
    GRADWIRE_RETURN_IF_ERROR(trainer->Step(ones));
  }
  return trainer->Finish();
}

void Add(const Fabric::Traffic& traffic, double factor, StepCost::Traffic& sum) {
  sum.messages_sent += factor * static_cast<double>(traffic.messages_sent);
  sum.messages_received += factor * static_cast<double>(traffic.messages_received);
  sum.bytes_sent += factor * static_cast<double>(traffic.bytes_sent);
  sum.bytes_received += factor * static_cast<double>(traffic.bytes_received);
}

// Returns the largest of each count, divided by `steps`.
StepCost::Traffic MostPerStep(const std::vector<StepCost::Traffic>& all, int steps) {
  StepCost::Traffic most;
  for (const StepCost::Traffic& each : all) {
    for (const auto count :
         {&StepCost::Traffic::messages_sent, &StepCost::Traffic::messages_received,
          &StepCost::Traffic::bytes_sent, &StepCost::Traffic::bytes_received})
      most.*count = std::max(most.*count, each.*count / steps);
  }
  return most;
}

}  // namespace

absl::StatusOr<StepCost> MeasureStep(const MeasuredJob& job) {
  PinLibTorch();
  Trace trace;
  World world(/*seed=*/0, trace);
  Fabric fabric(world, {});
  absl::Duration coordinator_time;
  Cluster cluster = ClusterOf(job.workers, job.servers);
  cluster.staleness = job.staleness;
  for (int shard = 0; shard < job.servers; ++shard) {
    Serve(fabric, world.Start(ServerHost(shard)), cluster.servers[shard],
          shard == 0 ? &coordinator_time : nullptr);
  }
  absl::Status status;
  int running = job.workers;
  for (cluster.rank = 0; cluster.rank < job.workers; ++cluster.rank) {
    Process& process = world.Start(WorkerHost(cluster.rank));
    UseFabric(cluster, fabric, process);
    process.Spawn([&, cluster] {
      status.Update(Train(process, cluster, job.steps));
      --running;
    });
  }

  std::vector<StepCost::Traffic> workers(job.workers);
  std::vector<StepCost::Traffic> coordinator(1);
  absl::Duration time;
  // Takes the counts away before the first step that is measured, and adds them after the last.
  for (const int sign : {-1, 1}) {
    const int step = kUncountedSteps + (sign > 0 ? job.steps : 0);
    world.RunUntil([] { return false; }, Beat(step) - absl::Nanoseconds(1) - world.now());
    for (int rank = 0; rank < job.workers; ++rank) {
      for (const Service service : {Service::kCoordinator, Service::kShard})
        Add(fabric.traffic(WorkerHost(rank), service), sign, workers[rank]);
    }
    Add(fabric.traffic(ServerHost(0), Service::kCoordinator), sign, coordinator[0]);
    time += sign * coordinator_time;
  }
  if (!world.RunUntil([&] { return running == 0; }, absl::Hours(1)))
    return absl::DeadlineExceededError("the job hung");
  GRADWIRE_RETURN_IF_ERROR(status);
  return StepCost{MostPerStep(workers, job.steps), MostPerStep(coordinator, job.steps),
                  time / job.steps};
}

}  // namespace gradwire::sim
