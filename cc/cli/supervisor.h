#ifndef GRADWIRE_CC_CLI_SUPERVISOR_H_
#define GRADWIRE_CC_CLI_SUPERVISOR_H_

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace gradwire {

// One of the programs that run together.
struct Process {
  std::vector<std::string> command;
  // Added to this process's environment.
  std::map<std::string, std::string> variables;
  // Empty for all of this process's own.
  std::vector<int> cores;
};

// How a group of processes ended.
struct Ending {
  // 0, or as a shell would give it for the first that failed or for a signal to stop.
  int status = 0;
  bool told_to_stop = false;
};

// Runs `supervise` in a child process, passes it the signals to stop, and returns its exit
// status. If this process is killed, the child lives on to clean up. There must be no
// other thread.
absl::StatusOr<int> RunSupervisor(absl::FunctionRef<absl::StatusOr<int>()> supervise);

// For a supervisor: runs the processes, with "[N] " before each line of their output,
// until all have ended. A failure stops the rest. After a signal to stop they get
// SIGTERM, and `grace` to end. Nothing that they started is left running.
absl::StatusOr<Ending> RunTogether(const std::vector<Process>& processes, absl::Duration grace);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_SUPERVISOR_H_
