#include "cc/federated/federated_server.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/federated/buffered_round.h"
#include "cc/federated/client_memory.h"
#include "cc/federated/evaluation_round.h"
#include "cc/federated/front_desk.h"
#include "cc/federated/global_model.h"
#include "cc/federated/policy.h"
#include "cc/federated/private_policy.h"
#include "cc/federated/round.h"
#include "cc/federated/secure_round.h"
#include "cc/federated/settings.h"

namespace gradwire {
namespace {

constexpr int kCheckpointsKept = 3;
constexpr const char* kClientsPart = "clients";

// FrontDesk's Run or Simulate.
using Drive =
    absl::FunctionRef<absl::Status(Round& round, Round::Start start, FrontDesk::Meanwhile finish)>;

std::unique_ptr<Round> NewRound(const RoundContext& context) {
  if (context.settings().has_secure_aggregation()) return std::make_unique<SecureRound>(context);
  if (context.settings().concurrency() > 0) return std::make_unique<BufferedRound>(context);
  return std::make_unique<Round>(context);
}

}  // namespace

// The desk's lock guards the model, the policy, the report and the counts.
struct FederatedServer::State {
  RoundContext context() { return {layout, schedule, codecs, *model, report}; }

  absl::Status Open(const TensorMap& weights, FileSystem& files, Env& env);
  absl::Status Restore(const Checkpoint& checkpoint);
  absl::Status Save();
  absl::StatusOr<proto::RoundReport> Train(Drive drive);
  absl::Status Conclude(proto::RoundReport& result);
  absl::StatusOr<proto::EvaluationReport> Evaluate(int64_t clients, Drive drive);

  const ModelLayout layout;
  const Schedule schedule;
  const Codecs codecs;
  std::unique_ptr<GlobalModel> model;
  proto::RoundReport report;
  std::unique_ptr<Policy> policy;
  std::unique_ptr<Round> round;
  std::unique_ptr<CheckpointFolder> folder;
  SimulatedMemories memories;
  int64_t applied = 0;
  int64_t attempt = 0;

