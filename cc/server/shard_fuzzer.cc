// Brings a script of requests to a Shard, which is all of ShardService. Each is made twice.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/plan/decision.h"
#include "cc/plan/plan.h"
#include "cc/server/holder.h"
#include "cc/testing/fuzzer.h"
#include "cc/testing/manual_env.h"
#include "cc/testing/script.h"
#include "proto/cluster.pb.h"

namespace gradwire::testing {
namespace {

// The room for weights. The script's small models are well within it.
constexpr size_t kMostBytes = 1 << 18;

// Returns the replies, as bytes.
std::string Serve(Holder& shard, const proto::ShardRequest& request) {
  std::string replies;
  const absl::Status status = shard.Handle(request, [&](const proto::ShardReply& reply) {
    Require(reply.ByteSizeLong() <= 2 * kChunkBytes, "a reply fits in a message");
    reply.AppendToString(&replies);
    return absl::OkStatus();
  });
  Require(status.ok() || !status.message().empty(), "an error has a message");
  return replies;
}

std::string WeightsOf(Holder& shard, uint64_t job) {
  proto::ShardRequest request;
  request.set_job(job);
  request.set_view(shard.view().number());
  request.mutable_read()->set_what(proto::ShardRequest::Read::WEIGHTS);
  return Serve(shard, request);
}

// Gives a decision with no digest that of the latest pushes, so that it reaches the code behind it.
void Complete(proto::Decision& decision, const std::map<uint32_t, proto::PushId>& pushes) {
  if (decision.digest() != 0) return;
  proto::Decision named;
  for (const proto::Decision::Ranks& run : decision.runs()) {
    for (auto each = pushes.lower_bound(run.begin());
         each != pushes.end() && each->first < run.end(); ++each)
      AddPush(each->second, named);
  }
  decision.set_digest(named.digest());
}

}  // namespace

void FuzzOneInput(absl::string_view input) {
  ManualEnv env;
  Holder shard(env, kMostBytes);
  std::map<uint32_t, proto::PushId> pushes;
  const std::vector<ScriptLine> lines = LinesOf(input);
  for (const ScriptLine& line : lines) {
    env.Pass(line.pause);
    proto::ShardRequest request;
    if (!ParseRequest(line, request)) continue;
    // So that the seeds outlast a change of version.
    if (request.has_open() && request.open().protocol() == 0)
      request.mutable_open()->set_protocol(kProtocolVersion);
    if (request.has_fence() && request.fence().protocol() == 0)
      request.mutable_fence()->set_protocol(kProtocolVersion);
    if (request.has_push()) pushes[request.push().id().rank()] = request.push().id();
    if (request.has_read()) {
      proto::ShardRequest::Read& read = *request.mutable_read();
      for (proto::Decision& each : *read.mutable_decisions()) Complete(each, pushes);
      Complete(*read.mutable_unsent(), pushes);
    }

    const std::string before = WeightsOf(shard, request.job());
    Serve(shard, request);
    const std::string after = WeightsOf(shard, request.job());
    if (request.has_push() || request.has_fetch() ||
        (request.has_read() && request.read().decisions().empty()))
      Require(after == before, "only a decision, a load or a write changes the weights");
    Serve(shard, request);
    Require(WeightsOf(shard, request.job()) == after, "a request that is repeated counts once");
    // Each line can add a copy of the weights for one worker, beside the optimizer's few.
    Require(shard.bytes() <= (16 + lines.size()) * 4 * kMostBytes, "its state is bounded");
  }
}

}  // namespace gradwire::testing
