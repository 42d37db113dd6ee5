#include "cc/worker/training.h"

#include "cc/checkpoint/state_names.h"
#include "cc/worker/loss_scale.h"
#include "cc/worker/model_state.h"

namespace gradwire {

bool Training::Skips(const NotFinite& found) const {
  return options.skip_non_finite || (!found.in_buffer && CanShrink(position().loss_scale()));
}

void Training::MoveTo(const proto::RunState& run, bool joined_late) {
  *report.mutable_run() = run;
  report.set_joined_late(joined_late);
  proto::Position& position = *ballot.mutable_position();
  position.set_attempts(run.has_exchange() ? run.exchange().attempts()
                                           : run.step() + run.skipped_steps());
  position.set_steps(run.step());
  position.set_skipped_steps(run.skipped_steps());
  position.set_update_count(run.update_count());
  if (options.loss_scaling)
    *position.mutable_loss_scale() = StartingScale(*options.loss_scaling, run.loss_scale());
}

Checkpoint Training::Capture(ModelSpan model, proto::RunState state) {
  due = false;
  state.set_step(position().steps());
  state.set_skipped_steps(position().skipped_steps());
  if (options.loss_scaling) *state.mutable_loss_scale() = position().loss_scale();
  Checkpoint live{std::move(state), {}, not_finite_already};
  CaptureModel(model, local->shard(), boundary, live);
  if (!attached.empty()) live.parts[kAttachedPart] = attached;
  return live;
}

absl::Status Training::StartWriting(const Checkpoint& live, BackgroundWriter::Write write) {
  writing = true;
  absl::Status status = writer.Start(live, std::move(write));
  unsaved = !status.ok();
  return status;
}

absl::Status Training::Wait() {
  absl::Status status = std::exchange(write_failure, {});
  status.Update(writer.Wait());
  writing = !writer.Idle();
  if (!status.ok()) unsaved = true;
  return status;
}

}  // namespace gradwire
