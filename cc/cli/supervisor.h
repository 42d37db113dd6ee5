#ifndef GRADWIRE_CC_CLI_SUPERVISOR_H_
#define GRADWIRE_CC_CLI_SUPERVISOR_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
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
  // If set, a copy of this process runs it in place of the command.
  std::function<int()> function;
};

// Knows whether the rest of a group can go on without a process that has ended.
class Overseer {
 public:
  enum class Verdict : uint8_t {
    // It has succeeded, or the rest go on without it.
    kLeaveOut,
    kRestart,
    // A failure is then that of the group.
    kFail,
  };

  virtual ~Overseer() = default;

  // Runs beside the group for as long as that does, and is started again if it is killed.
  virtual Process Aide() const = 0;
  // Takes the status as a shell would give it. `running` has the numbers of the rest.
  virtual Verdict Judge(size_t number, int status, const std::set<size_t>& running) = 0;
  // Returns the group's status, if none of those that are running has any more to do.
  virtual std::optional<int> Outcome(const std::set<size_t>& running) const = 0;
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
// until all have ended. A failure stops the rest, unless `overseer` says otherwise. After a signal
// to stop they get SIGTERM, and `grace` to end. Nothing that they started is left running.
absl::StatusOr<Ending> RunTogether(const std::vector<Process>& processes, absl::Duration grace,
                                   Overseer& overseer);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_SUPERVISOR_H_
