#include "cc/rpc/memory_limit.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace gradwire {
namespace {

double LimitWith(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = ::testing::TempDir() + "/root";
  std::filesystem::remove_all(root);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  return MemoryLimit(root);
}

TEST(MemoryLimitTest, TheLeastOfAGroupAndThoseAboveItCounts) {
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "0::/slurm/job:7/step"},
                       {"sys/fs/cgroup/slurm/memory.max", "9000000"},
                       {"sys/fs/cgroup/slurm/job:7/memory.max", "5000000"},
                       {"sys/fs/cgroup/slurm/job:7/step/memory.max", "max"},
                       {"sys/fs/cgroup/other/memory.max", "1000"}}),
            5e6);
}

TEST(MemoryLimitTest, AContainersOwnGroupIsAtTheTopInBothVersions) {
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/memory.max", "7000000"}}),
            7e6);
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n0::/"},
                       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "6000000"}}),
            6e6);
}

TEST(MemoryLimitTest, WithNoLimitItIsTheMachinesMemory) {
  const double machine = LimitWith({});
  EXPECT_EQ(machine, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  EXPECT_EQ(LimitWith({{"proc/self/cgroup", "4:memory:/"},
                       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"}}),
            machine);
}

}  // namespace
}  // namespace gradwire
