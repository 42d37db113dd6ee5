// Brings a script of requests to a FileServer, which is all of FileService. Each is made twice.

#include <unistd.h>

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/rpc/file_link.h"
#include "cc/rpc/file_server.h"
#include "cc/rpc/served_folder.h"
#include "cc/testing/fuzzer.h"
#include "cc/testing/manual_env.h"
#include "cc/testing/script.h"
#include "proto/files.pb.h"

namespace gradwire::testing {
namespace {

namespace fs = std::filesystem;

bool IsConfined(const ServedFolder& folder, const fs::path& root, const std::string& path) {
  const absl::StatusOr<std::string> own = folder.Resolve(path);
  return !own.ok() || (absl::StartsWith(*own + "/", root.string() + "/") &&
                       !absl::StrContains(*own + "/", "/../"));
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  const fs::path root =
      fs::canonical(fs::temp_directory_path()) / absl::StrCat("gradwire-fuzzer-", getpid());
  fs::create_directory(root);
  const ServedFolder folder = ServedFolder::At(root).value();
  ManualEnv env;
  FileServer server(folder, env);
  for (const ScriptLine& line : LinesOf(input)) {
    env.Pass(line.pause);
    proto::FileRequest request;
    if (!ParseRequest(line, request)) continue;
    const bool is_confined =
        IsConfined(folder, root, request.path()) && IsConfined(folder, root, request.to());
    Require(is_confined, "no path leads out of the folder");
    if (!is_confined) break;
    const proto::FileReply reply = server.Handle(request, [] { return false; });
    Require(reply.code() == 0 || !reply.error().empty(), "an error has a message");
    Require(reply.data().size() <= kFileChunkBytes, "a reply fits in a message");
    Require(server.Handle(request, [] { return false; }).code() == reply.code(),
            "a request that is repeated counts once");
  }
  fs::remove_all(root);
}

}  // namespace gradwire::testing
