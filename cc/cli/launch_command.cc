#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/cli/commands.h"
#include "cc/cli/roster.h"
#include "cc/cli/supervisor.h"
#include "cc/rpc/address.h"
#include "cc/rpc/environment.h"

namespace gradwire {
namespace {

using Variables = std::map<std::string, std::string>;

struct Launch {
  std::vector<std::string> command;
  int64_t workers = 0;
  int64_t restarts = 0;
  int64_t port = 0;
  int64_t copies = 0;
  double grace = 25;
};

std::string RandomDigits() {
  std::random_device random("/dev/urandom");
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
}

// The cores that this process may use, with the threads of each physical one side by side.
std::vector<int> OwnCores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::multimap<int, int> by_sibling;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &allowed)) continue;
    int first = 0;
    const bool known =
        static_cast<bool>(std::ifstream(absl::StrCat("/sys/devices/system/cpu/cpu", core,
                                                     "/topology/thread_siblings_list")) >>
                          first);
    by_sibling.emplace(known ? first : core, core);
  }
  std::vector<int> cores;
  cores.reserve(by_sibling.size());
  for (const auto& [first, core] : by_sibling) cores.push_back(core);
  return cores;
}

absl::StatusOr<std::vector<Process>> Workers(const Launch& launch, const Variables& common) {
  GRADWIRE_ASSIGN_OR_RETURN(const BoundSocket free,
                            BoundSocket::At({"127.0.0.1", static_cast<int>(launch.port)}));
  const std::vector<int> cores = OwnCores();
  const int64_t share = static_cast<int64_t>(cores.size()) / launch.workers;
  std::vector<Process> workers(launch.workers, {launch.command, common});
  for (int64_t rank = 0; rank < launch.workers; ++rank) {
    Variables& variables = workers[rank].variables;
    variables["RANK"] = variables["LOCAL_RANK"] = std::to_string(rank);
    variables["WORLD_SIZE"] = variables["LOCAL_WORLD_SIZE"] = std::to_string(launch.workers);
    variables["MASTER_ADDR"] = "127.0.0.1";
    variables["MASTER_PORT"] = variables["GRADWIRE_PORT"] = std::to_string(free.port());
    if (!ProcessEnvironment("OMP_NUM_THREADS").empty()) continue;
    variables["OMP_NUM_THREADS"] = std::to_string(std::max<int64_t>(share, 1));
    workers[rank].cores.assign(cores.begin() + rank * share, cores.begin() + (rank + 1) * share);
  }
  return workers;
}

absl::StatusOr<Ending> RunOnce(const Launch& launch, Variables common) {
  std::vector<Process> workers;
  int store_port = 0;
  {
    // It is held meanwhile, so that worker 0 gets another.
    GRADWIRE_ASSIGN_OR_RETURN(const BoundSocket free, BoundSocket::At({"127.0.0.1", 0}));
    store_port = free.port();
    common["GRADWIRE_STORE"] = Address{"127.0.0.1", store_port}.ToString();
    GRADWIRE_ASSIGN_OR_RETURN(workers, Workers(launch, common));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const auto roster, Roster::Create(workers.size(), store_port, common));
  return RunTogether(workers, absl::Seconds(launch.grace), *roster);
}

absl::StatusOr<int> Supervise(const Launch& launch) {
  GRADWIRE_ASSIGN_OR_RETURN(const Security security, SecurityFromEnvironment());
  if (const std::string outer = DescribeLauncher(); !outer.empty()) {
    std::cerr << absl::StrCat(
        "gradwire: ", outer, ", but these workers are a job of their own. ",
        "To join the other launcher's job, run the command without launch.\n");
  }
  Variables common;
  if (security.token.empty() && ProcessEnvironment("GRADWIRE_SERVERS").empty()) {
    common["GRADWIRE_TOKEN"] = RandomDigits();
    // Only root can read what stays on loopback, so TLS would cost time for nothing.
    if (ProcessEnvironment("GRADWIRE_BIND").empty()) common["GRADWIRE_INSECURE"] = "true";
  }
  if (ProcessEnvironment("GRADWIRE_JOB").empty())
    common["GRADWIRE_JOB"] = "launch-" + RandomDigits().substr(0, 16);
  if (launch.copies > 0) common["GRADWIRE_COPIES"] = std::to_string(launch.copies);
  for (int64_t restarts = 0;; ++restarts) {
    GRADWIRE_ASSIGN_OR_RETURN(const Ending ending, RunOnce(launch, common));
    if (ending.status == 0 || ending.told_to_stop || restarts == launch.restarts)
      return ending.status;
    std::cerr << absl::StrCat("gradwire: starting the job again (restart ", restarts + 1, " of ",
                              launch.restarts, ").\n");
  }
}

absl::StatusOr<Command::Action> Prepare(const Arguments& arguments) {
  Launch launch{arguments.positional()};
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("workers", launch.workers));
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("restarts", launch.restarts));
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("port", launch.port));
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("grace", launch.grace));
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("copies", launch.copies));
  if (arguments.Has("copies") && launch.copies != 1 && launch.copies != 2)
    return Invalid("--copies must be 1 or 2");
  if (launch.workers < 1 || launch.workers > kMostLaunchedWorkers)
    return Invalid("it needs -n, with from 1 to ", kMostLaunchedWorkers, " workers");
  if (launch.restarts < 0 || launch.grace < 0)
    return Invalid("--restarts and --grace must be at least 0");
  if (launch.port < 0 || launch.port > 65535) return Invalid("--port must be from 0 to 65535");
  if (launch.command.empty()) return Invalid("it needs a command, after --");
  return [launch] { return RunSupervisor([&] { return Supervise(launch); }); };
}

}  // namespace

Command LaunchCommand() {
  return {
      "launch",
      "Runs a job's workers on this machine.",
      "-n WORKERS [FLAGS] -- COMMAND...",
      "Runs the command once for each worker, with the variables that Cluster.fromEnvironment\n"
      "reads and, unless they are set, a new token and job name. Each gets its share of the "
      "cores,\n"
      "unless OMP_NUM_THREADS is set. If one fails, the rest are stopped. But with two copies\n"
      "they go on, and it alone is started again. SIGTERM or Ctrl-C lets them save a checkpoint,\n"
      "and a second one kills them. No process is left behind.",
      {{"workers", "N", "The number of workers.", 'n'},
       {"copies", "N", "With 2, the job outlives the loss of any one process. Default: 1."},
       {"restarts", "N",
        "How often to start a failed job again. One that saves checkpoints resumes. Default: 0."},
       {"port", "PORT", "Where worker 0 listens, for gradwire status. Default: a free one."},
       {"grace", "SECONDS", "How long the workers get to end after a signal. Default: 25."}},
      {"gradwire launch -n 4 --restarts 2 -- java -cp app.jar Train"},
      Prepare};
}

}  // namespace gradwire
