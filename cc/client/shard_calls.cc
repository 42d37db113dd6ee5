#include "cc/client/shard_calls.h"

#include <ATen/ops/empty.h>

#include <array>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/algorithm/arithmetic.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/state_names.h"
#include "cc/codec/decoding.h"
#include "cc/codec/encoding.h"
#include "cc/codec/segment.h"
#include "cc/table/id_hash.h"
#include "cc/tensor/host_memory.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

constexpr uint64_t kUploadBatchBytes = 16 << 20;

Client::Requests ToAll(const Plan& plan, absl::Span<const proto::Decision> decisions,
                       const What& read) {
  proto::ShardRequest request;
  *request.mutable_read() = read;
  request.mutable_read()->mutable_decisions()->Assign(decisions.begin(), decisions.end());
  return {plan.shards, {request}};
}

// In the order of the tables and their buckets, for the same reason as below.
double TableSumIn(const Client::Replies& replies, const Plan& plan) {
  std::map<uint32_t, std::array<double, kBuckets>> sums;
  for (uint32_t shard = 0; shard < plan.shards; ++shard) {
    for (const proto::ShardReply& reply : replies[shard]) {
      for (const auto& [table, own] : reply.table_sums()) {
        std::array<double, kBuckets>& all = sums[table];
        auto next = own.sums().begin();
        for (uint32_t bucket = 0; bucket < kBuckets && next != own.sums().end(); ++bucket) {
          if (plan.ShardOf(table, bucket) == shard) all[bucket] = *next++;
        }
      }
    }
  }
  double total = 0;
  for (const auto& [table, all] : sums) total = absl::c_accumulate(all, total);
  return total;
}

double SquareSumIn(const Client::Replies& replies, const Plan& plan) {
  // In the order of the segments, so that the number of shards changes no bit.
  std::map<uint64_t, double> sums;
  for (const auto& of_shard : replies) {
    for (const proto::ShardReply& reply : of_shard)
      sums.insert(reply.square_sums().begin(), reply.square_sums().end());
  }
  double total = TableSumIn(replies, plan);
  for (const auto& [index, sum] : sums) total += sum;
  return total * plan.rescale * plan.rescale;
}

absl::StatusOr<double> Measure(Client& client, absl::Span<const proto::Decision> decisions) {
  GRADWIRE_ASSIGN_OR_RETURN(const Client::Replies replies,
                            client.Call(ToAll(client.plan(), decisions, Reading(What::NORM))));
  return SquareSumIn(replies, client.plan());
}

// A worker that died may have left a decision that some shards have not applied.
absl::Status FindClipFactors(Client& client, size_t count) {
  const Plan& plan = client.plan();
  for (size_t i = 0; plan.shards_clip() && i < count; ++i) {
    proto::Decision& decision = client.decisions()[i];
    if (decision.settles() || decision.has_clip_factor()) continue;
    GRADWIRE_ASSIGN_OR_RETURN(const double square_sum,
                              Measure(client, {client.decisions().data(), i + 1}));
    decision.set_clip_factor(ClipFactor(std::sqrt(square_sum), plan.spec.clip_global_norm()));
  }
  return absl::OkStatus();
}

bool ReadsModel(const What& read) {
  return read.what() == What::WEIGHTS || read.what() == What::RESULT ||
         read.what() == What::SETTLED || read.what() == What::EMA;
}

absl::Status CheckPiece(const Plan& plan, const What& read, const proto::Piece& piece,
                        const std::vector<bool>& seen) {
  const uint64_t index = piece.index();
  if (index >= seen.size() || (seen[index] && piece.state().empty()))
    return Invalid("it is out of range or repeated");
  return CheckSegment(piece.segment(), read.what() == What::DOWNLINK && !piece.whole()
                                           ? plan.LengthOf(index, piece.segment())
                                           : plan.parts[index].length);
}

}  // namespace