  // Held for a whole round, and taken first.
  absl::Mutex driving;
  std::unique_ptr<FrontDesk> desk;
};

absl::Status FederatedServer::State::Open(const TensorMap& weights, FileSystem& files, Env& env) {
  GRADWIRE_ASSIGN_OR_RETURN(model, GlobalModel::Create(layout, schedule, weights));
  GRADWIRE_ASSIGN_OR_RETURN(policy, schedule.settings().has_privacy()
                                        ? NewPrivatePolicy(context(), files)
                                        : NewSeededPolicy(context()));
  round = NewRound(context());
  desk = std::make_unique<FrontDesk>(context(), *round, env);
  const std::string& path = schedule.settings().checkpoint_folder();
  if (path.empty()) return policy->Resume(nullptr);
  GRADWIRE_ASSIGN_OR_RETURN(folder, CheckpointFolder::Open(files, path, kCheckpointsKept));
  GRADWIRE_ASSIGN_OR_RETURN(
      const std::optional<Checkpoint> found,
      folder->ReadNewest([this](absl::string_view warning) { report.add_warnings(warning); }));
  return found ? Annotate(absl::StrCat("the checkpoint in ", path), Restore(*found))
               : policy->Resume(nullptr);
}

absl::Status FederatedServer::State::Restore(const Checkpoint& checkpoint) {
  proto::FederationState stored;
  applied = checkpoint.run.step();
  if (!stored.ParseFromString(checkpoint.run.user_state()) || applied < 0)
    return Invalid("it is not one of federated rounds");
  GRADWIRE_RETURN_IF_ERROR(model->Restore(checkpoint, stored));
  if (checkpoint.parts.count(kClientsPart) > 0)
    GRADWIRE_RETURN_IF_ERROR(memories.Restore(checkpoint.parts.at(kClientsPart)));
  return policy->Resume(&stored);
}

// It needs no lock, since only the next round changes what it reads.
absl::Status FederatedServer::State::Save() {
  proto::FederationState stored;
  Checkpoint checkpoint = model->Save(stored);
  policy->Save(stored);
  checkpoint.run.set_step(applied);
  checkpoint.run.set_user_state(stored.SerializeAsString());
  if (TensorMap kept = memories.Tensors(); !kept.empty())
    checkpoint.parts[kClientsPart] = std::move(kept);
  return folder->Write(checkpoint);
}

absl::StatusOr<proto::RoundReport> FederatedServer::State::Train(Drive drive) {
  Round::Start start{applied};
  policy->Plan(attempt, start);
  proto::RoundReport result;
  absl::Status status = drive(*round, std::move(start), [&] { return Conclude(result); });
  memories.Tidy();
  if (!status.ok()) {
    desk->Locked([&] {
      model->Discard();
      report.clear_clients();
      report.clear_sums();
    });
    return status;
  }
  if (result.applied() && folder) {
    GRADWIRE_RETURN_IF_ERROR(
        Annotate(absl::StrCat("round ", result.round(), " was applied, but not saved"), Save()));
  }
  return result;
}

absl::Status FederatedServer::State::Conclude(proto::RoundReport& result) {
  const Round::Tally tally = round->Finish();
  GRADWIRE_ASSIGN_OR_RETURN(const bool applies, policy->Conclude(applied, tally));
  applies ? model->Apply(applied) : model->Discard();
  result = std::exchange(report, {});
  result.set_round(applied);
  result.set_applied(applies);
  result.set_accepted(tally.accepted);
  result.set_coverage(model->Coverage());
  attempt = applies ? 0 : attempt + 1;
  applied += applies ? 1 : 0;
  return absl::OkStatus();
}

absl::StatusOr<proto::EvaluationReport> FederatedServer::State::Evaluate(int64_t clients,
                                                                         Drive drive) {
  GRADWIRE_RETURN_IF_ERROR(CheckEvaluation(schedule.settings(), clients));
  const absl::MutexLock lock(&driving);
  Round::Start start{applied};
  desk->Locked([&] {
    for (const int64_t client : schedule.DrawJudges(applied, clients)) {
      // In buffered rounds it may be training, and cannot finish until the next begins.
      if (!round->HasSeat(client)) start.clients.push_back(client);
    }
  });
  start.wanted = clients;
  proto::RoundReport traffic;
  EvaluationRound evaluation({layout, schedule, codecs, *model, traffic});
  proto::EvaluationReport result;
  GRADWIRE_RETURN_IF_ERROR(drive(evaluation, std::move(start), [&] {
    result = evaluation.Report();
    return absl::OkStatus();
  }));
  return result;
}

absl::StatusOr<std::unique_ptr<FederatedServer>> FederatedServer::Create(
    const proto::ModelSpec& spec, const TensorMap& weights, const proto::Federation& settings,
    FileSystem& files, Env* env) {
  return CatchAsStatus([&]() -> absl::StatusOr<std::unique_ptr<FederatedServer>> {
    GRADWIRE_ASSIGN_OR_RETURN(ModelLayout layout, ModelLayout::Of(spec));
    GRADWIRE_ASSIGN_OR_RETURN(Schedule schedule, Schedule::Of(settings));
    GRADWIRE_ASSIGN_OR_RETURN(Codecs codecs, Codecs::Parse(schedule.settings().compression()));
    GRADWIRE_RETURN_IF_ERROR(codecs.CheckRules(layout));
    if (schedule.settings().has_secure_aggregation() && !codecs.IsUplinkExact())
      return Invalid(
          "masked changes cannot be compressed, so secure aggregation takes a codec only as "
          "down=CODEC");
    auto state =
        absl::WrapUnique(new State{std::move(layout), std::move(schedule), std::move(codecs)});
    GRADWIRE_RETURN_IF_ERROR(state->Open(weights, files, env != nullptr ? *env : Env::System()));
    return absl::WrapUnique(new FederatedServer(std::move(state)));
  });
}

FederatedServer::FederatedServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

FederatedServer::~FederatedServer() = default;

absl::StatusOr<proto::RoundReport> FederatedServer::RunRound(
    absl::FunctionRef<absl::Status()> meanwhile) {
  State& state = *state_;
  const absl::MutexLock driving(&state.driving);
  return CatchAsStatus([&]() -> absl::StatusOr<proto::RoundReport> {
    GRADWIRE_RETURN_IF_ERROR(state.policy->CheckReady(/*is_simulated=*/false));
    GRADWIRE_ASSIGN_OR_RETURN(const bool has_audience,
                              state.desk->AwaitAudience(state.policy->Audience(), meanwhile));
    if (has_audience) {
      return state.Train([&](Round& round, Round::Start start, FrontDesk::Meanwhile finish) {
        return state.desk->Run(round, std::move(start), meanwhile, finish);
      });
    }
    proto::RoundReport report;
    report.set_round(state.applied);
    report.set_coverage(state.model->Coverage());
    report.add_warnings(absl::StrCat("Round ", state.applied, " has not begun, since fewer than ",
                                     state.policy->Audience(), " clients have shown up."));
    return report;
  });
}

absl::StatusOr<proto::RoundReport> FederatedServer::SimulateRound(
    absl::FunctionRef<absl::Status(int64_t client)> play) {
  State& state = *state_;
  const absl::MutexLock driving(&state.driving);
  return CatchAsStatus([&]() -> absl::StatusOr<proto::RoundReport> {
    GRADWIRE_RETURN_IF_ERROR(state.policy->CheckReady(/*is_simulated=*/true));
    return state.Train([&](Round& round, Round::Start start, FrontDesk::Meanwhile finish) {
      return state.desk->Simulate(round, std::move(start), play, finish);
    });
  });
}

absl::StatusOr<proto::EvaluationReport> FederatedServer::RunEvaluation(
    int64_t clients, absl::FunctionRef<absl::Status()> meanwhile) {
  return CatchAsStatus([&] {
    return state_->Evaluate(clients,
                            [&](Round& round, Round::Start start, FrontDesk::Meanwhile finish) {
                              return state_->desk->Run(round, std::move(start), meanwhile, finish);
                            });
  });
}

absl::StatusOr<proto::EvaluationReport> FederatedServer::SimulateEvaluation(
    int64_t clients, absl::FunctionRef<absl::Status(int64_t client)> play) {
  return CatchAsStatus([&] {
    return state_->Evaluate(clients,
                            [&](Round& round, Round::Start start, FrontDesk::Meanwhile finish) {
                              return state_->desk->Simulate(round, std::move(start), play, finish);
                            });
  });
}

absl::StatusOr<proto::ClientReply> FederatedServer::Handle(const proto::ClientRequest& request,
                                                           bool use_threads) {
  absl::StatusOr<proto::ClientReply> result;
  state_->desk->Handle(
      request, use_threads,
      [&](absl::StatusOr<proto::ClientReply> reply) { result = std::move(reply); }, nullptr);
  return result;
}

void FederatedServer::Handle(const proto::ClientRequest& request,
                             const Done<proto::ClientReply>& done, std::function<bool()> is_gone) {
  state_->desk->Handle(request, /*use_threads=*/false, done, std::move(is_gone));
}

void FederatedServer::Finish() { state_->desk->Close(/*dismissed=*/true); }

void FederatedServer::Stop() { state_->desk->Close(/*dismissed=*/false); }

int64_t FederatedServer::round() const {
  return state_->desk->Locked([&] { return state_->applied; });
}

bool FederatedServer::IsBudgetSpent() const {
  return state_->desk->Locked([&] { return state_->policy->IsSpent(); });
}

const proto::Federation& FederatedServer::settings() const { return state_->schedule.settings(); }

absl::StatusOr<TensorMap> FederatedServer::Weights() const {
  return CatchAsStatus([&]() -> absl::StatusOr<TensorMap> {
    return state_->desk->Locked([&] { return state_->model->Weights(); });
  });
}

std::shared_ptr<ClientMemory> SimulatedLink::MemoryOf(int64_t client) const {
  return server_->state_->memories.Of(client);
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
