#ifndef GRADWIRE_CC_SIM_PROGRAM_H_
#define GRADWIRE_CC_SIM_PROGRAM_H_

#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cc/base/file_system.h"
#include "cc/client/cluster.h"
#include "cc/sim/history.h"
#include "cc/sim/scenario.h"
#include "cc/sim/trainer.h"
#include "cc/sim/world.h"

namespace gradwire::sim {

// What one worker's process runs: it resumes, trains to its last step, finishes and closes, and it
// throws at the first error, as a user's program would. It records each call in the history.
class Program {
 public:
  // All of it must outlive the program.
  struct Context {
    const Scenario& scenario;
    World& world;
    FileSystem& files;
    History& history;
    // Told of each step as it begins, with the numbers of Fault::step.
    std::function<void(int step)> on_step;
  };

  // `cluster` must run in `process`.
  Program(const Context& context, Process& process, Cluster cluster, int launch, int life);

  // Returns whether it has finished with no error. Call it on a thread of the process.
  bool Run();

  // Has another thread call Stop, as on SIGTERM. It does nothing if the program is closing.
  void Stop();
  // Has it throw before its next step.
  void Throw() { must_throw_ = true; }

 private:
  void Train();
  void Step();
  void Gather();
  // Makes the call, and throws if it fails.
  void Make(Call::Kind kind, absl::FunctionRef<absl::Status(Call&)> make);
  Call& Begin(Call::Kind kind);
  void End(Call& call, const absl::Status& status);
  int step() const { return trainer_->steps() + trainer_->skipped_steps(); }

  const Context& context_;
  Process& process_;
  Cluster cluster_;
  const int launch_;
  const int life_;
  std::unique_ptr<Trainer> trainer_;
  int joins_ = 0;
  bool must_throw_ = false;
  bool stopping_ = false;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_PROGRAM_H_
