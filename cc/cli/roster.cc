#include "cc/cli/roster.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <iostream>
#include <new>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/memory/memory.h"
#include "absl/time/clock.h"
#include "cc/base/status_macros.h"
#include "cc/plan/view.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/grpc_server.h"
#include "cc/server/server.h"

namespace gradwire {
namespace {

// A worker that keeps failing only holds the others up.
constexpr int kMostQuickFailures = 3;
constexpr absl::Duration kQuick = absl::Minutes(1);
constexpr absl::Duration kBetweenLooks = absl::Milliseconds(25);

// As a machine that is taken away does it, or the kernel when memory is short.
bool WasEndedFromOutside(int status) { return status == 128 + SIGKILL || status == 128 + SIGTERM; }

absl::StatusOr<std::unique_ptr<GrpcServer>> StartWitness(int port) {
  ServeOptions options{{"127.0.0.1", port}};
  GRADWIRE_ASSIGN_OR_RETURN(options.security, SecurityFromEnvironment());
  options.witness = true;
  return GrpcServer::Start(options);
}

}  // namespace

struct Roster::Board {
  // Whether the job has a view, and is not lost.
  std::atomic<bool> is_running = false;
  // The id that each rank has last had there, or 0.
  std::array<std::atomic<uint64_t>, kMostLaunchedWorkers> hosts{};
};

absl::StatusOr<std::unique_ptr<Roster>> Roster::Create(
    size_t workers, int port, std::map<std::string, std::string> variables) {
  void* const shared =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot share memory");
  return absl::WrapUnique(new Roster(workers, port, std::move(variables), *new (shared) Board()));
}

Roster::Roster(size_t workers, int port, std::map<std::string, std::string> variables, Board& board)
    : port_(port),
      variables_(std::move(variables)),
      board_(board),
      workers_(workers, {0, 0, 0, absl::Now()}) {}

Roster::~Roster() { munmap(&board_, sizeof(Board)); }

Process Roster::Aide() const {
  return {{}, variables_, {}, [this] { return RunWitness(); }};
}

int Roster::RunWitness() const {
  std::signal(SIGPIPE, SIG_IGN);
  const absl::StatusOr<std::unique_ptr<GrpcServer>> hosted = StartWitness(port_);
  if (!hosted.ok()) {
    // Most jobs never ask it, and those that do say that they could not.
    if (ProcessEnvironment("GRADWIRE_COPIES") == "2")
      std::cerr << "the witness cannot start: " << hosted.status().message() << ".\n";
    return 1;
  }
  for (;; absl::SleepFor(kBetweenLooks)) {
    const proto::View view = (*hosted)->server()->witness.Newest();
    if (view.job() == 0) continue;
    for (const Host& each : view.hosts()) {
      if (IsWorker(each) && each.number() < board_.hosts.size())
        board_.hosts[each.number()] = each.id();
    }
    board_.is_running = view.end().empty();
  }
}

// One that has been started again is none until the job has taken it.
bool Roster::HasMembers(const std::set<size_t>& running) const {
  return absl::c_any_of(running, [&](size_t rank) { return IsMember(rank); });
}

bool Roster::IsMember(size_t rank) const { return board_.hosts[rank] != workers_[rank].last_host; }

Overseer::Verdict Roster::Judge(size_t number, int status, const std::set<size_t>& running) {
  Worker& worker = workers_[number];
  worker.last_host = board_.hosts[number];
  worker.status = status;
  has_finished_ |= status == 0;
  if (status == 0) return Verdict::kLeaveOut;
  if (!board_.is_running) return Verdict::kFail;
  if (!HasMembers(running)) return Verdict::kFail;
  const absl::Time now = absl::Now();
  const bool is_quick =
      now - std::exchange(worker.start, now) < kQuick && !WasEndedFromOutside(status);
  worker.quick_failures = is_quick ? worker.quick_failures + 1 : 0;
  return worker.quick_failures < kMostQuickFailures ? Verdict::kRestart : Verdict::kLeaveOut;
}

// Those that are still on their way to a job that has finished would wait in vain.
std::optional<int> Roster::Outcome(const std::set<size_t>& running) const {
  if (!has_finished_ || absl::c_any_of(running, [&](size_t rank) {
        return workers_[rank].status == 0 || IsMember(rank);
      }))
    return std::nullopt;
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    // Worker 0 is the one that saves and reports.
    if (const int status = workers_[rank].status;
        status != 0 && (rank == 0 || !WasEndedFromOutside(status)))
      return status;
  }
  return 0;
}

}  // namespace gradwire
