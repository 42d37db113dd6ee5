// A file server and its callers, on real loopback sockets and a real disk.

#include "cc/rpc/remote_files.h"

#include <ATen/ops/full.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <functional>
#include <future>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/checkpoint/serving.h"
#include "cc/checkpoint/streams.h"
#include "cc/rpc/file_dial.h"
#include "cc/rpc/grpc_link.h"
#include "cc/rpc/grpc_network.h"
#include "cc/rpc/grpc_server.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"

namespace gradwire {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::FailsWith;
using Code = absl::StatusCode;
using Reply = absl::StatusOr<proto::FileReply>;
using Request = proto::FileRequest;

constexpr absl::Duration kPatient = absl::Seconds(30);
constexpr absl::Duration kHasty = absl::Milliseconds(500);

absl::Status Write(FileSystem& files, const std::string& path, const std::string& bytes) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Create(path));
  GRADWIRE_RETURN_IF_ERROR(file->Append(bytes));
  return file->Sync();
}

std::string Rest(ByteSource& source) {
  std::string bytes(source.Remaining().value_or(0) + 1, '\0');
  bytes.resize(source.Read(bytes.data(), bytes.size()).value());
  return bytes;
}

std::string SeveralChunks() {
  std::string bytes(2 * kFileChunkBytes + 12345, '\0');
  for (size_t i = 0; i < bytes.size(); i += 7) bytes[i] = static_cast<char>(i % 251);
  return bytes;
}

Checkpoint OfStep(int step) {
  Checkpoint checkpoint;
  checkpoint.run.set_step(step);
  checkpoint.parts[kModelPart]["w"] = at::full({3}, static_cast<float>(step));
  return checkpoint;
}

class RemoteFilesTest : public ::testing::Test {
 protected:
  RemoteFilesTest() {
    fs::create_directories(root);
    Start();
    files = Dial();
  }

  // It keeps its port from one start to the next.
  void Start() {
    server.reset();
    server = GrpcServer::Start(options).value();
    options.address.port = server->port();
  }

  std::string address() const { return options.address.ToString(); }

  std::unique_ptr<FileSystem> Dial(absl::Duration timeout = kPatient) const {
    return DialFileServer(address(), options.security, timeout).value();
  }

  // Has each request go through `meddle`, which is given the real link.
  std::unique_ptr<FileSystem> DialThrough(
      const std::function<Reply(const Request&, const FileLink&)>& meddle,
      absl::Duration timeout = kPatient) const {
    const Dialer dialer = Dialer::Create({}, kPatient, kPatient).value();
    const auto connect = [dialer, meddle, to = address()]() -> FileLink {
      return [link = dialer.ConnectFiles(to), meddle](const Request& request, absl::Duration) {
        return meddle(request, link);
      };
    };
    return RemoteFiles(connect, address(), timeout);
  }

  // Its locks are never renewed, as those of a machine that is cut off.
  std::unique_ptr<FileSystem> DialSilent() const {
    return DialThrough([](const Request& request, const FileLink& link) -> Reply {
      if (request.kind() == Request::HOLD) return absl::UnavailableError("lost on purpose");
      return link(request, kPatient);
    });
  }

