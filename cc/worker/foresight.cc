#include "cc/worker/foresight.h"

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/decoding.h"
#include "cc/codec/segment.h"
#include "cc/plan/decision.h"
#include "cc/plan/plan.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

absl::StatusOr<Foresight> Read(Client& client, What read, const std::set<uint32_t>& written) {
  const Plan& plan = client.plan();
  read.set_what(What::SETTLED);
  GRADWIRE_ASSIGN_OR_RETURN(const ShardReading reading, ReadShards(client, read));
  Foresight result{{}, !written.empty()};
  for (const proto::Piece& piece : reading.pieces) {
    const Part& part = plan.parts[piece.index()];
    const Plan::Tensor& tensor = plan.tensors[part.tensor];
    if (tensor.role == proto::JobSpec::Tensor::COPIED || written.count(part.tensor) > 0) continue;
    PlacePiece(plan, piece, result.values[tensor.name]);
  }
  return result;
}

// What every worker has written to its own weights, as by clamping them, is part of its change.
std::set<uint32_t> WritesThatStand(const Standings& all, uint32_t rank) {
  std::set<uint32_t> written;
  for (const auto& write : all.at(rank).writes().checksums()) {
    const auto pushes = [&](const auto& each) {
      return absl::c_linear_search(each.second.writes().pushed(), write.first);
    };
    const auto has_the_same = [&](const auto& each) {
      return WroteAlike(all.at(rank).writes(), each.second.writes(), write.first);
    };
    if (!absl::c_all_of(all, pushes) || absl::c_all_of(all, has_the_same))
      written.insert(write.first);
  }
  return written;
}

}  // namespace

absl::StatusOr<Foresight> ForeseeTogether(Exchange& exchange, const Standings& all) {
  Client& client = exchange.client();
  proto::Standing own;
  if (const absl::StatusOr<proto::PushId> id = exchange.PushUnsent(); id.ok())
    *own.mutable_unsent() = *id;
  GRADWIRE_ASSIGN_OR_RETURN(const Standings pushed,
                            ShareWithAll(client, "showing the shards what it has not sent", own));
  const auto read_all = [&]() -> absl::StatusOr<Foresight> {
    if (!all.at(client.rank()).foresees()) return Foresight();
    What read;
    for (const auto& [number, each] : pushed) {
      if (!each.has_unsent()) {
        return absl::FailedPreconditionError(
            absl::StrCat("the weights of worker ", number, " are not finite"));
      }
      AddPush(each.unsent(), *read.mutable_unsent());
    }
    return Read(client, read, WritesThatStand(all, client.rank()));
  };
  absl::StatusOr<Foresight> result = read_all();
  // Until then, no later push may take the place of these.
  GRADWIRE_RETURN_IF_ERROR(client.Gather("waiting while a model is read").status());
  return result;
}

absl::StatusOr<Foresight> ForeseeAlone(Client& client, const proto::Writes& writes) {
  std::set<uint32_t> written;
  for (const auto& [number, checksum] : writes.checksums()) written.insert(number);
  if (!client.plan().terms.needs_settling) return Foresight{{}, !written.empty()};
  return Read(client, {}, written);
}

absl::Status ReadResult(Client& client, const ModelTies& ties, TensorMap& result) {
  GRADWIRE_ASSIGN_OR_RETURN(const ShardReading reading, ReadShards(client, Reading(What::RESULT)));
  for (const proto::Piece& piece : reading.pieces) {
    const Part& part = client.plan().parts[piece.index()];
    const Plan::Tensor& tensor = client.plan().tensors[part.tensor];
    at::Tensor& whole = result.at(tensor.name);
    if (tensor.role == proto::JobSpec::Tensor::COPIED ||
        static_cast<size_t>(whole.numel()) != tensor.size)
      continue;
    whole = whole.to(tensor.type);
    CopySegment(piece.segment(), SegmentOf(Reals(whole), part.index));
  }
  for (const auto& [name, owner] : ties) {
    if (owner && result.count(name) > 0) result[name] = result.at(*owner);
  }
  return absl::OkStatus();
}

}  // namespace gradwire
