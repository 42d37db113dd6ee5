#include "cc/cli/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <list>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cc/base/running_clock.h"
#include "cc/base/status_macros.h"
#include "cc/cli/prefixed_output.h"

// NOLINTBEGIN(concurrency-mt-unsafe): these processes have one thread.
namespace gradwire {
namespace {

// What the supervisor gets when the process that the user started has been killed.
constexpr int kAbandoned = SIGUSR1;
constexpr int kCannotRun = 127;
// After a failure, the others have this long to report it, and as long again after SIGTERM.
constexpr absl::Duration kAfterFailure = absl::Seconds(3);

sigset_t WatchedSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGCHLD, SIGTERM, SIGINT, SIGQUIT, kAbandoned}) sigaddset(&signals, each);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // Unless under nohup.
  return signals;
}

int ExitStatus(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

// Starts a process group that gets `signal` when this process dies. Returns 0 in the child.
absl::StatusOr<pid_t> Fork(int signal) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, "cannot start a process");
  setpgid(child, 0);
  if (child == 0 && (prctl(PR_SET_PDEATHSIG, signal) != 0 || getppid() != parent))
    _exit(kCannotRun);
  return child;
}

[[noreturn]] void Become(const Process& process) {
  if (const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC); nothing >= 0)
    dup2(nothing, STDIN_FILENO);
  for (const auto& [name, value] : process.variables)
    setenv(name.c_str(), value.c_str(), /*replace=*/1);
  if (!process.cores.empty()) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (const int core : process.cores) CPU_SET(core, &cores);
    sched_setaffinity(0, sizeof(cores), &cores);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (const int each : {SIGPIPE, SIGTTOU}) std::signal(each, SIG_DFL);
  if (process.function) _exit(process.function());
  std::vector<char*> words;
  words.reserve(process.command.size() + 1);
  for (const std::string& word : process.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  std::cerr << "cannot run " << words[0] << ": " << std::strerror(errno) << '\n';
  _exit(kCannotRun);
}

bool HasChildren() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

// The supervisor adopts whatever loses its parent, so this reaches every descendant.
void KillDescendants() {
  const std::string own = std::to_string(getpid());
  do {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
      pid_t process = 0;
      std::string stat;
      if (!absl::SimpleAtoi(entry.path().filename().string(), &process) ||
          !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0'))
        continue;
      // After the name come the state and the parent.
      const std::vector<std::string> fields =
          absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
      if (fields.size() > 1 && fields[1] == own) kill(process, SIGKILL);
    }
  } while (wait(nullptr) > 0);
}

class Group {
 public:
  Group(const std::vector<Process>& processes, absl::Duration grace, Overseer& overseer)
      : processes_(processes), grace_(grace), overseer_(overseer) {
    const sigset_t watched = WatchedSignals();
    signals_ = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
  }

  ~Group() {
    KillDescendants();
    for (PrefixedOutput& each : outputs_) each.Drain();
    close(signals_);
  }

  absl::Status StartAll() {
    GRADWIRE_ASSIGN_OR_RETURN(aide_, Start(overseer_.Aide(), "gradwire: "));
    for (size_t number = 0; number < processes_.size(); ++number)
      GRADWIRE_RETURN_IF_ERROR(Start(number));
    return absl::OkStatus();
  }

  Ending Await() {
    // A wrapper script may die of SIGTERM while the program under it is still saving.
    while ((!running_.empty() || (ending_.told_to_stop && HasChildren())) &&
           clock_.Now() < kill_at_) {
      std::vector<pollfd> waits = {{signals_, POLLIN, 0}};
      for (const PrefixedOutput& each : outputs_) waits.push_back({each.descriptor(), POLLIN, 0});
      poll(waits.data(), waits.size(),
           static_cast<int>(absl::ToInt64Milliseconds(RunningClock::kTick)));
      outputs_.remove_if([](PrefixedOutput& each) {
        each.Forward();
        if (!each.is_open()) each.Drain();
        return !each.is_open();
      });
      for (signalfd_siginfo info{}; read(signals_, &info, sizeof(info)) > 0;)
        info.ssi_signo == SIGCHLD ? Reap() : Stop(static_cast<int>(info.ssi_signo));
      if (clock_.Now() < terminate_at_) continue;
      terminate_at_ = absl::InfiniteFuture();
      for (const auto& [child, number] : running_) kill(-child, SIGTERM);
    }
    return ending_;
  }

