#ifndef GRADWIRE_CC_WORKER_TUNER_H_
#define GRADWIRE_CC_WORKER_TUNER_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/client/client.h"
#include "cc/worker/standings.h"
#include "cc/worker/training.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Chooses the settings of an automatic compression, for one stay in a job. With any other it does
// nothing. A link can be timed before the job starts, but a batch only by training. So unless the
// link is fast, the workers take their first steps alone, and choose at a summons. The choice has
// those steps in it as `alone`, and so a job that is given it from the start has the same bits.
// Not safe for concurrent use.
class Tuner {
 public:
  // Call it once `client` has joined, before anything is made from its plan. It takes the choice of
  // a job that is under way, or of the checkpoint if it `may_resume`. Otherwise all the workers
  // time their links. The references must outlive the result.
  static absl::StatusOr<Tuner> Start(Training& training, Client& client, bool may_resume);

  // Call it as each step begins. Returns whether it is time to call the workers together.
  bool TimeBatch();
  // What to bring to a summons, and what to do if any worker has come to choose.
  const proto::Measures& measures() const { return measures_; }
  absl::Status Choose(const Standings& all);

 private:
  Tuner(Training& training, Client& client) : training_(training), client_(client) {}

  absl::Status MeetAtStart(bool may_resume);
  absl::Status Adopt(const std::string& choice, const std::string& why);

  Training& training_;
  Client& client_;
  proto::Measures measures_;
  // When each step began.
  std::vector<absl::Time> starts_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_TUNER_H_
