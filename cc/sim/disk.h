#ifndef GRADWIRE_CC_SIM_DISK_H_
#define GRADWIRE_CC_SIM_DISK_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/sim/world.h"
#include "cc/testing/fake_file_system.h"

namespace gradwire::sim {

// The file system that all of a world's processes share. Whatever changes or lists a folder first
// takes a random time, in which others run and the caller may be killed. Nothing that a dead
// process asks for is done. Only threads of the world may use it.
class Disk final : public testing::FakeFileSystem {
 public:
  Disk(World& world, absl::Duration longest_wait) : world_(world), longest_wait_(longest_wait) {
    before_call = [&world] {
      return world.current().alive() ? absl::OkStatus() : absl::CancelledError("it was killed");
    };
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    Wait();
    return FakeFileSystem::Create(path);
  }
  absl::Status Rename(const std::string& from, const std::string& to) override {
    Wait();
    return FakeFileSystem::Rename(from, to);
  }
  absl::Status Remove(const std::string& path) override {
    Wait();
    return FakeFileSystem::Remove(path);
  }
  absl::StatusOr<std::vector<std::string>> List(const std::string& path) override {
    Wait();
    return FakeFileSystem::List(path);
  }

 private:
  void Wait() { world_.current().Sleep(world_.dice().UpTo(longest_wait_)); }

  World& world_;
  const absl::Duration longest_wait_;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_DISK_H_
