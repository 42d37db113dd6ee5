#include "cc/federated/federated_server.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/running_clock.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/federated/global_model.h"
#include "cc/federated/round.h"

namespace gradwire {
namespace {

constexpr int kCheckpointsKept = 3;

}  // namespace

struct FederatedServer::State {
  absl::Status Resume(FileSystem& files) {
    const absl::MutexLock lock(&mutex);
    const std::string& path = schedule.settings().checkpoint_folder();
    if (path.empty()) return absl::OkStatus();
    GRADWIRE_ASSIGN_OR_RETURN(folder, CheckpointFolder::Open(files, path, kCheckpointsKept));
    GRADWIRE_ASSIGN_OR_RETURN(std::optional<Checkpoint> found,
                              folder->ReadNewest([this](absl::string_view warning) {
                                mutex.AssertHeld();
                                report.add_warnings(warning);
                              }));
    if (!found) return absl::OkStatus();
    applied = found->run.step();
    return Annotate(absl::StrCat("the checkpoint in ", path), model->Restore(*std::move(found)));
  }

  const ModelLayout layout;
  const Schedule schedule;
  const Codecs codecs;
  Env& env;
  std::unique_ptr<GlobalModel> model;
  std::unique_ptr<CheckpointFolder> folder;

  // Held for a whole round, and taken first.
  absl::Mutex driving;
  // It also guards the model, while a round is open.
  absl::Mutex mutex ABSL_ACQUIRED_AFTER(driving);
  RunningClock clock ABSL_GUARDED_BY(mutex){env};
  std::unique_ptr<Round> round ABSL_GUARDED_BY(mutex);
  proto::RoundReport report ABSL_GUARDED_BY(mutex);
  int64_t applied ABSL_GUARDED_BY(mutex) = 0;
  int64_t attempt ABSL_GUARDED_BY(mutex) = 0;
  bool stopped ABSL_GUARDED_BY(mutex) = false;
  bool dismissed ABSL_GUARDED_BY(mutex) = false;
};

absl::StatusOr<std::unique_ptr<FederatedServer>> FederatedServer::Create(
    const proto::ModelSpec& spec, const TensorMap& weights, const proto::Federation& settings,
    FileSystem& files, Env* env) {
  return CatchAsStatus([&]() -> absl::StatusOr<std::unique_ptr<FederatedServer>> {
    GRADWIRE_ASSIGN_OR_RETURN(ModelLayout layout, ModelLayout::Of(spec));
    GRADWIRE_ASSIGN_OR_RETURN(Schedule schedule, Schedule::Of(settings));
    GRADWIRE_ASSIGN_OR_RETURN(Codecs codecs, Codecs::Parse(schedule.settings().compression()));
    GRADWIRE_RETURN_IF_ERROR(codecs.CheckRules(layout));
    auto state =
        absl::WrapUnique(new State{std::move(layout), std::move(schedule), std::move(codecs),
                                   env != nullptr ? *env : Env::System()});
    GRADWIRE_ASSIGN_OR_RETURN(state->model,
                              GlobalModel::Create(state->layout, state->schedule, weights));
    GRADWIRE_RETURN_IF_ERROR(state->Resume(files));
    return absl::WrapUnique(new FederatedServer(std::move(state)));
  });
}

FederatedServer::FederatedServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

FederatedServer::~FederatedServer() = default;

absl::StatusOr<proto::RoundReport> FederatedServer::RunRound(
    absl::FunctionRef<absl::Status()> meanwhile) {
  State& state = *state_;
  const absl::Duration length = absl::Milliseconds(state.schedule.settings().deadline_millis());
  return Run(length, [&](const std::vector<int64_t>& /*clients*/) {
    const auto over = [&]() ABSL_SHARED_LOCKS_REQUIRED(state.mutex) {
      return state.stopped || state.round->IsComplete();
    };
    while (true) {
      GRADWIRE_RETURN_IF_ERROR(meanwhile());
      const absl::MutexLock lock(&state.mutex);
      const absl::Duration left = state.round->deadline() - state.clock.Now();
      if (left <= absl::ZeroDuration() ||
          state.env.AwaitFor(state.mutex, over, std::min(left, RunningClock::kTick)))
        return absl::OkStatus();
    }
  });
}

absl::StatusOr<proto::RoundReport> FederatedServer::SimulateRound(
    absl::FunctionRef<absl::Status(int64_t client)> play) {
  return Run(absl::InfiniteDuration(), [&](const std::vector<int64_t>& clients) {
    for (const int64_t client : clients) GRADWIRE_RETURN_IF_ERROR(play(client));
    return absl::OkStatus();
  });
}

absl::StatusOr<proto::RoundReport> FederatedServer::Run(
    absl::Duration length,
    absl::FunctionRef<absl::Status(const std::vector<int64_t>& clients)> await) {
  State& state = *state_;
  const absl::MutexLock driving(&state.driving);
  absl::Status status = CatchAsStatus([&] {
    absl::ReleasableMutexLock lock(&state.mutex);
    if (state.stopped) return absl::FailedPreconditionError("this server has been stopped");
    state.round = std::make_unique<Round>(
        Round::Context{state.layout, state.schedule, state.codecs, *state.model, state.report},
        state.applied, state.attempt, state.env.Nonce(), state.clock.Now() + length);
    const std::vector<int64_t> clients = state.round->clients();
    lock.Release();
    return await(clients);
  });

  absl::ReleasableMutexLock lock(&state.mutex);
  const std::unique_ptr<Round> round = std::move(state.round);
  if (status.ok() && state.stopped && !round->IsComplete())
    status = absl::CancelledError("this server was closed in the middle of a round");
  if (!status.ok()) {
    state.model->Discard();
    return status;
  }
  const auto finish = [&]() -> absl::StatusOr<proto::RoundReport> {
    state.mutex.AssertHeld();
    round->Finish();
    proto::RoundReport report = std::exchange(state.report, {});
    state.attempt = report.applied() ? 0 : state.attempt + 1;
    state.applied += report.applied() ? 1 : 0;
    return report;
  };
  GRADWIRE_ASSIGN_OR_RETURN(const proto::RoundReport report, CatchAsStatus(finish));
  // Only the next round changes the weights.
  lock.Release();
  return CatchAsStatus([&]() -> absl::StatusOr<proto::RoundReport> {
    if (report.applied() && state.folder) {
      GRADWIRE_RETURN_IF_ERROR(
          Annotate(absl::StrCat("round ", report.round(), " was applied, but not saved"),
                   state.folder->Write(state.model->Save(report.round() + 1))));
    }
    return report;
  });
}

absl::StatusOr<proto::ClientReply> FederatedServer::Handle(const proto::ClientRequest& request,
                                                           bool use_threads) {
  State& state = *state_;
  if (request.protocol() != kFederatedProtocol) {
    return absl::FailedPreconditionError(
        absl::StrCat("the client speaks version ", request.protocol(),
                     " of the protocol, and the server version ", kFederatedProtocol));
  }
  if (const int64_t clients = state.schedule.settings().clients();
      request.client() < 0 || request.client() >= clients) {
    return absl::FailedPreconditionError(absl::StrCat(
        "clients are numbered from 0 to ", clients - 1, ", and this one is ", request.client()));
  }
  return CatchAsStatus([&]() -> absl::StatusOr<proto::ClientReply> {
    const absl::MutexLock lock(&state.mutex);
    if (state.round && !state.stopped && state.round->Takes(request))
      return state.round->Handle(request, state.clock.Now(), use_threads);
    if (request.has_upload()) state.report.set_late(state.report.late() + 1);
    if (!request.has_poll())
      return absl::AbortedError(absl::StrCat("round ", request.ticket().round(),
                                             " is over for client ", request.client()));
    proto::ClientReply reply;
    state.dismissed ? reply.set_finished(true) : reply.set_wait(true);
    return reply;
  });
}

void FederatedServer::Finish() {
  const absl::MutexLock lock(&state_->mutex);
  state_->stopped = state_->dismissed = true;
}

void FederatedServer::Stop() {
  const absl::MutexLock lock(&state_->mutex);
  state_->stopped = true;
}

int64_t FederatedServer::round() const {
  const absl::MutexLock lock(&state_->mutex);
  return state_->applied;
}

absl::StatusOr<TensorMap> FederatedServer::Weights() const {
  const absl::MutexLock lock(&state_->mutex);
  return CatchAsStatus([&]() -> absl::StatusOr<TensorMap> { return state_->model->Weights(); });
}

FederatedLink SimulatedLink(std::shared_ptr<FederatedServer> server) {
  return [server = std::move(server)](const proto::ClientRequest& request) {
    return server->Handle(request, /*use_threads=*/true);
  };
}

std::string DescribeRound(const proto::RoundReport& report) {
  const char* failure = report.warnings().empty() ? "had no quorum" : "was not applied";
  std::string text = absl::StrFormat(
      "Round %d %s: %d of %d clients, %.2f MB down and %.2f MB up, coverage %.1f%%.",
      report.round(), report.applied() ? "is done" : failure, report.accepted(),
      report.clients_size(), static_cast<double>(report.bytes_down()) / 1e6,
      static_cast<double>(report.bytes_up()) / 1e6, 100 * report.coverage());
  if (report.late() + report.repeated() + report.misshapen() + report.not_finite() > 0) {
    absl::StrAppendFormat(&text, " Refused: %d late, %d repeated, %d misshapen, %d not finite.",
                          report.late(), report.repeated(), report.misshapen(),
                          report.not_finite());
  }
  if (report.implausible() > 0)
    absl::StrAppendFormat(&text, " Refused as implausible: %d.", report.implausible());
  return text;
}

absl::StatusOr<TensorMap> CutAtRandom(const proto::ModelSpec& spec, const TensorMap& weights,
                                      double rate) {
  GRADWIRE_RETURN_IF_ERROR(CheckRate(rate));
  proto::Federation settings;
  settings.set_clients(1);
  settings.set_scheme(proto::Federation::RANDOM);
  return CatchAsStatus([&]() -> absl::StatusOr<TensorMap> {
    GRADWIRE_ASSIGN_OR_RETURN(const ModelLayout layout, ModelLayout::Of(spec));
    GRADWIRE_ASSIGN_OR_RETURN(const Schedule schedule, Schedule::Of(settings));
    GRADWIRE_ASSIGN_OR_RETURN(const auto model, GlobalModel::Create(layout, schedule, weights));
    return model->Cut(SubModel(layout, schedule, 0, 0, rate, /*permute=*/true));
  });
}

}  // namespace gradwire
