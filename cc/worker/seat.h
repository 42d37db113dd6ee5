#ifndef GRADWIRE_CC_WORKER_SEAT_H_
#define GRADWIRE_CC_WORKER_SEAT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/client/client.h"
#include "cc/client/exchange.h"
#include "cc/client/job_tables.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/push.h"
#include "cc/server/minutes.h"
#include "cc/table/anchor.h"
#include "cc/worker/foresight.h"
#include "cc/worker/resting_state.h"
#include "cc/worker/standings.h"
#include "cc/worker/training.h"
#include "cc/worker/tuner.h"
#include "cc/worker/weight_writes.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// One stay of a Run in a job: the meetings that it has with the other workers, from joining to
// leaving. The Run decides when each happens. A run that compresses but trains alone has the only
// seat of a job in its own process. Not safe for concurrent use.
class Seat {
 public:
  // Joins, and does StartJob. With a `loss`, it joins the same job again. `training` must outlive
  // the result.
  static absl::StatusOr<std::unique_ptr<Seat>> Take(Training& training, ModelSpan model,
                                                    bool may_resume, bool too_late,
                                                    const absl::Status& loss);

  ~Seat();

  Client& client() { return *client_; }
  int64_t save_at() const { return exchange_.save_at(); }
  // Whether the model still has the job's tensors, and whether also the same ones are buffers.
  bool Binds(ModelSpan model) { return exchange_.Bind(model).ok(); }
  bool HasSameBuffers(ModelSpan model) const;

  // Each is as in Run, and answers any summons that comes while it waits.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters,
                                  const StepOptions& options, ModelSpan model);
  absl::Status StartSaving(ModelSpan model, const proto::RunState& state);
  absl::Status Finish(ModelSpan model, const proto::RunState& state, bool may_save);
  absl::StatusOr<std::vector<proto::Contribution>> Gather(const std::string& purpose,
                                                          const std::string& payload);
  // Returns true once all that still train are closing in the middle of a batch or an epoch too.
  bool AllCloseAlike();
  absl::StatusOr<Foresight> Foresee(ModelSpan model);

  // Waits for any delayed exchange, so that the shards can be read.
  absl::Status AwaitExchange();
  // As in Training, but a write that was lost with a worker or a server is only a warning.
  absl::Status Wait();
  // Ends the client, unless `status` is of bad input, which changes nothing. Any other failure may
  // have left the two ends out of step.
  absl::Status Guard(const absl::Status& status);
  // The last two calls, as in Run. Abandon returns what the client has ended with.
  absl::Status Leave(ModelSpan model, bool keep_moments);
  absl::Status Abandon(absl::string_view reason);

  // Keeps what a checkpoint would hold now, for a summons. In a cluster that saves, it must follow
  // Take and each step.
  void Rest(proto::RunState state) { resting_.state = std::move(state); }
  // Has a summons find the program's tensors in `model`.
  void Remember(ModelSpan model) { resting_.Remember(model, training_.boundary); }
  // Answers any summons that is waiting. Returns false if it cannot yet.
  bool Answer();

 private:
  Seat(Training& training, std::shared_ptr<Client> client, Tuner tuner, ModelSpan model);

  // Makes a call that meets the other workers, and again after each summons that breaks it off.
  template <class Call>
  auto Yielding(Call call) -> decltype(call());
  // Does Exchange::Land, after Exchange::Launch if it `launches`.
  absl::Status Land(ModelSpan model, bool launches);
  absl::Status TryFinish(ModelSpan model, const proto::RunState& state, bool may_save);
  absl::Status TrySave(ModelSpan model, const proto::RunState& state, bool shares_writes);
  absl::Status SaveAgainIfLost(ModelSpan model, const proto::RunState& state);
  absl::Status Excuse(const absl::Status& failure_to_save);
  bool SavedAtParting() const { return parting_.attempts == training_.position().attempts(); }

  // In seat_summons.cc. Attend meets the others for a summons, or makes one. `own` says what this
  // worker wants of it.
  absl::StatusOr<Foresight> Attend(proto::Standing own = {});
  absl::StatusOr<Foresight> AttendWith(ModelSpan model, proto::Standing own);
  absl::Status SaveAtSummons(ModelSpan model, const Standings& all);

  Training& training_;
  // A background write has it too.
  const std::shared_ptr<Client> client_;
  Tuner tuner_;
  const std::shared_ptr<JobTables> job_tables_;
  Tables tables_;
  Exchange exchange_;
  std::unique_ptr<WeightWrites> writes_;
  // Of each tensor of the model: whether the plan has it as a buffer.
  const std::vector<bool> buffers_;
  // Null with one copy.
  const std::shared_ptr<Minutes> minutes_;
  // Whether the others are already in its next step, and so past whatever its program does first.
  bool is_behind_;
  RestingState resting_;
  // Whether it has made no step since it finished. The weights are then the program's own.
  bool finished_ = false;
  // Where it stood when the job last saved for a worker that was leaving. Another checkpoint of
  // that step would lack that worker's part.
  struct Parting {
    int64_t attempts = -1;
    // Whether all stood there.
    bool in_step = false;
  } parting_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_SEAT_H_