void PieceBatch::Add(uint64_t index, proto::Segment segment, const std::string& state) {
  const uint32_t shard = client_.ShardOf(index);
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

void PieceBatch::Count(uint64_t index, const proto::Segment& segment) {
  proto::Piece piece;
  piece.set_index(index);
  *piece.mutable_segment() = segment;
  bytes_ += WireSize(piece);
}

Client::Requests PieceBatch::Take() {
  bytes_ = 0;
  return std::exchange(requests_, Client::Requests(filled_.size()));
}

uint64_t WireSize(const proto::Piece& piece) {
  const uint64_t size = piece.ByteSizeLong();
  return 1 + google::protobuf::io::CodedOutputStream::VarintSize64(size) + size;
}

proto::ShardRequest LoadRequest() {
  proto::ShardRequest request;
  request.mutable_load();
  return request;
}

absl::Status PieceBatch::Upload(uint64_t first_part, const at::Tensor& values,
                                const std::string& state) {
  if (values.numel() == 0) return absl::OkStatus();
  const at::Tensor host = OnHost(values, client_.plan().TensorOf(first_part).type);
  for (size_t i = 0; i < SegmentCount(host.numel()); ++i) {
    // A copy, since a call that is cancelled may hold on to its bytes, and Java can free a
    // weight's.
    Add(first_part + i, CopiedSegment(SegmentOf(Reals(host), i)), state);
    if (bytes() >= kUploadBatchBytes) GRADWIRE_RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

absl::Status OpenShards(Client& client) {
  const Plan& plan = client.plan();
  Client::Requests requests(plan.shards);
  for (uint32_t shard = 0; shard < plan.shards; ++shard) {
    proto::ShardRequest::Open& open = *requests[shard].emplace_back().mutable_open();
    *open.mutable_spec() = plan.spec;
    open.set_arithmetic(ArithmeticOf(plan));
    open.set_protocol(kProtocolVersion);
    open.set_coordinator(FoundingAddress(client.cluster()));
  }
  return client.Call(std::move(requests)).status();
}

absl::StatusOr<std::optional<uint32_t>> SendPush(Client& client, Client::Requests push) {
  GRADWIRE_ASSIGN_OR_RETURN(const Client::Replies replies, client.Call(std::move(push)));
  std::optional<uint32_t> not_finite;
  for (const auto& of_shard : replies) {
    if (of_shard.size() != 1)
      return client.Fail(absl::InternalError("a shard did not answer a push"));
    if (of_shard[0].has_not_finite() && !not_finite)
      not_finite = client.plan().parts.at(of_shard[0].not_finite()).tensor;
  }
  return not_finite;
}

absl::StatusOr<double> MeasureOnShards(Client& client) {
  if (client.decisions().empty())
    return client.Fail(absl::InternalError("the coordinator has made no decision"));
  GRADWIRE_RETURN_IF_ERROR(FindClipFactors(client, client.decisions().size() - 1));
  return Measure(client, client.decisions());
}

What Reading(What::What what) {
  What read;
  read.set_what(what);
  return read;
}

void PlacePiece(const Plan& plan, const proto::Piece& piece, at::Tensor& whole) {
  const Part& part = plan.parts[piece.index()];
  if (!whole.defined())
    whole = HostZeros(plan.tensors[part.tensor].shape, plan.tensors[part.tensor].type);
  CopySegment(piece.segment(), SegmentOf(Reals(whole), part.index));
}

absl::StatusOr<ShardReading> ReadShards(Client& client, const What& read, const RowQuery* rows) {
  const Plan& plan = client.plan();
  GRADWIRE_RETURN_IF_ERROR(FindClipFactors(client, client.decisions().size()));
  Client::Requests requests = ToAll(plan, client.decisions(), read);
  for (uint32_t shard = 0; rows != nullptr && shard < plan.shards; ++shard)
    rows->AddTo(shard, requests[shard][0]);
  GRADWIRE_ASSIGN_OR_RETURN(Client::Replies replies, client.Call(std::move(requests)));
  client.MarkApplied();
  if (const absl::Status taken = rows != nullptr ? rows->Take(replies) : absl::OkStatus();
      !taken.ok())
    return client.Fail(taken);
  // If the job has gone on without this worker, each shard may have answered at another step.
  if (plan.is_elastic() && ReadsModel(read)) GRADWIRE_RETURN_IF_ERROR(client.Confirm());

  std::vector<proto::Piece> pieces;
  std::vector<bool> seen(plan.parts.size());
  for (uint32_t shard = 0; shard < plan.shards; ++shard) {
    for (proto::ShardReply& reply : replies[shard]) {
      for (proto::Piece& piece : *reply.mutable_pieces()) {
        const uint64_t index = piece.index();
        const absl::Status status = CheckPiece(plan, read, piece, seen);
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

absl::StatusOr<std::map<std::string, TensorMap>> ReadOptimizerState(Client& client) {
  const Plan& plan = client.plan();
  constexpr uint64_t kPartsAtATime = 16;
  const bool has_any = absl::c_any_of(
      plan.tensors, [](const Plan::Tensor& each) { return !each.optimizer.State().empty(); });
  std::map<std::string, TensorMap> states;
  What read = Reading(What::STATE);
  read.set_parts(kPartsAtATime);
  for (uint64_t first = 0; has_any && first < plan.parts.size(); first += kPartsAtATime) {
    read.set_first_part(first);
    GRADWIRE_ASSIGN_OR_RETURN(const ShardReading reading, ReadShards(client, read));
    for (const proto::Piece& piece : reading.pieces) {
      const Plan::Tensor& tensor = plan.TensorOf(piece.index());
      const bool is_master =
          at::isReducedFloatingType(tensor.own_type) && piece.state() == kWeightsState;
      if (!is_master && !absl::c_linear_search(tensor.optimizer.State(), piece.state())) continue;
      PlacePiece(plan, piece, states[tensor.name][is_master ? kMasterState : piece.state()]);
    }
  }
  return states;
}

absl::StatusOr<TensorMap> ReadEma(Client& client) {
  const Plan& plan = client.plan();
  TensorMap averages;
  if (absl::c_none_of(plan.tensors, [](const auto& each) { return each.optimizer.ema_decay; }))
    return averages;
  GRADWIRE_ASSIGN_OR_RETURN(const ShardReading reading, ReadShards(client, Reading(What::EMA)));
  for (const proto::Piece& piece : reading.pieces)
    PlacePiece(plan, piece, averages[plan.TensorOf(piece.index()).name]);
  return averages;
}

TensorMap StateTensors(const Plan& plan, absl::Span<const proto::Piece> pieces) {
  TensorMap tensors;
  for (const proto::Piece& piece : pieces) {
    const Part& part = plan.parts[piece.index()];
    const Plan::Tensor& tensor = plan.tensors[part.tensor];
    const at::Tensor copy = at::empty({static_cast<int64_t>(part.length)}, tensor.type);
    CopySegment(piece.segment(), Reals(copy));
    tensors[absl::StrCat(tensor.name, "/", piece.state(), "@", part.index)] = copy;
  }
  return tensors;
}

}  // namespace gradwire
