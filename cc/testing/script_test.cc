#include "cc/testing/script.h"

#include <google/protobuf/message.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "cc/testing/wire.h"
#include "proto/cluster.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire::testing {
namespace {

TEST(ScriptTest, ALineHasAPauseAndARequestInEitherFormat) {
  const std::vector<ScriptLine> lines = LinesOf("# no\n+500 rank: 1\n\n\x10\x02\nrank: {\n");
  ASSERT_EQ(lines.size(), 3);
  EXPECT_EQ(lines[0].pause, absl::Milliseconds(500));
  proto::CoordinatorRequest request;
  for (const int rank : {1, 2}) {
    ASSERT_TRUE(ParseRequest(lines[rank - 1], request));
    EXPECT_EQ(request.rank(), rank);
  }
  EXPECT_FALSE(ParseRequest(lines[2], request));
}

void ExpectAllParse(const std::string& folder, google::protobuf::Message&& request) {
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const std::string script = FileContents(file.path());
    for (const ScriptLine& line : LinesOf(script))
      EXPECT_TRUE(ParseRequest(line, request)) << file.path() << ": " << line.request;
  }
}

// A fuzzer would quietly skip a line that names a field which has gone.
TEST(ScriptTest, TheFuzzersSeedsFollowTheSchemas) {
  ExpectAllParse("cc/server/coordinator_seeds", proto::CoordinatorRequest());
  ExpectAllParse("cc/server/shard_seeds", proto::ShardRequest());
  ExpectAllParse("cc/federated/server_seeds", proto::ClientRequest());
}

}  // namespace
}  // namespace gradwire::testing
