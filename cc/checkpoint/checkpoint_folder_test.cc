#include "cc/checkpoint/checkpoint_folder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "cc/base/status_macros.h"
#include "cc/checkpoint/manifest.h"
#include "cc/testing/fake_file_system.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

using ::testing::AnyOf;
using ::testing::ElementsAre;
using testing::FailsWith;
using testing::FakeFileSystem;
using ::testing::HasSubstr;

constexpr const char* kFolder = "/runs/one";

Checkpoint At(int step) {
  Checkpoint checkpoint;
  checkpoint.run.set_step(step);
  checkpoint.parts[kModelPart]["w"] = testing::Random({5}, step);
  checkpoint.parts["later-state"]["residual"] = testing::Random({3}, step);
  return checkpoint;
}

// Opens the folder and adds a checkpoint, as a new process would.
absl::Status Write(FileSystem& files, int step, int keep = 1) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto folder, CheckpointFolder::Open(files, kFolder, keep));
  return folder->Write(At(step));
}

// Returns the step that a new process would resume from, or 0 for none.
absl::StatusOr<int> Resume(FileSystem& files, std::vector<std::string>* warnings = nullptr) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto folder, CheckpointFolder::Open(files, kFolder, 1));
  GRADWIRE_ASSIGN_OR_RETURN(const auto checkpoint,
                            folder->ReadNewest([&](absl::string_view warning) {
                              if (warnings == nullptr) FAIL() << warning;
                              warnings->emplace_back(warning);
                            }));
  if (!checkpoint) return 0;
  const auto step = static_cast<int>(checkpoint->run.step());
  for (const auto& [part, tensors] : At(step).parts) {
    for (const auto& [name, tensor] : tensors)
      EXPECT_TRUE(testing::Equal(checkpoint->parts.at(part).at(name), tensor));
  }
  return step;
}

enum class Fault : uint8_t { kOneCall, kProcessDies, kPowerFails, kPowerFailsButNamesSurvive };

// Writes step 2 over `old_step` with a fault at call `n`. Returns whether the
// write got that far.
bool CheckFaultAt(int n, Fault fault, int old_step) {
  SCOPED_TRACE(::testing::Message() << "call " << n << ", fault " << static_cast<int>(fault));
  FakeFileSystem files;
  if (old_step != 0) {
    EXPECT_OK(Write(files, old_step));
  }
  int calls = 0;
  files.before_call = [&] {
    const bool fails = fault == Fault::kOneCall ? ++calls == n : ++calls >= n;
    return fails ? absl::InternalError("an injected fault") : absl::OkStatus();
  };
  const absl::Status written = Write(files, 2);
  files.before_call = [] { return absl::OkStatus(); };
  if (fault == Fault::kPowerFails) files.LosePower(FakeFileSystem::Survivors::kNothing);
  if (fault == Fault::kPowerFailsButNamesSurvive)
    files.LosePower(FakeFileSystem::Survivors::kNames);

  EXPECT_THAT(Resume(files).value(), AnyOf(2, written.ok() ? 2 : old_step));
  // The first call only asks whether the folder is itself a checkpoint.
  if (n > 1) {
    EXPECT_EQ(written.ok(), calls < n) << "a failure was swallowed";
  }

  EXPECT_OK(Write(files, 3));
  EXPECT_THAT(files.List(kFolder).value(), ElementsAre(::testing::EndsWith("-step-3")));
  return calls >= n;
}

TEST(CheckpointFolderTest, AFaultAtAnyCallLeavesTheOldCheckpointOrTheNew) {
  for (const Fault fault : {Fault::kOneCall, Fault::kProcessDies, Fault::kPowerFails,
                            Fault::kPowerFailsButNamesSurvive}) {
    for (const int old_step : {0, 1}) {
      int n = 1;
      while (CheckFaultAt(n, fault, old_step)) ++n;
      EXPECT_GT(n, 20);
    }
  }
}

TEST(CheckpointFolderTest, ADiskThatFillsAtAnyByteLeavesTheOldAndFreesTheRest) {
  FakeFileSystem files;
  ASSERT_OK(Write(files, 1));
  const size_t one = files.BytesUsed();
  for (files.capacity = one; files.capacity < 2 * one; ++files.capacity) {
    ASSERT_THAT(Write(files, 2), FailsWith(absl::StatusCode::kResourceExhausted, "full"));
    ASSERT_EQ(Resume(files).value(), 1);
    ASSERT_EQ(files.BytesUsed(), one);
  }
  ASSERT_OK(Write(files, 2));
}

TEST(CheckpointFolderTest, AWriterThatWasGivenUpCannotTouchTheNextTry) {
  FakeFileSystem files;
  const auto old = CheckpointFolder::Open(files, kFolder, 1, /*rank=*/0).value();
  const auto next = CheckpointFolder::Open(files, kFolder, 1, /*rank=*/1).value();
  const std::string given_up = old->Begin(3, /*tag=*/1).value();
  const std::string name = next->Begin(3, /*tag=*/2).value();
  EXPECT_THAT(old->Publish(given_up), FailsWith(absl::StatusCode::kNotFound, given_up));
  old->Discard(given_up);
  ASSERT_OK(next->Publish(name));
  EXPECT_THAT(files.List(kFolder).value(), ElementsAre("000001-step-3"));
}

