#include "cc/client/flight.h"

#include <utility>

#include "absl/status/status.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/shard_calls.h"

namespace gradwire {

Flight::Flight(Client& client, Client::Requests push, proto::Vote vote)
    : client_(client), push_(std::move(push)), vote_(std::move(vote)) {
  client_.env().Spawn(lifeline_.Tie([this] {
    auto result = CatchAsStatus([this] { return Fly(); });
    if (!result.ok()) result = client_.Fail(result.status());
    client_.Notify([&] {
      result_ = std::move(result);
      has_ended_ = true;
    });
  }));
}

Flight::~Flight() {
  bool has_ended = false;
  client_.Notify([&] { has_ended = has_ended_; });
  if (!has_ended)
    client_.Fail(absl::CancelledError("it was closed during an exchange")).IgnoreError();
}

absl::StatusOr<std::optional<Flight::Landing>> Flight::Await() {
  GRADWIRE_RETURN_IF_ERROR(client_.Await([this] { return has_ended_; }));
  return std::move(result_);
}

absl::StatusOr<std::optional<Flight::Landing>> Flight::Fly() {
  if (!vote_.has_not_finite()) {
    GRADWIRE_ASSIGN_OR_RETURN(const auto not_finite, SendPush(client_, std::move(push_)));
    if (not_finite) vote_.set_not_finite(*not_finite);
  }
  std::optional<proto::Verdict> verdict;
  for (uint32_t epoch = 0; !verdict || verdict->epoch() != epoch;) {
    epoch = client_.epoch();
    GRADWIRE_ASSIGN_OR_RETURN(verdict, client_.VoteAside(vote_));
    if (!verdict) return std::nullopt;
  }
  if (verdict->has_not_finite()) return Landing{*std::move(verdict)};
  if (client_.decisions().empty())
    return absl::InternalError("the coordinator has made no decision");
  const uint64_t version = client_.decisions().back().version();
  GRADWIRE_ASSIGN_OR_RETURN(ShardReading reading,
                            ReadShards(client_, Reading(proto::ShardRequest::Read::DOWNLINK)));
  return Landing{*std::move(verdict), version, std::move(reading.pieces)};
}

}  // namespace gradwire
