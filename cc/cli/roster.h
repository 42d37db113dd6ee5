#ifndef GRADWIRE_CC_CLI_ROSTER_H_
#define GRADWIRE_CC_CLI_ROSTER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/cli/supervisor.h"

namespace gradwire {

inline constexpr int64_t kMostLaunchedWorkers = 256;

// Oversees the workers of one launch. Its aide is their witness, through which it sees whether the
// job has two copies, and which of the processes that are running belong to it.
class Roster : public Overseer {
 public:
  // The witness listens at this port of loopback, and has the workers' common variables.
  static absl::StatusOr<std::unique_ptr<Roster>> Create(
      size_t workers, int port, std::map<std::string, std::string> variables);
  ~Roster() override;

  Process Aide() const override;
  Verdict Judge(size_t number, int status, const std::set<size_t>& running) override;
  std::optional<int> Outcome(const std::set<size_t>& running) const override;

 private:
  struct Board;
  struct Worker {
    // The id that its last process had in the view.
    uint64_t last_host = 0;
    // Of that process, if it has failed.
    int status = 0;
    // How many in a row have failed by themselves, soon after their start.
    int quick_failures = 0;
    absl::Time start;
  };

  Roster(size_t workers, int port, std::map<std::string, std::string> variables, Board& board);

  int RunWitness() const;
  bool IsMember(size_t rank) const;
  bool HasMembers(const std::set<size_t>& running) const;

  const int port_;
  const std::map<std::string, std::string> variables_;
  // In memory that the witness shares.
  Board& board_;
  std::vector<Worker> workers_;
  bool has_finished_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_ROSTER_H_
