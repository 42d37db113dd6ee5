#include "cc/sim/program.h"

#include <cmath>
#include <cstddef>
#include <exception>
#include <utility>

#include "absl/base/casts.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/status_macros.h"
#include "cc/client/link.h"
#include "cc/sim/ledger.h"
#include "cc/sim/twin.h"

namespace gradwire::sim {
namespace {

struct Failure : std::exception {};

}  // namespace

Program::Program(const Context& context, Process& process, Cluster cluster, int launch, int life)
    : context_(context),
      process_(process),
      cluster_(std::move(cluster)),
      launch_(launch),
      life_(life) {
  cluster_.connect = [this, connect = cluster_.connect](const Cluster& self) {
    ++joins_;
    return connect(self);
  };
}

bool Program::Run() {
  try {
    const absl::Cleanup close = [this] {
      absl::Mutex mutex;
      {
        const absl::MutexLock lock(&mutex);
        process_.Await(mutex, [this] { return !stopping_; });
      }
      Call& call = Begin(Call::Kind::kClose);
      trainer_.reset();
      End(call, absl::OkStatus());
    };
    Train();
    return process_.alive();
  } catch (const Failure&) {
    return false;
  }
}

void Program::Stop() {
  if (trainer_ == nullptr || std::exchange(stopping_, true)) return;
  process_.Spawn([this] {
    Call& call = Begin(Call::Kind::kStop);
    End(call, trainer_->Stop());
    stopping_ = false;
  });
}

void Program::Train() {
  const Scenario& scenario = context_.scenario;
  context_.on_step(0);
  Make(Call::Kind::kResume, [&](Call& /*call*/) -> absl::Status {
    // Only the first worker's weights may count.
    const Values weights(static_cast<size_t>(scenario.recipe.tensors) * scenario.recipe.tensor_size,
                         static_cast<float>(cluster_.rank));
    GRADWIRE_ASSIGN_OR_RETURN(trainer_,
                              Trainer::Create(scenario.recipe, cluster_, &context_.files, weights));
    return trainer_->Resume();
  });
  if (scenario.gathers_first) Gather();
  while (step() < scenario.steps_by_rank[cluster_.rank]) {
    process_.Sleep(context_.world.dice().UpTo(scenario.compute_time));
    if (must_throw_) throw Failure();
    const int joins = joins_;
    Step();
    // With one copy, a worker that has just joined has to begin with a step.
    if (joins_ != joins && cluster_.copies == 1) continue;
    if (step() == scenario.gather_after) Gather();
    if (step() == scenario.save_after)
      Make(Call::Kind::kSave, [&](Call& /*call*/) { return trainer_->SaveCheckpoint(); });
  }
  context_.on_step(step() + 1);
  Make(Call::Kind::kFinish, [&](Call& /*call*/) { return trainer_->Finish(); });
}

void Program::Gather() {
  Make(Call::Kind::kGather, [&](Call& call) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(call.gathered, trainer_->AllGather(WorkerHost(cluster_.rank)));
    return absl::OkStatus();
  });
}

void Program::Step() {
  const Scenario& scenario = context_.scenario;
  context_.on_step(step() + 1);
  Make(Call::Kind::kStep, [&](Call& call) {
    call.ticket = context_.history.tickets++;
    Values gradient = scenario.oracle == Scenario::Oracle::kLedger
                          ? LedgerGradient(scenario.recipe, call)
                          : TwinGradient(call);
    call.poisoned = call.rank == scenario.nan_rank && call.step_before + 1 == scenario.nan_step;
    // Only one shard can then see it.
    if (call.poisoned) gradient.back() = std::nanf("");
    const int joins = joins_;
    const int skipped = trainer_->skipped_steps();
    absl::Status status = trainer_->Step(gradient);
    if (trainer_->skipped_steps() != skipped) call.outcome = Call::Outcome::kSkipped;
    if (joins_ != joins) call.outcome = Call::Outcome::kRejoined;
    return status;
  });
}

void Program::Make(Call::Kind kind, absl::FunctionRef<absl::Status(Call&)> make) {
  Call& call = Begin(kind);
  if (trainer_ != nullptr) {
    call.step_before = step();
    call.before = trainer_->weights();
  }
  End(call, make(call));
  if (!call.Succeeded()) throw Failure();
  call.step_after = step();
  call.after = trainer_->weights();
  call.choice = trainer_->choice();
  uint64_t sum = 0;
  for (const float each : call.after) sum = 31 * sum + absl::bit_cast<uint32_t>(each);
  context_.world.trace().Mix(sum);
}

Call& Program::Begin(Call::Kind kind) {
  return context_.history.calls.emplace_back(
      Call{kind, cluster_.rank, launch_, life_, process_.Now()});
}

void Program::End(Call& call, const absl::Status& status) {
  call.end = process_.Now();
  call.status = status;
  if (call.outcome == Call::Outcome::kUnderWay) call.outcome = Call::Outcome::kDone;
  if (!status.ok()) call.outcome = Call::Outcome::kFailed;
  if (!process_.alive()) call.outcome = Call::Outcome::kKilled;
  process_.Print([&] {
    return absl::StrCat("== ", Describe(call), ": ", status.ToString(),
                        call.outcome == Call::Outcome::kSkipped ? ", skipped" : "",
                        call.outcome == Call::Outcome::kRejoined ? ", joined again" : "");
  });
}

}  // namespace gradwire::sim
