#include <malloc.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <iostream>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/running_clock.h"
#include "cc/base/status_macros.h"
#include "cc/cli/commands.h"
#include "cc/cli/federated_serving.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/grpc_server.h"
#include "cc/server/server.h"

namespace gradwire {
namespace {

// Before any thread starts, so that all inherit it.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Prints what has changed about the job.
void Log(const proto::JobStatus& before, const proto::JobStatus& now) {
  for (const proto::View::Change& each : now.view().changes()) {
    if (now.view().job() != before.view().job() || each.view() > before.view().number())
      std::cout << "View " << each.view() << ": " << absl::Utf8SafeCHexEscape(each.what()) << '\n'
                << std::flush;
  }
  if (before.state() == now.state() && before.last_end() == now.last_end()) return;
  // With two copies, the job may only have got another coordinator.
  if ((before.state() == "training" && !now.has_view()) || before.last_end() != now.last_end())
    std::cout << "The job has ended: " << now.last_end() << ".\n";
  if (now.state() == "training" && now.view().reign() <= 1)
    std::cout << "A job has started, with workers: " << now.workers_size() << ".\n";
  std::cout.flush();
}

// Has any job save or take over the shards, and waits until it has. Returns false if it did not
// within `grace`.
bool AwaitCheckpoint(Server& server, absl::Duration grace) {
  RunningClock clock;
  const absl::Time deadline = clock.Now() + grace;
  const auto next_tick = [&] { return std::min(RunningClock::kTick, deadline - clock.Now()); };
  for (absl::Time ask_at = clock.Now(); !server.holder.AwaitRelease(next_tick());) {
    if (clock.Now() >= deadline) return false;
    if (clock.Now() < ask_at) continue;
    // The workers may answer with another business, or the one that is told may die.
    ask_at = clock.Now() + absl::Seconds(10);
    server.coordinator.AskToLeave();
  }
  for (bool written = false; !written && clock.Now() < deadline;)
    written = server.coordinator.AwaitCheckpointWritten(next_tick());
  return true;
}

// A job that is being stopped at the same time still has to write its last checkpoint.
void AwaitFilesClosed(const GrpcServer& hosted, absl::Duration grace) {
  RunningClock clock;
  for (const absl::Time end = clock.Now() + grace; hosted.AreFilesInUse() && clock.Now() < end;)
    absl::SleepFor(RunningClock::kTick);
}

struct Serving {
  ServeOptions options;
  bool insecure = false;
  double grace = 25;
  // Empty for a shard.
  std::string federated;
  Rounds rounds;
};

absl::StatusOr<int> Run(Serving serving) {
  ServeOptions& options = serving.options;
  const sigset_t signals = BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread has started.
  // Only the main arena can give back all that was freed.
  mallopt(M_ARENA_MAX, 1);
  if (serving.federated.empty()) {
    // Each step's messages then reuse the memory of the last one's, with no page faults.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    // NOLINTEND(concurrency-mt-unsafe)
  } else {
    GRADWIRE_ASSIGN_OR_RETURN(options.federated, OpenFederation(serving.federated));
  }
  GRADWIRE_ASSIGN_OR_RETURN(options.security, SecurityFromEnvironment());
  options.security.insecure |= serving.insecure;
  GRADWIRE_ASSIGN_OR_RETURN(const auto hosted, GrpcServer::Start(options));
  if (options.metrics)
    std::cout << "Metrics are at http://"
              << Address{options.metrics->host, hosted->metrics_port()}.ToString() << "/metrics\n";
  std::cout << "Serving on " << Address{options.address.host, hosted->port()}.ToString() << '\n'
            << std::flush;

  if (options.federated) {
    const timespec at_once{};
    GRADWIRE_RETURN_IF_ERROR(
        RunFederation(*options.federated, serving.federated, serving.rounds,
                      [&] { return sigtimedwait(&signals, nullptr, &at_once) > 0; }));
    return 0;
  }
  Server& server = *hosted->server();
  // Describe also drives the coordinator, which has no thread of its own.
  const timespec tick = absl::ToTimespec(RunningClock::kTick);
  for (proto::JobStatus last; sigtimedwait(&signals, nullptr, &tick) < 0;) {
    const proto::JobStatus now = server.Describe();
    Log(std::exchange(last, now), now);
  }
  // This thread now takes a second signal, which ends the process at once.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  std::cout << "Stopping, once any job has saved a checkpoint.\n" << std::flush;
  const absl::Time told = absl::Now();
  if (!AwaitCheckpoint(server, absl::Seconds(serving.grace)))
    std::cout << "The job did not save in time.\n";
  AwaitFilesClosed(*hosted, absl::Seconds(serving.grace) - (absl::Now() - told));
  return 0;
}

absl::StatusOr<Command::Action> Prepare(const Arguments& arguments) {
  if (!arguments.positional().empty())
    return Invalid("it takes only flags. Give an address as --address HOST:PORT");
  Serving serving{{}, arguments.Has("insecure")};
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("grace", serving.grace));
  serving.federated = arguments.Text("federated");
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("rounds", serving.rounds.count));
  GRADWIRE_RETURN_IF_ERROR(arguments.Read("evaluate_every", serving.rounds.evaluate_every));
  if (arguments.Has("evaluate_every") &&
      (serving.federated.empty() || serving.rounds.evaluate_every < 1))
    return Invalid("--evaluate_every goes with --federated, and is at least 1");
  if (serving.grace < 0) return Invalid("--grace must be at least 0");
  if (serving.federated.empty() ? arguments.Has("rounds")
                                : serving.rounds.count < 1 || arguments.Has("metrics")) {
    return Invalid("--federated goes with --rounds, which is at least 1, and not with --metrics");
  }
  ServeOptions& options = serving.options;
  options.witness = arguments.Has("witness");
  if (options.witness && !serving.federated.empty())
    return Invalid("--witness does not go with --federated");
  options.folder = arguments.Text("folder");
  if (arguments.Has("folder") && (options.folder.empty() || !serving.federated.empty()))
    return Invalid("--folder needs a folder's name, and does not go with --federated");
  GRADWIRE_ASSIGN_OR_RETURN(options.address,
                            Address::Parse(arguments.Text("address", "127.0.0.1:29500")));
  if (arguments.Has("metrics")) {
    GRADWIRE_ASSIGN_OR_RETURN(options.metrics, Address::Parse(arguments.Text("metrics")));
  }
  return [serving] { return Run(serving); };
}

}  // namespace

