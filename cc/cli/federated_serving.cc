#include "cc/cli/federated_serving.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <cstddef>
#include <iostream>

#include "absl/strings/string_view.h"
#include "absl/time/clock.h"
#include "cc/base/atomic_file.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/base/text.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/federated/settings.h"
#include "cc/federated/spec_text.h"
#include "cc/tensor/safetensors.h"

namespace gradwire {
namespace {

constexpr size_t kMostTextBytes = 16 << 20;

absl::StatusOr<proto::Federation> ReadSettings(const std::string& path) {
  struct FirstError : google::protobuf::io::ErrorCollector {
    void RecordError(int line, int /*column*/, absl::string_view message) override {
      status.Update(Invalid("line ", line + 1, ": ", message));
    }

    absl::Status status;
  } first;
  GRADWIRE_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, kMostTextBytes));
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&first);
  proto::Federation settings;
  if (!parser.ParseFromString(text, &settings)) first.status.Update(Invalid("it does not parse"));
  GRADWIRE_RETURN_IF_ERROR(Annotate(path, first.status));
  return settings;
}

absl::Status RunOne(FederatedServer& server, const Rounds& rounds,
                    absl::FunctionRef<absl::Status()> meanwhile) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::RoundReport report, server.RunRound(meanwhile));
  for (const std::string& warning : report.warnings()) std::cerr << warning << '\n';
  std::cout << DescribeRound(report) << '\n' << std::flush;
  if (!report.applied() || rounds.evaluate_every == 0 ||
      server.round() % rounds.evaluate_every != 0)
    return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(const proto::EvaluationReport measured,
                            server.RunEvaluation(server.settings().per_round(), meanwhile));
  std::cout << DescribeEvaluation(measured) << '\n' << std::flush;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<FederatedServer>> OpenFederation(const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::string text,
                            ReadTextFile(folder + "/model.spec", kMostTextBytes));
  const absl::StatusOr<proto::ModelSpec> spec = ParseModelSpec(text);
  if (!spec.ok()) return Annotate(folder + "/model.spec", spec.status());
  GRADWIRE_ASSIGN_OR_RETURN(proto::Federation settings, ReadSettings(folder + "/settings.txtpb"));
  if (settings.checkpoint_folder().empty()) settings.set_checkpoint_folder(folder + "/checkpoints");
  GRADWIRE_ASSIGN_OR_RETURN(const auto source,
                            FileSystem::Posix().Open(folder + "/weights.safetensors"));
  const absl::StatusOr<TensorMap> weights = ReadSafetensors(*source, kOnlyTheFileLimits);
  if (!weights.ok()) return Annotate(folder + "/weights.safetensors", weights.status());
  return FederatedServer::Create(*spec, *weights, settings);
}

absl::Status RunFederation(FederatedServer& server, const std::string& folder, const Rounds& rounds,
                           absl::FunctionRef<bool()> stop) {
  if (rounds.evaluate_every > 0)
    GRADWIRE_RETURN_IF_ERROR(CheckEvaluation(server.settings(), server.settings().per_round()));
  std::cout << "Starting at round " << server.round() << ".\n" << std::flush;
  while (server.round() < rounds.count && !server.IsBudgetSpent()) {
    const absl::Status status = RunOne(
        server, rounds, [&] { return stop() ? absl::CancelledError("") : absl::OkStatus(); });
    if (absl::IsCancelled(status)) {
      // Clients are not told, and so wait for the server to come back.
      std::cout << "Stopped after " << server.round() << " of " << rounds.count
                << " rounds. The same command goes on from there.\n";
      return absl::OkStatus();
    }
    GRADWIRE_RETURN_IF_ERROR(status);
  }
  if (server.round() < rounds.count)
    std::cout << "The privacy budget is spent after " << server.round() << " rounds.\n"
              << std::flush;
  GRADWIRE_ASSIGN_OR_RETURN(const TensorMap weights, server.Weights());
  GRADWIRE_RETURN_IF_ERROR(
      WriteAtomically(FileSystem::Posix(), folder + "/trained.safetensors",
                      [&](ByteSink& sink) { return WriteSafetensors(weights, sink); }));
  server.Finish();
  absl::SleepFor(kFarewell);
  return absl::OkStatus();
}

}  // namespace gradwire
