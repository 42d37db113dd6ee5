#include "cc/sim/scenario.h"

#include <array>
#include <cstddef>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace gradwire::sim {

std::string WorkerHost(int rank) { return absl::StrCat("worker-", rank); }

std::string ServerHost(int shard) { return absl::StrCat("server-", shard); }

bool Scenario::Strikes(int rank) const {
  return absl::c_any_of(faults, [&](const Fault& each) {
    return each.host == WorkerHost(rank) || each.other == WorkerHost(rank);
  });
}

Cluster ClusterOf(int workers, int servers, int copies) {
  Cluster cluster;
  cluster.copies = copies;
  if (copies > 1) cluster.store = absl::StrCat(kWitnessHost, ":0");
  cluster.workers = cluster.min_workers = workers;
  cluster.job_name = "simulated";
  if (servers == 0) cluster.address = WorkerHost(0) + ":0";
  for (int shard = 0; shard < servers; ++shard) cluster.servers.push_back(ServerHost(shard) + ":0");
  return cluster;
}

std::string Describe(const Fault& fault) {
  return absl::StrFormat(
      "%s %s%s for %s, %d arrivals into step %d%s",
      std::array{"cut", "freeze", "kill", "stop", "throw in"}[static_cast<size_t>(fault.kind)],
      fault.host.empty() ? "all workers" : fault.host,
      fault.other.empty() ? "" : " from " + fault.other, absl::FormatDuration(fault.length),
      fault.arrivals, fault.step, fault.awaits_repair ? ", once repaired" : "");
}

std::string Describe(const Scenario& scenario) {
  const Cluster& cluster = scenario.cluster;
  const Recipe& recipe = scenario.recipe;
  const Weather& weather = scenario.weather;
  std::string text = absl::StrFormat(
      "Seed %d, checked by its %s. Promise: %s.\n"
      "  cluster: %d workers (at least %d), %d servers, %d copies, %s, staleness %d, %d local "
      "steps, timeout "
      "%s\n"
      "  recipe: %s, %d tensors of %d, compression \"%s\", %s, checkpoints every %d\n"
      "  program: steps %s, NaN on worker %d in %d, gather after %d, save after %d\n"
      "  weather: latency %s, loss %g, repeat %g, delay %g, lateness %s\n",
      scenario.seed,
      std::array{"ledger", "twin", "agreement"}[static_cast<size_t>(scenario.oracle)],
      std::array{"no worker notices", "the others go on", "all hear within the timeout",
                 "no more than exact results"}[static_cast<size_t>(scenario.promise)],
      cluster.workers, cluster.min_workers, cluster.servers.size(), cluster.copies,
      cluster.sum_over_workers ? "sum" : "mean", cluster.staleness,
      cluster.local_steps ? cluster.local_steps->steps : 0, absl::FormatDuration(cluster.timeout),
      recipe.adam ? "Adam" : "SGD", recipe.tensors, recipe.tensor_size, recipe.compression,
      recipe.clip_global_norm ? "clipped" : "not clipped", recipe.checkpoint_every.value_or(-1),
      absl::StrJoin(scenario.steps_by_rank, " "), scenario.nan_rank, scenario.nan_step,
      scenario.gather_after, scenario.save_after, absl::FormatDuration(weather.latency),
      weather.loss, weather.repeat, weather.delay, absl::FormatDuration(weather.lateness));
  for (const Fault& each : scenario.faults)
    absl::StrAppend(&text, "  fault: ", Describe(each), "\n");
  return text;
}

}  // namespace gradwire::sim
