#include "cc/base/lock_file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <future>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "cc/base/file_system.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using testing::FailsWith;

// To those that wait for it, a lock that NFS keeps for a dead machine is any lock with that
// machine's name in it.
class LockFileTest : public ::testing::Test {
 protected:
  void MoveHolderToAnotherMachine() const { std::ofstream(path) << "another-boot node7\n"; }

  absl::Status TryFor(absl::Duration lease) const {
    const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
    absl::Status status = LockFile(descriptor, path, lease);
    close(descriptor);
    return status;
  }

  const std::string path = ::testing::TempDir() + "/lock";
  std::unique_ptr<FileLock> holder = FileSystem::Posix().Lock(path).value();
};

TEST_F(LockFileTest, AHolderOnThisMachineIsNotWaitedFor) {
  EXPECT_EQ(TryFor(absl::InfiniteDuration()), absl::UnavailableError(path + " is locked"));
}

TEST_F(LockFileTest, ARestartWaitsUntilADeadMachinesLockIsDropped) {
  MoveHolderToAnotherMachine();
  auto restart = std::async(std::launch::async, [&] { return FileSystem::Posix().Lock(path); });
  EXPECT_EQ(restart.wait_for(std::chrono::milliseconds(600)), std::future_status::timeout);
  holder.reset();
  const auto lock = restart.get();
  EXPECT_OK(lock);
  EXPECT_EQ(TryFor(absl::InfiniteDuration()), absl::UnavailableError(path + " is locked"));
}

TEST_F(LockFileTest, AHolderThatOutlastsTheLeaseIsAlive) {
  MoveHolderToAnotherMachine();
  EXPECT_THAT(TryFor(absl::Milliseconds(300)),
              FailsWith(absl::StatusCode::kUnavailable, "is locked by node7"));
}

}  // namespace
}  // namespace gradwire