TEST(CheckpointFolderTest, AWriterThatWasGivenUpLeavesTheNextTryWholeOrUnpublished) {
  for (int calls = 0; calls < 12; ++calls) {
    FakeFileSystem files;
    const auto old = CheckpointFolder::Open(files, kFolder, 1, /*rank=*/0).value();
    const auto next = CheckpointFolder::Open(files, kFolder, 1, /*rank=*/1).value();
    const std::string name = next->Begin(3, /*tag=*/2).value();
    const std::string folder = std::string(kFolder) + "/";
    for (const char* part : {"/a", "/b"}) ASSERT_OK(files.Create(folder + name + part).status());
    // It thaws, begins to clear away what it takes for a leftover, and is held up again.
    files.before_call = [left = calls]() mutable {
      return left-- > 0 ? absl::OkStatus() : absl::UnavailableError("it is frozen");
    };
    old->Begin(3, /*tag=*/1).IgnoreError();
    files.before_call = [] { return absl::OkStatus(); };
    if (!next->Publish(name).ok()) continue;
    EXPECT_THAT(files.List(folder + "000001-step-3").value(), ElementsAre("a", "b")) << calls;
  }
}

TEST(CheckpointFolderTest, KeepsTheLastFewAndNothingElseIsTouched) {
  FakeFileSystem files;
  ASSERT_OK(files.CreateDirectory("/runs/one/notes.partial"));
  for (const int step : {10, 20, 20, 5}) ASSERT_OK(Write(files, step, 3));
  EXPECT_THAT(files.List(kFolder).value(),
              ElementsAre("000002-step-20", "000003-step-20", "000004-step-5", "notes.partial"));
  EXPECT_EQ(Resume(files).value(), 5);
}

class DamageTest : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const int step : {1, 2}) ASSERT_OK(Write(files_, step, 2));
  }

  void ExpectFallBack() {
    std::vector<std::string> warnings;
    ASSERT_EQ(Resume(files_, &warnings).value(), 1);
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("000002-step-2 is damaged")));
  }

  FakeFileSystem files_;
  const std::string old_ = "/runs/one/000001-step-1/";
  const std::string new_ = "/runs/one/000002-step-2/";
};

TEST_F(DamageTest, AnyChangedByteOrLostTailFallsBackWithAWarning) {
  for (const char* name : {"manifest", "model.tensors"}) {
    std::string& bytes = files_.Contents(new_ + name);
    const std::string good = bytes;
    for (size_t i = 0; i < good.size(); ++i) {
      SCOPED_TRACE(::testing::Message() << name << " at " << i);
      bytes = good.substr(0, i);
      ExpectFallBack();
      bytes = good;
      bytes[i] ^= 0x10;
      ExpectFallBack();
    }
    bytes = good;
  }
}

TEST_F(DamageTest, NoticesAPartThatIsMissingOrFromAnotherCheckpoint) {
  files_.Contents(new_ + "model.tensors") = files_.Contents(old_ + "model.tensors");
  ExpectFallBack();
  ASSERT_OK(files_.Remove(new_ + "model.tensors"));
  ExpectFallBack();
}

TEST_F(DamageTest, NeverStartsAfreshOverDamagedCheckpoints) {
  files_.Contents(old_ + "manifest").clear();
  files_.Contents(new_ + "manifest").clear();
  std::vector<std::string> warnings;
  EXPECT_THAT(Resume(files_, &warnings),
              FailsWith(absl::StatusCode::kDataLoss, "no checkpoint in /runs/one is good"));
}

TEST_F(DamageTest, ADamagedCheckpointDoesNotPushAGoodOneOut) {
  files_.Contents(new_ + "manifest").clear();
  const auto folder = CheckpointFolder::Open(files_, kFolder, 2).value();
  ASSERT_OK(folder->ReadNewest([](absl::string_view /*warning*/) {}));
  ASSERT_OK(folder->Write(At(3)));
  EXPECT_OK(files_.Open(old_ + "manifest"));
}

TEST_F(DamageTest, RefusesANewerFormatByName) {
  std::string& bytes = files_.Contents(new_ + "manifest");
  bytes = EncodeManifest(DecodeManifest(bytes).value(), 7).value();
  EXPECT_THAT(Resume(files_), FailsWith(absl::StatusCode::kUnimplemented, "format version 7"));
}

TEST(CheckpointFolderTest, RefusesAPartNameThatIsAPath) {
  FakeFileSystem files;
  Checkpoint checkpoint;
  checkpoint.parts["../up"];
  EXPECT_THAT(CheckpointFolder::Open(files, kFolder, 1).value()->Write(checkpoint),
              testing::IsInvalid("../up"));
}

TEST(CheckpointFolderTest, RefusesTwoJobsInOneFolder) {
  const std::string path = ::testing::TempDir() + "/locked";
  auto first = CheckpointFolder::Open(FileSystem::Posix(), path, 1).value();
  EXPECT_THAT(CheckpointFolder::Open(FileSystem::Posix(), path, 1),
              FailsWith(absl::StatusCode::kUnavailable, "another job"));
  first.reset();
  EXPECT_OK(CheckpointFolder::Open(FileSystem::Posix(), path, 1));
}

}  // namespace
}  // namespace gradwire