Command ServeCommand() {
  return {
      "serve",
      "Runs a shard, or a federated server, as a process of its own.",
      "[FLAGS]",
      "Serves one shard of one job after another. Workers bring the model and the optimizer,\n"
      "and list their servers in GRADWIRE_SERVERS. The token comes from GRADWIRE_TOKEN or\n"
      "GRADWIRE_TOKEN_FILE, and TLS from GRADWIRE_TLS_CERT, _KEY, _CA and _MUTUAL.\n"
      "On SIGTERM it has the job save a checkpoint and, with two copies, take over its shards.",
      {{"address", "HOST:PORT",
        "Where to listen. The port 0 picks a free one. Default: 127.0.0.1:29500."},
       {"metrics", "HOST:PORT", "Where to serve Prometheus metrics, which need no token."},
       {"witness", "",
        "Holds no shard, and decides the views of jobs that name it in GRADWIRE_STORE."},
       {"folder", "DIR",
        "Also keeps checkpoints under this folder, for workers that name it in GRADWIRE_FILES."},
       {"grace", "SECONDS", "The longest wait for that checkpoint. Default: 25."},
       {"federated", "FOLDER",
        "Runs federated rounds instead, on the folder's model.spec, weights.safetensors and "
        "settings.txtpb. It saves each round and resumes there, and after the last it writes "
        "trained.safetensors."},
       {"rounds", "N", "With --federated: how many, counting those before a resume."},
       {"evaluate_every", "N",
        "With --federated: after each so many rounds, has a round's number of clients evaluate."},
       {"insecure", "", "Takes no TLS from the token, and may listen beyond loopback with none."}},
      {"GRADWIRE_TOKEN_FILE=token gradwire serve --address 10.0.0.5:29500",
       "gradwire serve --folder /data/runs", "gradwire serve --federated run --rounds 300"},
      Prepare};
}

}  // namespace gradwire
