// How an Exchange makes its pushes.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <iterator>

#include "absl/algorithm/container.h"
#include "cc/base/status_macros.h"
#include "cc/client/exchange.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/codecs.h"
#include "cc/device/crossing.h"
#include "cc/tensor/reals.h"
#include "proto/compressed.pb.h"

namespace gradwire {

absl::StatusOr<std::optional<uint32_t>> Exchange::EncodeAndPush(const proto::Vote& vote) {
  EarlyPush::Sent early;
  if (early_ && vote.kind() == proto::Vote::STEP) {
    std::vector<at::Tensor> gradients(ends_.size());
    for (const Input& input : inputs_) gradients[input.tensor] = input.gradient;
    GRADWIRE_ASSIGN_OR_RETURN(
        early, early_->Take(position_, [&](uint32_t number) { return gradients[number]; }));
  } else if (early_) {
    early_->Drop();
  }
  if (const std::optional<uint32_t> not_finite = Encode(vote, early)) return not_finite;
  return SendPush(client_, NewPush(early));
}

void Exchange::DropEarlyPush() {
  if (early_) early_->Drop();
}

void Exchange::ExpectEarlyPush(bool applied) {
  if (!early_) return;
  proto::Position next = position_;
  next.set_attempts(next.attempts() + 1);
  next.set_steps(next.steps() + (applied ? 1 : 0));
  ++pushes_;
  early_->Expect(bound_, LastPush(), next);
}

std::optional<uint32_t> Exchange::Encode(const proto::Vote& vote, const EarlyPush::Sent& early) {
  const bool settles = vote.kind() == proto::Vote::SETTLE;
  const CodecPtr last = vote.coarse() ? plan_.compression.last : Exact();
  const std::optional<int64_t> fragment = plan_.terms.FragmentAfter(vote.position().attempts());
  // A buffer's values cannot be merged late, since they are no sum of changes.
  const auto travels = [&](const Plan::Tensor& tensor) {
    return settles ||
           (tensor.is_parameter() ? tensor.rule.fragment == fragment : plan_.terms.delay == 0);
  };
  for (const auto& end : ends_) end->outgoing.clear();
  std::vector<Input> inputs(ends_.size());
  for (const Input& input : inputs_) inputs[input.tensor] = input;
  std::vector<at::Tensor> own(ends_.size());
  for (size_t number = 0; number < ends_.size(); ++number) {
    if (travels(plan_.tensors[number])) own[number] = ends_[number]->WantsOnHost();
  }
  FetchAll(absl::MakeSpan(own));
  for (uint32_t number = 0; number < ends_.size(); ++number) {
    if (const auto sent = early.find(number); sent != early.end()) {
      ends_[number]->outgoing = sent->second;
      continue;
    }
    if (!travels(plan_.tensors[number])) continue;
    const Input& input = inputs[number];
    const std::optional<uint32_t>& table = plan_.tensors[number].table;
    const bool is_usable =
        table ? !input.rows.defined() ||
                    !IsUnusable(SquareSum(Reals(input.gradient)), at::kFloat,
                                plan_.tables[*table].optimizer, plan_.spec.has_clip_global_norm())
              : ends_[number]->Encode({vote.position(), client_.rank(), input.gradient, own[number],
                                       settles ? last.get() : nullptr, input.rows});
    if (!is_usable) return number;
  }
  return std::nullopt;
}

Client::Requests Exchange::NewPush(const EarlyPush::Sent& early) {
  proto::ShardRequest envelope;
  if (early.empty()) ++pushes_;
  *envelope.mutable_push()->mutable_id() = LastPush();
  PieceBatch batch(client_, envelope);
  std::vector<proto::ShardRequest::Push::Seal> seals(plan_.shards);
  std::vector<std::optional<double>> rates(plan_.tensors.size());
  for (const Input& input : inputs_) {
    if (!plan_.terms.workers_optimize) rates[input.tensor] = input.rate;
  }
  for (uint64_t index = 0; index < plan_.parts.size(); ++index) {
    const Part& part = plan_.parts[index];
    const bool is_parameter = plan_.tensors[part.tensor].is_parameter();
    const std::vector<proto::Segment>& outgoing = ends_[part.tensor]->outgoing;
    proto::ShardRequest::Push::Seal& seal = seals[client_.ShardOf(index)];
    if (!outgoing.empty() && outgoing[part.index].ByteSizeLong() > 0) {
      if (early.count(part.tensor) == 0) {
        batch.Add(index, outgoing[part.index]);
      } else {
        batch.Count(index, outgoing[part.index]);
      }
      seal.set_pieces(seal.pieces() + 1);
    }
    const std::optional<double>& rate = rates[part.tensor];
    if (is_parameter && (rate || !outgoing.empty()) &&
        (seal.tensors().empty() || *seal.tensors().rbegin() != part.tensor)) {
      seal.add_tensors(part.tensor);
      seal.add_rates(rate.value_or(0));
    }
  }
  traffic_.set_up(traffic_.up() + batch.bytes());
  Client::Requests requests = batch.Take();
  AddTables(envelope, requests, absl::MakeSpan(seals));
  for (uint32_t shard = 0; shard < plan_.shards; ++shard) {
    if (requests[shard].empty()) requests[shard].push_back(envelope);
    seals[shard].set_update_count(count_);
    seals[shard].set_choice(position_.choice());
    *requests[shard].back().mutable_push()->mutable_seal() = std::move(seals[shard]);
  }
  return requests;
}

// Every shard hears of each table that trains, since a step ages all its rows.
void Exchange::AddTables(const proto::ShardRequest& envelope, Client::Requests& requests,
                         absl::Span<proto::ShardRequest::Push::Seal> seals) {
  if (plan_.tables.empty()) return;
  RowBatch batch(client_, envelope);
  for (const Input& input : inputs_) {
    const std::optional<uint32_t>& table = plan_.tensors[input.tensor].table;
    if (!table) continue;
    batch.AddGradient(*table, {input.rows, input.gradient});
    for (proto::ShardRequest::Push::Seal& seal : seals) {
      seal.add_tensors(input.tensor);
      seal.add_rates(input.rate);
    }
  }
  traffic_.set_up(traffic_.up() + batch.bytes());
  for (uint32_t shard = 0; shard < plan_.shards; ++shard) {
    seals[shard].set_rows(batch.count(shard));
    absl::c_move(batch.requests()[shard], std::back_inserter(requests[shard]));
  }
}

proto::PushId Exchange::LastPush() const {
  proto::PushId id;
  id.set_rank(client_.rank());
  id.set_member(client_.welcome().member());
  id.set_serial(pushes_);
  return id;
}

}  // namespace gradwire
