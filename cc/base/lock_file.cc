#include "cc/base/lock_file.h"

#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <fstream>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "cc/base/env.h"

namespace gradwire {
namespace {

// Containers have names of their own, but share their kernel's id, which a reboot changes.
struct Machine {
  std::string boot;
  std::string name;
};

Machine ThisMachine() {
  Machine machine;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> machine.boot;
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  machine.name = name.data();
  return machine;
}

// Empty if it has not signed. Only a file that is opened afresh is sure to be current over NFS.
Machine HolderOf(const std::string& path) {
  Machine holder;
  std::ifstream(path) >> holder.boot >> holder.name;
  return holder;
}

// The lock holds without it, so a full disk is no reason to fail.
void Sign(int descriptor, const Machine& machine) {
  const std::string line = absl::StrCat(machine.boot, " ", machine.name, "\n");
  if (ftruncate(descriptor, 0) == 0 && pwrite(descriptor, line.data(), line.size(), 0) > 0)
    fsync(descriptor);
}

}  // namespace

absl::Status LockFile(int descriptor, const std::string& path, absl::Duration lease) {
  const Machine own = ThisMachine();
  Env& env = Env::System();
  const absl::Time deadline = env.Now() + lease;
  // A blocking flock has no timeout.
  for (bool told = false; flock(descriptor, LOCK_EX | LOCK_NB) != 0;
       env.Sleep(absl::Milliseconds(250))) {
    if (const int error = errno; error != EWOULDBLOCK)
      return absl::ErrnoToStatus(error, absl::StrCat("cannot lock ", path));
    const Machine holder = HolderOf(path);
    if (holder.name.empty() || holder.boot == own.boot)
      return absl::UnavailableError(absl::StrCat(path, " is locked"));
    const std::string held = absl::StrCat(path, " is locked by ", absl::CHexEscape(holder.name));
    if (env.Now() >= deadline) return absl::UnavailableError(held);
    if (std::exchange(told, true)) continue;
    env.Warn(absl::StrCat(held, ". Waiting up to ", absl::FormatDuration(lease),
                          ", since a machine that has died keeps its locks for a while."));
  }
  Sign(descriptor, own);
  return absl::OkStatus();
}

}  // namespace gradwire
