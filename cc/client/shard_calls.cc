#include "cc/client/shard_calls.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

constexpr uint64_t kUploadBatchBytes = 64 << 20;

proto::ShardRequest LoadRequest() {
  proto::ShardRequest request;
  request.mutable_load();
  return request;
}

Client::Requests ToAll(const Plan& plan, absl::Span<const proto::Decision> decisions,
                       const What& read) {
  proto::ShardRequest request;
  *request.mutable_read() = read;
  request.mutable_read()->mutable_decisions()->Assign(decisions.begin(), decisions.end());
  return {plan.shards, {request}};
}

double SquareSumIn(const Client::Replies& replies, const Plan& plan) {
  // In the order of the segments, so that the number of shards changes no bit.
  std::map<uint64_t, double> sums;
  for (const auto& of_shard : replies) {
    for (const proto::ShardReply& reply : of_shard)
      sums.insert(reply.square_sums().begin(), reply.square_sums().end());
  }
  double total = 0;
  for (const auto& [index, sum] : sums) total += sum;
  return total * plan.shard_optimizer.rescale * plan.shard_optimizer.rescale;
}

absl::StatusOr<double> Measure(Client& client, const Plan& plan,
                               absl::Span<const proto::Decision> decisions) {
  GRADWIRE_ASSIGN_OR_RETURN(const Client::Replies replies,
                            client.Call(ToAll(plan, decisions, Reading(What::NORM))));
  return SquareSumIn(replies, plan);
}

// A worker that died may have left a decision that some shards have not applied.
absl::Status FindClipFactors(Client& client, const Plan& plan, size_t count) {
  for (size_t i = 0; plan.clips_on_shards && i < count; ++i) {
    proto::Decision& decision = client.decisions()[i];
    if (decision.settles() || decision.has_clip_factor()) continue;
    GRADWIRE_ASSIGN_OR_RETURN(const double square_sum,
                              Measure(client, plan, {client.decisions().data(), i + 1}));
    decision.set_clip_factor(ClipFactor(std::sqrt(square_sum), plan.spec.clip_global_norm()));
  }
  return absl::OkStatus();
}

}  // namespace

void PieceBatch::Add(uint64_t index, proto::Segment segment, const std::string& state) {
  const uint32_t shard = plan_.segments[index].shard;
  if (requests_[shard].empty() || filled_[shard] >= kChunkBytes) {
    requests_[shard].push_back(envelope_);
    filled_[shard] = 0;
  }
  proto::Piece& piece = *requests_[shard].back().add_pieces();
  piece.set_index(index);
  *piece.mutable_segment() = std::move(segment);
  if (!state.empty()) piece.set_state(state);
  const uint64_t size = WireSize(piece);
  filled_[shard] += size;
  bytes_ += size;
}

Client::Requests PieceBatch::Take() {
  bytes_ = 0;
  return std::exchange(requests_, Client::Requests(plan_.shards));
}

uint64_t WireSize(const proto::Piece& piece) {
  const uint64_t size = piece.ByteSizeLong();
  return 1 + google::protobuf::io::CodedOutputStream::VarintSize64(size) + size;
}

StateUpload::StateUpload(Client& client, const Plan& plan)
    : StateUpload(client, plan, LoadRequest()) {}

StateUpload::StateUpload(Client& client, const Plan& plan, proto::ShardRequest envelope)
    : client_(client), plan_(plan), batch_(plan, std::move(envelope)) {}