 private:
  absl::StatusOr<pid_t> Start(const Process& process, const std::string& prefix) {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
      if (!outputs_.emplace_back(prefix, stream).is_open() || signals_ < 0)
        return absl::ErrnoToStatus(errno, "cannot make a pipe");
    }
    GRADWIRE_ASSIGN_OR_RETURN(const pid_t child, Fork(SIGKILL));
    for (auto each = std::prev(outputs_.end(), 2); each != outputs_.end(); ++each)
      child == 0 ? each->TakeOver() : each->Listen();
    if (child == 0) Become(process);
    return child;
  }

  absl::Status Start(size_t number) {
    GRADWIRE_ASSIGN_OR_RETURN(const pid_t child,
                              Start(processes_[number], absl::StrCat("[", number, "] ")));
    running_[child] = number;
    return absl::OkStatus();
  }

  std::set<size_t> Running() const {
    std::set<size_t> numbers;
    for (const auto& [child, number] : running_) numbers.insert(number);
    return numbers;
  }

  void Reap() {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (child == aide_)
        aide_ = WIFSIGNALED(status) && !running_.empty()
                    ? Start(overseer_.Aide(), "gradwire: ").value_or(0)
                    : 0;
      const auto ended = running_.extract(child);
      if (ended && ending_.status == 0) TakeEnd(child, ended.mapped(), status);
    }
    if (const std::optional<int> outcome = overseer_.Outcome(Running());
        outcome && ending_.status == 0) {
      ending_.status = *outcome;
      running_.clear();
    }
    if (running_.empty() && aide_ != 0) kill(aide_, SIGKILL);
  }

  void TakeEnd(pid_t child, size_t number, int status) {
    const Overseer::Verdict verdict = overseer_.Judge(number, ExitStatus(status), Running());
    if (ExitStatus(status) == 0) return;
    for (PrefixedOutput& each : outputs_) each.Forward();
    std::cerr << absl::StrCat(
        "gradwire: worker ", number,
        WIFSIGNALED(status) ? absl::StrCat(" was ended by a signal: ", strsignal(WTERMSIG(status)))
                            : absl::StrCat(" exited with status ", ExitStatus(status)),
        std::array{". The job goes on without it", ". It is started again",
                   ""}[static_cast<size_t>(verdict)],
        ".\n");
    // A wrapper script may have left the program itself behind.
    if (verdict != Overseer::Verdict::kFail) kill(-child, SIGKILL);
    if (verdict == Overseer::Verdict::kLeaveOut ||
        (verdict == Overseer::Verdict::kRestart && Start(number).ok()))
      return;
    ending_.status = ExitStatus(status);
    terminate_at_ = clock_.Now() + kAfterFailure;
    kill_at_ = terminate_at_ + kAfterFailure;
  }

  void Stop(int signal) {
    const bool at_once = signal == kAbandoned || ending_.told_to_stop;
    ending_ = {128 + signal, /*told_to_stop=*/true};
    terminate_at_ = clock_.Now();
    kill_at_ = std::min(kill_at_, terminate_at_ + (at_once ? absl::ZeroDuration() : grace_));
  }

  const std::vector<Process>& processes_;
  const absl::Duration grace_;
  Overseer& overseer_;
  // 0 if it is not running.
  pid_t aide_ = 0;
  int signals_;
  std::list<PrefixedOutput> outputs_;
  std::map<pid_t, size_t> running_;
  Ending ending_;
  RunningClock clock_;
  absl::Time terminate_at_ = absl::InfiniteFuture();
  absl::Time kill_at_ = absl::InfiniteFuture();
};

}  // namespace

absl::StatusOr<int> RunSupervisor(absl::FunctionRef<absl::StatusOr<int>()> supervise) {
  const sigset_t watched = WatchedSignals();
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, nullptr);
  GRADWIRE_ASSIGN_OR_RETURN(const pid_t supervisor, Fork(kAbandoned));
  if (supervisor == 0) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (const int each : {SIGPIPE, SIGTTOU}) std::signal(each, SIG_IGN);
    return supervise();
  }
  int status = 0;
  while (waitpid(supervisor, &status, WNOHANG) == 0) {
    if (const int signal = sigwaitinfo(&watched, nullptr); signal > 0 && signal != SIGCHLD)
      kill(supervisor, signal);
  }
  return ExitStatus(status);
}

absl::StatusOr<Ending> RunTogether(const std::vector<Process>& processes, absl::Duration grace,
                                   Overseer& overseer) {
  Group group(processes, grace, overseer);
  GRADWIRE_RETURN_IF_ERROR(group.StartAll());
  return group.Await();
}

}  // namespace gradwire
// NOLINTEND(concurrency-mt-unsafe)
