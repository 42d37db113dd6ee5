// Runs many seeds of the simulation, or shows one in full.
//
//   tools/bazel run //cc/sim:explore -- --seeds=100000
//   tools/bazel run //cc/sim:explore -- --trace=1234

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <new>
#include <optional>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/sim/draw.h"
#include "cc/sim/scenario.h"
#include "cc/sim/simulation.h"

ABSL_FLAG(uint64_t, first_seed, 0, "The first seed to run.");
ABSL_FLAG(uint64_t, seeds, 100000, "How many seeds to run.");
ABSL_FLAG(uint64_t, stride, 1, "From one seed to the next. The odd ones have two copies.");
ABSL_FLAG(uint32_t, processes, 0, "How many processes share them out. 0 is one for each core.");
ABSL_FLAG(uint64_t, max_failures, 10, "Stops once so many seeds have failed.");
ABSL_FLAG(std::optional<uint64_t>, trace, std::nullopt,
          "Runs only this seed, and prints every message, call and fault.");

namespace gradwire::sim {
namespace {

// A seed that takes this long in real time is stuck in a loop, or on a lock that Env cannot see.
constexpr unsigned int kLongestSeconds = 120;
constexpr uint32_t kMostProcesses = 256;

// In memory that all the processes share.
struct Tally {
  std::atomic<uint64_t> begun = 0;
  std::atomic<uint64_t> passed = 0;
  std::atomic<uint64_t> failed = 0;
  // The sum of the seeds' digests, which no order changes.
  std::atomic<uint64_t> digest = 0;
  std::array<std::atomic<uint64_t>, kMostProcesses> running{};
};

void Report(uint64_t seed, absl::string_view problem, Tally& tally) {
  ++tally.failed;
  std::cout << absl::StrFormat("Seed %d: %s\n", seed, problem) << std::flush;
}

[[noreturn]] void RunSeeds(Tally& tally, uint32_t slot) {
  for (uint64_t next = tally.begun++;
       next < absl::GetFlag(FLAGS_seeds) && tally.failed < absl::GetFlag(FLAGS_max_failures);
       next = tally.begun++) {
    const uint64_t seed = tally.running.at(slot) =
        absl::GetFlag(FLAGS_first_seed) + next * absl::GetFlag(FLAGS_stride);
    alarm(kLongestSeconds);
    const Result result = Simulate(DrawScenario(seed));
    tally.digest += result.digest;
    result.verdict.ok() ? void(++tally.passed) : Report(seed, result.verdict.message(), tally);
  }
  std::_Exit(0);
}

// A seed that crashes ends only its process, and another takes the seeds after it.
bool Explore() {
  void* const shared =
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return false;
  Tally& tally = *new (shared) Tally();
  std::map<pid_t, uint32_t> slots;
  const auto start = [&](uint32_t slot) {
    const pid_t child = fork();
    if (child == 0) RunSeeds(tally, slot);
    if (child > 0) slots[child] = slot;
  };
  const uint32_t asked = absl::GetFlag(FLAGS_processes);
  const uint32_t processes =
      std::clamp(asked > 0 ? asked : std::thread::hardware_concurrency(), 1U, kMostProcesses);
  const absl::Time began = absl::Now();
  for (uint32_t slot = 0; slot < processes; ++slot) start(slot);
  int status = 0;
  for (pid_t child = wait(&status); child > 0; child = wait(&status)) {
    if (status == 0) continue;
    const uint32_t slot = slots.at(child);
    Report(tally.running.at(slot),
           WTERMSIG(status) == SIGALRM
               ? "it never ended"
               : absl::StrFormat("it crashed with signal %d", WTERMSIG(status)),
           tally);
    start(slot);
  }
  const double seconds = absl::ToDoubleSeconds(absl::Now() - began);
  std::cout << absl::StrFormat(
      "%d seeds passed and %d failed, in %.1f s: %.0f a second. Their digest is %016x.\n",
      tally.passed.load(), tally.failed.load(), seconds,
      static_cast<double>(tally.passed + tally.failed) / seconds, tally.digest.load());
  if (tally.failed > 0) std::cout << "To see what happened in one, run it with --trace=SEED.\n";
  return tally.passed == absl::GetFlag(FLAGS_seeds);
}

bool Show(uint64_t seed) {
  const Scenario scenario = DrawScenario(seed);
  std::cout << std::unitbuf << Describe(scenario);
  const Result result = Simulate(scenario, &std::cout);
  std::cout << absl::StrFormat("Seed %d, whose digest is %016x: %s\n", seed, result.digest,
                               result.verdict.ok() ? "passed" : result.verdict.message());
  return result.verdict.ok();
}

}  // namespace
}  // namespace gradwire::sim

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("Runs many seeds of the simulation, or shows one in full.");
  if (absl::ParseCommandLine(argc, argv).size() > 1) {
    std::cerr << "It takes only flags; see --helpfull.\n";
    return 2;
  }
  const std::optional<uint64_t> seed = absl::GetFlag(FLAGS_trace);
  const bool passed = seed ? gradwire::sim::Show(*seed) : gradwire::sim::Explore();
  return passed ? 0 : 1;
}