absl::Status StateUpload::Add(uint64_t first_segment, const at::Tensor& values,
                              const std::string& state) {
  if (values.numel() == 0) return absl::OkStatus();
  const at::Tensor host =
      OnHost(values, plan_.tensors[plan_.segments.at(first_segment).tensor].type);
  for (size_t i = 0; i < SegmentCount(host.numel()); ++i) {
    // A copy, since a call that is cancelled may hold on to its bytes, and Java can free a
    // weight's.
    batch_.Add(first_segment + i, CopiedSegment(SegmentOf(Reals(host), i)), state);
    if (batch_.bytes() >= kUploadBatchBytes) GRADWIRE_RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

absl::Status StateUpload::Flush() { return client_.Call(batch_.Take()).status(); }

absl::Status OpenShards(Client& client, const Plan& plan) {
  Client::Requests requests(plan.shards);
  for (uint32_t shard = 0; shard < plan.shards; ++shard) {
    proto::ShardRequest::Open& open = *requests[shard].emplace_back().mutable_open();
    *open.mutable_spec() = plan.spec;
    open.set_shard(shard);
    open.set_protocol(kProtocolVersion);
    open.set_coordinator(client.coordinator_address());
  }
  return client.Call(std::move(requests)).status();
}

absl::StatusOr<double> MeasureOnShards(Client& client, const Plan& plan) {
  if (client.decisions().empty())
    return client.Fail(absl::InternalError("the coordinator has made no decision"));
  GRADWIRE_RETURN_IF_ERROR(FindClipFactors(client, plan, client.decisions().size() - 1));
  return Measure(client, plan, client.decisions());
}

What Reading(What::What what) {
  What read;
  read.set_what(what);
  return read;
}

void PlacePiece(const Plan& plan, const proto::Piece& piece, at::Tensor& whole) {
  const Plan::Segment& segment = plan.segments[piece.index()];
  if (!whole.defined()) {
    const auto& shape = plan.spec.tensors(static_cast<int>(segment.tensor)).shape();
    whole = HostZeros({shape.data(), static_cast<size_t>(shape.size())},
                      plan.tensors[segment.tensor].type);
  }
  CopySegment(piece.segment(), SegmentOf(Reals(whole), segment.index));
}

absl::StatusOr<ShardReading> ReadShards(Client& client, const Plan& plan, const What& read) {
  GRADWIRE_RETURN_IF_ERROR(FindClipFactors(client, plan, client.decisions().size()));
  GRADWIRE_ASSIGN_OR_RETURN(Client::Replies replies,
                            client.Call(ToAll(plan, client.decisions(), read)));
  client.MarkApplied();

  std::vector<proto::Piece> pieces;
  std::vector<bool> seen(plan.segments.size());
  for (uint32_t shard = 0; shard < plan.shards; ++shard) {
    for (proto::ShardReply& reply : replies[shard]) {
      for (proto::Piece& piece : *reply.mutable_pieces()) {
        const uint64_t index = piece.index();
        const absl::Status status =
            index >= seen.size() || (seen[index] && read.what() != What::STATE)
                ? Invalid("it is out of range or repeated")
                : CheckSegment(piece.segment(), plan.segments[index].length);
        if (!status.ok())
          return client.Fail(
              Annotate(absl::StrCat("shard ", shard, " sent a bad segment ", index), status));
        seen[index] = true;
        pieces.push_back(std::move(piece));
      }
    }
  }
  return ShardReading{std::move(pieces), SquareSumIn(replies, plan)};
}

absl::StatusOr<std::vector<proto::Piece>> ReadShards(Client& client, const Plan& plan,
                                                     What::What what) {
  GRADWIRE_ASSIGN_OR_RETURN(ShardReading reading, ReadShards(client, plan, Reading(what)));
  return std::move(reading.pieces);
}

absl::StatusOr<std::map<std::string, TensorMap>> ReadOptimizerState(Client& client,
                                                                    const Plan& plan) {
  constexpr uint64_t kSegmentsAtATime = 64;
  const std::vector<absl::string_view> kinds = plan.shard_optimizer.State();
  std::map<std::string, TensorMap> states;
  What read = Reading(What::STATE);
  read.set_segments(kSegmentsAtATime);
  for (uint64_t first = 0; !kinds.empty() && first < plan.segments.size();
       first += kSegmentsAtATime) {
    read.set_first_segment(first);
    GRADWIRE_ASSIGN_OR_RETURN(const ShardReading reading, ReadShards(client, plan, read));
    for (const proto::Piece& piece : reading.pieces) {
      const Plan::Segment& segment = plan.segments[piece.index()];
      const proto::JobSpec::Tensor& spec = plan.spec.tensors(static_cast<int>(segment.tensor));
      const bool is_narrow =
          spec.type() == proto::ELEMENT_TYPE_FLOAT16 || spec.type() == proto::ELEMENT_TYPE_BFLOAT16;
      const bool is_master = is_narrow && piece.state() == kWeightsState;
      if (!is_master && !absl::c_linear_search(kinds, piece.state())) continue;
      PlacePiece(plan, piece, states[spec.name()][is_master ? "master" : piece.state()]);
    }
  }
  return states;
}

TensorMap StateTensors(const Plan& plan, absl::Span<const proto::Piece> pieces) {
  TensorMap tensors;
  for (const proto::Piece& piece : pieces) {
    const Plan::Segment& segment = plan.segments[piece.index()];
    const Plan::Tensor& tensor = plan.tensors[segment.tensor];
    const at::Tensor copy = at::empty({static_cast<int64_t>(segment.length)}, tensor.type);
    CopySegment(piece.segment(), Reals(copy));
    tensors[absl::StrCat(tensor.name, "/", piece.state(), "@", segment.index)] = copy;
  }
  return tensors;
}

}  // namespace gradwire
