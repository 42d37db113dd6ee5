// Brings a script of requests to a Coordinator, which is all of CoordinatorService.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cc/plan/plan.h"
#include "cc/server/coordinator.h"
#include "cc/testing/fuzzer.h"
#include "cc/testing/manual_env.h"
#include "cc/testing/script.h"
#include "proto/cluster.pb.h"

namespace gradwire::testing {
namespace {

// Checks each reply against those before it.
class Replies {
 public:
  // A reply may list every rank of the largest job, and repeat what the script has sent.
  explicit Replies(size_t script_bytes)
      : most_bytes_(8 * size_t{kMaxWorkers} + 16 * script_bytes) {}

  void Check(uint64_t job, const absl::StatusOr<proto::CoordinatorReply>& reply) {
    if (!reply.ok()) {
      Require(!reply.status().message().empty(), "an error has a message");
      return;
    }
    Require(reply->ByteSizeLong() <= most_bytes_, "a reply is bounded by the requests");
    if (reply->has_welcome()) job = reply->welcome().job();
    for (int i = 0; i < reply->decisions_size(); ++i) {
      const proto::Decision& decision = reply->decisions(i);
      Require(decision.version() == reply->decisions(0).version() + i, "decisions have no gaps");
      const std::string bytes = decision.SerializeAsString();
      Require(decisions_.try_emplace({job, decision.version()}, bytes).first->second == bytes,
              "a decision never changes");
    }
  }

 private:
  const size_t most_bytes_;
  // By job and version.
  std::map<std::pair<uint64_t, uint64_t>, std::string> decisions_;
};

}  // namespace

void FuzzOneInput(absl::string_view input) {
  ManualEnv env;
  Replies replies(input.size());
  std::deque<int> answers;
  Coordinator coordinator(env);
  for (const ScriptLine& line : LinesOf(input)) {
    env.Pass(line.pause);
    proto::CoordinatorRequest request;
    if (!ParseRequest(line, request)) continue;
    // So that the seeds outlast a change of version.
    if (request.has_join() && request.join().protocol() == 0)
      request.mutable_join()->set_protocol(kProtocolVersion);
    if (request.has_report() && request.report().join().protocol() == 0)
      request.mutable_report()->mutable_join()->set_protocol(kProtocolVersion);
    coordinator.Handle(request, [&, &count = answers.emplace_back(), job = request.job(),
                                 asked = env.Now()](const auto& reply) {
      ++count;
      Require(env.Now() - asked <= absl::Seconds(1), "a call is answered within a second");
      replies.Check(job, reply);
    });
    // A request with no body stands for the service's other call too.
    if (request.body_case() == proto::CoordinatorRequest::BODY_NOT_SET)
      Require(!coordinator.Describe().state().empty(), "the status names a state");
  }
  env.Pass(absl::Seconds(1));
  Require(absl::c_all_of(answers, [](int count) { return count == 1; }),
          "every call is answered exactly once");
}

}  // namespace gradwire::testing