  std::string OnDisk(const std::string& path) const {
    std::ifstream file(root + "/" + path);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  const std::string outside = testing::NewFolder();
  const std::string root = outside + "/served";
  ServeOptions options{{"127.0.0.1", 0}, {}, std::nullopt, nullptr, root};
  std::unique_ptr<GrpcServer> server;
  std::unique_ptr<FileSystem> files;
};

TEST_F(RemoteFilesTest, DoesWhatTheMachinesOwnFilesDo) {
  const std::string bytes = SeveralChunks();
  ASSERT_OK(files->CreateDirectory("/a/b"));
  ASSERT_OK(Write(*files, "a/b/one", bytes));
  EXPECT_TRUE(OnDisk("a/b/one") == bytes);
  ASSERT_OK(files->Link("a/b/one", "a/\xff"));
  EXPECT_EQ(fs::hard_link_count(root + "/a/b/one"), 2);
  EXPECT_THAT(files->Link("a/b/one", "a/\xff"), FailsWith(Code::kAlreadyExists, "cannot link"));
  ASSERT_OK(files->Rename("a/b", "a/c"));
  ASSERT_OK(files->SyncDirectory("a"));
  EXPECT_THAT(files->List("a").value(), ElementsAre("c", "\xff"));
  EXPECT_TRUE(Rest(*files->Open("/a/c/../c/one").value()) == bytes);
  ASSERT_OK(files->Remove("a/c/one"));
  ASSERT_OK(files->Remove("a/c"));
  EXPECT_THAT(files->List("a/c"),
              FailsWith(Code::kNotFound, "a/c on the file server " + address()));
  EXPECT_THAT(files->Open("none"), FailsWith(Code::kNotFound, "none on the file server"));
  EXPECT_THAT(files->Remove("none"), FailsWith(Code::kNotFound, "none on the file server"));

  ASSERT_OK(files->Create("unsynced").value()->Append("closing sends it"));
  EXPECT_EQ(OnDisk("unsynced"), "closing sends it");
}

TEST_F(RemoteFilesTest, NoPathLeadsOutOfTheFolder) {
  ASSERT_OK(Write(FileSystem::Posix(), outside + "/private", "mine"));
  ASSERT_OK(Write(*files, "file", "yours"));
  fs::create_directory(root + "-beside");
  fs::create_directory_symlink("..", root + "/up");
  fs::create_directory_symlink(root + "-beside", root + "/beside");
  fs::create_symlink(outside + "/private", root + "/link");
  fs::create_symlink(outside + "/new", root + "/dangling");
  const auto is_refused = FailsWith(Code::kPermissionDenied, "leads out of the served folder");
  for (const char* path : {"../private", "/../private", "a/../../new", "up/private", "beside/new",
                           "link", "dangling"}) {
    for (const absl::Status& status :
         {files->Open(path).status(), files->Create(path).status(), files->List(path).status(),
          files->Lock(path).status(), files->Remove(path), files->CreateDirectory(path),
          files->SyncDirectory(path), files->Rename("file", path), files->Rename(path, "in"),
          files->Link("file", path), files->Link(path, "in")})
      EXPECT_THAT(status, is_refused) << path;
  }
  EXPECT_THAT(files->Remove("/"), FailsWith(Code::kPermissionDenied, "the served folder itself"));
  EXPECT_THAT(FileSystem::Posix().List(outside).value(),
              ElementsAre("private", "served", "served-beside"));

  fs::create_symlink("file", root + "/inside");
  EXPECT_EQ(Rest(*files->Open("inside").value()), "yours");
}

TEST_F(RemoteFilesTest, NeedsTheTokenAndAFolder) {
  options.security.token = "secret";
  Start();
  EXPECT_OK(Dial()->List("."));
  EXPECT_THAT(files->List("."), FailsWith(Code::kUnauthenticated, address()));
  options.security.insecure = true;
  Start();
  EXPECT_THAT(files->List("."), FailsWith(Code::kUnauthenticated, "GRADWIRE_TOKEN"));

  options.folder = "";
  Start();
  EXPECT_THAT(CheckpointFolder::Open(*Dial(), "run", 1),
              FailsWith(Code::kUnimplemented, "--folder"));
  options.folder = root + "/none";
  EXPECT_THAT(GrpcServer::Start({{"127.0.0.1", 0}, {}, std::nullopt, nullptr, options.folder}),
              FailsWith(Code::kNotFound, "cannot serve"));
}

TEST_F(RemoteFilesTest, ARequestWhoseReplyIsLostCountsOnceEvenAcrossARestart) {
  for (const bool restarts : {false, true}) {
    const auto lossy = DialThrough([&](const Request& request, const FileLink& link) -> Reply {
      Reply reply = link(request, kPatient);
      if (request.repeated()) return reply;
      if (restarts && request.kind() >= Request::RENAME) Start();
      return absl::UnavailableError("lost on purpose");
    });
    const std::string bytes = SeveralChunks();
    ASSERT_OK(Write(*lossy, "one", bytes));
    ASSERT_OK(lossy->Rename("one", "two"));
    ASSERT_OK(lossy->Link("two", "three"));
    ASSERT_OK(lossy->Remove("two"));
    EXPECT_THAT(lossy->Rename("none", "other"), FailsWith(Code::kNotFound, "none"));
    EXPECT_THAT(lossy->List(".").value(), ElementsAre("three"));
    EXPECT_TRUE(OnDisk("three") == bytes);
    fs::remove(root + "/three");
  }
}

TEST_F(RemoteFilesTest, ACopyAfterALinkThatOnlySeemedToFailSparesTheOriginal) {
  ASSERT_OK(Write(*files, "old", "weights"));
  const auto lossy = DialThrough(
      [](const Request& request, const FileLink& link) -> Reply {
        const Reply reply = link(request, kPatient);
        return request.kind() == Request::LINK ? absl::UnavailableError("lost on purpose") : reply;
      },
      kHasty);
  ASSERT_OK(LinkOrCopy(*lossy, "old", "new"));
  EXPECT_EQ(OnDisk("old"), "weights");
  EXPECT_EQ(OnDisk("new"), "weights");
}

TEST_F(RemoteFilesTest, ARestartFailsAWriteAndNotARead) {
  const std::string bytes = SeveralChunks();
  ASSERT_OK(Write(*files, "old", bytes));
  const auto source = files->Open("old").value();
  const auto sink = files->Create("new").value();
  ASSERT_OK(sink->Append(bytes));
  EXPECT_EQ(fs::file_size(root + "/new"), 2 * kFileChunkBytes) << "it holds back at most a chunk";
  server.reset();
  auto read = std::async(std::launch::async, [&] { return Rest(*source); });
  absl::SleepFor(kHasty);
  Start();
  EXPECT_TRUE(read.get() == bytes);
  for (int i = 0; i < 2; ++i) EXPECT_THAT(sink->Sync(), FailsWith(Code::kAborted, "has restarted"));
}

TEST_F(RemoteFilesTest, ALockKeepsOutCallersAndTheServersOwnMachine) {
  auto lock = files->Lock("lock").value();
  EXPECT_TRUE(server->AreFilesInUse());
  EXPECT_THAT(Dial()->Lock("/lock"), FailsWith(Code::kUnavailable, "is locked"));
  EXPECT_THAT(FileSystem::Posix().Lock(root + "/lock"), FailsWith(Code::kUnavailable, "is locked"));
  lock.reset();
  EXPECT_FALSE(server->AreFilesInUse());
  lock = FileSystem::Posix().Lock(root + "/lock").value();
  EXPECT_THAT(files->Lock("lock"), FailsWith(Code::kUnavailable, "is locked"));
  lock.reset();
  EXPECT_OK(files->Lock("lock"));
}

TEST_F(RemoteFilesTest, ALockEndsWithTheCallThatHoldsItAndNotWithItsLease) {
  const FileLink link = Dialer::Create({}, kPatient, kPatient)->ConnectFiles(address());
  Request request;
  request.set_kind(Request::LOCK);
  request.set_path("lock");
  request.set_holder(1);
  ASSERT_OK(link(request, kPatient));
  ASSERT_TRUE(server->AreFilesInUse());
  request.set_kind(Request::HOLD);
  ASSERT_FALSE(link(request, kHoldTime / 2).ok());
  for (const absl::Time end = absl::Now() + kLeaseTime / 2; server->AreFilesInUse();
       absl::SleepFor(absl::Milliseconds(10)))
    ASSERT_LT(absl::Now(), end);
  EXPECT_OK(FileSystem::Posix().Lock(root + "/lock"));
}

TEST_F(RemoteFilesTest, ALockOutlastsARestart) {
  const auto folder = CheckpointFolder::Open(*files, "run", 2).value();
  Start();
  ASSERT_OK(folder->Write(OfStep(1)));
  while (!server->AreFilesInUse()) absl::SleepFor(absl::Milliseconds(10));
  EXPECT_THAT(CheckpointFolder::Open(*Dial(), "run", 2),
              FailsWith(Code::kUnavailable, "another job"));
}

TEST_F(RemoteFilesTest, AHolderWhoseLockWasTakenChangesNothingMore) {
  const auto silent = DialSilent();
  const auto first = CheckpointFolder::Open(*silent, "run", 2).value();
  ASSERT_OK(first->Write(OfStep(1)));
  Start();
  ASSERT_OK(CheckpointFolder::Open(*files, "run", 2).value()->Write(OfStep(2)));
  EXPECT_THAT(first->Write(OfStep(3)), FailsWith(Code::kAborted, "has lost its lock"));
  EXPECT_THAT(CheckpointSteps("run", *files).value(), ElementsAre(2, 1));
}

TEST_F(RemoteFilesTest, TheLeaseOfASilentHolderIsWaitedOut) {
  const auto silent = DialSilent();
  const auto lock = silent->Lock("lock").value();
  EXPECT_OK(files->Lock("lock"));
}

TEST_F(RemoteFilesTest, AServerThatIsDownIsNotTakenForAnotherJob) {
  server.reset();
  EXPECT_THAT(CheckpointFolder::Open(*Dial(kHasty), "run", 2),
              FailsWith(Code::kDeadlineExceeded,
                        "run on the file server " + address() + ": it cannot be reached"));
}

TEST_F(RemoteFilesTest, AnOutageAtAnyRequestIsNeverTakenForDamageOrAnEmptyFolder) {
  for (const int step : {1, 2})
    ASSERT_OK(CheckpointFolder::Open(*files, "run", 2).value()->Write(OfStep(step)));
  int left = 0;
  const auto failing = DialThrough(
      [&](const Request& request, const FileLink& link) -> Reply {
        const bool keeps_lock =
            request.kind() == Request::HOLD || request.kind() == Request::UNLOCK;
        // The outage lasts for as long as one request is tried.
        if (!keeps_lock && (request.repeated() || left-- == 0))
          return absl::UnavailableError("lost on purpose");
        return link(request, kPatient);
      },
      absl::Milliseconds(1));
  const auto resume = [&]() -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(const auto folder, CheckpointFolder::Open(*failing, "run", 2));
    GRADWIRE_ASSIGN_OR_RETURN(const std::optional<Checkpoint> newest,
                              folder->ReadNewest([](auto warning) { ADD_FAILURE() << warning; }));
    EXPECT_EQ(newest.value_or(Checkpoint()).run.step(), 2);
    GRADWIRE_ASSIGN_OR_RETURN(const auto steps, CheckpointSteps("run", *failing));
    EXPECT_THAT(steps, ElementsAre(2, 1));
    return absl::OkStatus();
  };
  for (int at = 0; left <= 0; ++at) {
    left = at;
    if (const absl::Status status = resume(); !status.ok()) {
      EXPECT_THAT(status, FailsWith(Code::kDeadlineExceeded, "cannot be reached")) << at;
    }
  }
}

TEST_F(RemoteFilesTest, ARunThatIsAloneKeepsItsCheckpointsThere) {
  Cluster cluster;
  UseGrpc(cluster, {{}, "", "", address()});
  const TensorMap start{{"w", testing::Trainable(at::full({3}, 10.0F))}};
  for (const float expected : {9.0F, 8.0F}) {
    {
      testing::TestWorker worker(start, {Sgd{}}, testing::Saving({}, "run"), cluster);
      ASSERT_OK(worker.server->Resume());
      ASSERT_OK(worker.Step({{"w", at::full({3}, 1.0F)}}, 1));
    }
    WeightChoice choice;
    choice.files = CheckpointFiles(cluster).value();
    EXPECT_TRUE(
        testing::AllNear(ReadWeights("run", choice).value(), {{"w", at::full({3}, expected)}}));
  }
  EXPECT_THAT(CheckpointSteps(root + "/run").value(), ElementsAre(2, 1));
  EXPECT_FALSE(fs::exists("run"));
}

}  // namespace
}  // namespace gradwire
