#include "cc/worker/shard_snapshot.h"

#include <cstddef>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/divergence.h"
#include "cc/checkpoint/state_names.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/decoding.h"
#include "cc/tensor/tensor_file.h"

namespace gradwire {
namespace {

// 8 MiB of float32. A step's own calls to the shard wait for no more than that.
constexpr size_t kPiecesAtATime = 32;

}  // namespace

absl::StatusOr<ShardSnapshot> ShardSnapshot::Take(std::shared_ptr<Client> client, uint32_t shard,
                                                  uint64_t id) {
  ShardSnapshot snapshot(std::move(client), shard, id);
  proto::ShardRequest request;
  request.mutable_read()->set_what(proto::ShardRequest::Read::SNAPSHOT);
  request.mutable_read()->set_snapshot(id);
  GRADWIRE_ASSIGN_OR_RETURN(snapshot.pieces_, snapshot.Call(std::move(request)));
  return snapshot;
}

std::string ShardSnapshot::part() const { return absl::StrCat(kShardPart, shard_); }

absl::Status ShardSnapshot::Write(const Checkpoint& checkpoint, ByteSink& sink) const {
  TensorFileWriter writer(sink);
  for (size_t first = 0; first < pieces_.size(); first += kPiecesAtATime) {
    const auto wanted = absl::MakeConstSpan(pieces_).subspan(first, kPiecesAtATime);
    proto::ShardRequest request;
    request.mutable_fetch()->set_snapshot(id_);
    request.mutable_pieces()->Assign(wanted.begin(), wanted.end());
    GRADWIRE_ASSIGN_OR_RETURN(const std::vector<proto::Piece> pieces, Call(std::move(request)));
    const auto is_right = [&](const proto::Piece& piece, const proto::Piece& listed) {
      return piece.index() == listed.index() && piece.state() == listed.state() &&
             piece.index() < client_->plan().parts.size() &&
             CheckSegment(piece.segment(), client_->plan().parts[piece.index()].length).ok();
    };
    if (!absl::c_equal(pieces, wanted, is_right))
      return Invalid("shard ", shard_, " sent other pieces than it was asked for");
    for (const auto& [name, values] : StateTensors(client_->plan(), pieces)) {
      GRADWIRE_RETURN_IF_ERROR(CheckNotDiverged(checkpoint, part(), name, values));
      GRADWIRE_RETURN_IF_ERROR(writer.Add(name, values));
    }
  }
  return writer.Finish();
}

void ShardSnapshot::Release() const {
  proto::ShardRequest request;
  request.mutable_fetch()->set_snapshot(id_);
  request.mutable_fetch()->set_release(true);
  // If this fails the client has ended, and the next snapshot or job frees it.
  Call(std::move(request)).IgnoreError();
}

absl::StatusOr<std::vector<proto::Piece>> ShardSnapshot::Call(proto::ShardRequest request) const {
  Client::Requests requests(client_->plan().shards);
  requests[shard_].push_back(std::move(request));
  GRADWIRE_ASSIGN_OR_RETURN(Client::Replies replies, client_->Call(std::move(requests)));
  std::vector<proto::Piece> pieces;
  for (proto::ShardReply& reply : replies[shard_]) {
    for (proto::Piece& piece : *reply.mutable_pieces()) pieces.push_back(std::move(piece));
  }
  return pieces;
}

}  // namespace gradwire
