#include "cc/rpc/memory_limit.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace gradwire {
namespace {

using Path = std::filesystem::path;

// In a container the mount's top is the container's own group, and the folders that `group` names
// may not exist.
double LeastAlong(const Path& mount, const Path& group, const char* file) {
  double least = std::numeric_limits<double>::infinity();
  for (Path each = group.relative_path();; each = each.parent_path()) {
    // With no limit, the file says "max".
    if (double limit = 0; std::ifstream(mount / each / file) >> limit)
      least = std::min(least, limit);
    if (each.empty()) return least;
  }
}

}  // namespace

double MemoryLimit(const std::string& root) {
  double least =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      least = std::min(least, static_cast<double>(limit.rlim_cur));
  }
  const Path mounts = Path(root) / "sys/fs/cgroup";
  std::ifstream groups(Path(root) / "proc/self/cgroup");
  // A line is ID:CONTROLLERS:GROUP, and version 2 lists no controllers.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty()) {
      least = std::min(least, LeastAlong(mounts, fields[2], "memory.max"));
    } else if (absl::c_linear_search(absl::StrSplit(fields[1], ','), "memory")) {
      least = std::min(least, LeastAlong(mounts / fields[1], fields[2], "memory.limit_in_bytes"));
    }
  }
  return least;
}

}  // namespace gradwire
