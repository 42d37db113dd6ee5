#include "cc/client/exchange.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/compression.h"
#include "cc/codec/parallel.h"
#include "cc/local/overflow.h"
#include "cc/optim/formula.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/norm.h"
#include "cc/tensor/square_sums.h"
#include "proto/compressed.pb.h"

namespace gradwire {
namespace {

using What = proto::ShardRequest::Read;

absl::Status ModelChanged(absl::string_view name, absl::string_view how) {
  return AboutParameter(name, absl::FailedPreconditionError(absl::StrCat(
                                  "it ", how,
                                  " since training began, and in a cluster the model must stay as "
                                  "it is. Close the trainer, and make a new one")));
}

}  // namespace

Exchange::Exchange(const Plan& plan, const ModelTies& ties, Client& client, int rank,
                   FusedShard& local, ExchangeSignals& signals)
    : plan_(plan),
      ties_(ties),
      client_(client),
      rank_(rank),
      local_(local),
      signals_(signals),
      roster_(client.welcome().roster()) {
  for (uint32_t number = 0; number < plan.tensors.size(); ++number) {
    numbers_[plan.tensors[number].name] = number;
    if (plan.tensors[number].is_parameter()) {
      parameters_.try_emplace(number, plan, number);
    } else {
      buffers_.try_emplace(number, plan, number);
    }
  }
}

absl::StatusOr<Exchange::Binding> Exchange::Bind(ModelSpan model) {
  Binding binding(this, [](Exchange* self) { self->Unbind(); });
  GRADWIRE_RETURN_IF_ERROR(BindModel(model));
  for (const auto& [number, parameter] : parameters_) {
    const proto::JobSpec::Tensor& spec = plan_.spec.tensors(static_cast<int>(number));
    const at::Tensor& weight = bound_[number].replicas[0];
    const absl::StatusOr<ElementType> type = ElementTypeOf(weight.scalar_type());
    if (!absl::c_equal(spec.shape(), weight.sizes()) || !type.ok() || type->wire != spec.type())
      return ModelChanged(spec.name(), "has changed its shape or type");
    BindParameter(number);
  }
  for (auto& [number, buffer] : buffers_) {
    const ModelTensor& each = bound_[number];
    buffer.Bind(each.replicas);
    if (!buffer.Fits(each.replicas[0]) && plan_.spec.workers() > 1 &&
        own_buffers_.insert(each.name).second) {
      client_.env().Warn(absl::StrCat("The buffer \"", each.name,
                                      "\" has changed its shape or type, so each worker keeps its "
                                      "own, which checkpoints hold."));
    }
  }
  return binding;
}

absl::Status Exchange::Start(const proto::Position& position, const proto::Traffic& traffic,
                             bool pull, bool unsettled) {
  if (pull) GRADWIRE_RETURN_IF_ERROR(Receive(What::WEIGHTS));
  position_ = position;
  traffic_ = traffic;
  unsettled_ = unsettled;
  fresh_ = !unsettled;
  return absl::OkStatus();
}

absl::StatusOr<PushReport> Exchange::Prepare(const Push& push) {
  GRADWIRE_RETURN_IF_ERROR(client_.status());
  GRADWIRE_RETURN_IF_ERROR(TakeInputs(push));
  const absl::Cleanup counts_once = [this, before = traffic_.up()] {
    if (client_.yielded()) traffic_.set_up(before);
  };
  GRADWIRE_ASSIGN_OR_RETURN(PushReport report,
                            plan_.sends_change ? PrepareChanges(push) : PrepareGradients(push));
  if (report.not_finite) EndAttempt(/*applied=*/false);
  return report;
}

absl::Status Exchange::Commit(double scale) {
  if (plan_.sends_change) {
    GRADWIRE_RETURN_IF_ERROR(local_.Commit(scale));
    for (const Input& input : inputs_) BindParameter(input.tensor);
    if (ExchangesNow()) GRADWIRE_RETURN_IF_ERROR(SendChanges(proto::Vote::CHECKED));
  } else {
    if (plan_.clips_on_shards) client_.decisions().back().set_clip_factor(scale);
    GRADWIRE_RETURN_IF_ERROR(Receive(What::DOWNLINK));
  }
  for (const Input& input : inputs_) {
    const Plan::Tensor& tensor = plan_.tensors[input.tensor];
    traffic_.set_dense(traffic_.dense() + tensor.size * c10::elementSize(tensor.type));
  }
  EndAttempt(/*applied=*/true);
  return absl::OkStatus();
}

void Exchange::Abort() { local_.Abort(); }

absl::Status Exchange::Settle() {
  inputs_.clear();
  GRADWIRE_RETURN_IF_ERROR(SendChanges(proto::Vote::SETTLE));
  unsettled_ = false;
  fresh_ = true;
  return absl::OkStatus();
}

absl::StatusOr<proto::PushId> Exchange::PushUnsent() {
  const absl::Cleanup not_a_step = [this, before = traffic_] { traffic_ = before; };
  std::optional<uint32_t> not_finite = Encode(proto::Vote::SETTLE);
  if (!not_finite) {
    GRADWIRE_ASSIGN_OR_RETURN(not_finite, SendPush());
  }
  if (!not_finite) return LastPush();
  return AboutParameter(plan_.tensors[*not_finite].name, Invalid("it is not finite"));
}

void Exchange::MarkSaved() {
  save_due_ = false;
  signals_.answered_requests = std::max(signals_.answered_requests, voted_requests_);
}

proto::Standing Exchange::standing() const {
  proto::Standing standing;
  standing.set_version(version_);
  standing.set_attempts(position_.attempts());
  standing.set_unsettled(unsettled_ && plan_.needs_settling);
  standing.set_between_rosters(between_rosters_);
  return standing;
}

absl::Status Exchange::Pull(absl::Span<const uint32_t> numbers) {
  GRADWIRE_ASSIGN_OR_RETURN(std::vector<proto::Piece> pieces,
                            ReadShards(client_, plan_, What::WEIGHTS));
  const auto unwanted = [&](const proto::Piece& piece) {
    return !absl::c_linear_search(numbers, plan_.segments[piece.index()].tensor);
  };
  pieces.erase(std::remove_if(pieces.begin(), pieces.end(), unwanted), pieces.end());
  Take(pieces);
  return absl::OkStatus();
}

void Exchange::Unbind() {
  for (auto& [number, parameter] : parameters_) parameter.Unbind();
  for (auto& [number, buffer] : buffers_) buffer.Unbind();
  bound_.clear();
  by_id_.clear();
  inputs_.clear();
}

absl::Status Exchange::BindModel(ModelSpan model) {
  bound_.assign(plan_.tensors.size(), {});
  for (const ModelTensor& each : model) {
    const auto found = numbers_.find(each.name);
    if (found == numbers_.end()) continue;
    bound_[found->second] = each;
    if (each.id) by_id_[*each.id] = found->second;
  }
  for (size_t number = 0; number < bound_.size(); ++number) {
    if (bound_[number].replicas.empty())
      return ModelChanged(plan_.tensors[number].name, "has been removed");
  }
  for (const ModelTensor& each : model) {
    const auto tie = ties_.find(each.name);
    if (tie == ties_.end() || !each.is_parameter()) continue;
    const auto found = numbers_.find(tie->second.value_or(each.name));
    if (found == numbers_.end()) continue;
    ModelTensor& owner = bound_[found->second];
    if (each.replicas[0].const_data_ptr() != owner.replicas[0].const_data_ptr())
      return ModelChanged(each.name, absl::StrCat("has been parted from \"", owner.name, "\""));
    owner.replicas.insert(owner.replicas.end(), each.replicas.begin() + 1, each.replicas.end());
    if (each.id) by_id_[*each.id] = found->second;
  }
  return absl::OkStatus();
}

void Exchange::BindParameter(uint32_t number) {
  const ModelTensor& model = bound_[number];
  const bool may_have_master =
      plan_.sends_change && model.replicas[0].scalar_type() != plan_.tensors[number].type;
  parameters_.at(number).Bind(model.replicas, may_have_master && model.id
                                                  ? local_.GetState(*model.id)["master"]
                                                  : at::Tensor());
}

absl::Status Exchange::TakeInputs(const Push& push) {
  if (push.count < 1) return Invalid("the update count must be at least 1, but is ", push.count);
  count_ = push.count;
  inputs_.clear();
  for (const auto& [id, update] : push.parameters) {
    const auto found = by_id_.find(id);
    if (found == by_id_.end())
      return ModelChanged(local_.NameOf(id), "is not listed by the model, or has been added");
    const Plan::Tensor& tensor = plan_.tensors[found->second];
    if (!tensor.is_parameter())
      return ModelChanged(tensor.name, "has changed from a buffer to a parameter");
    GRADWIRE_RETURN_IF_ERROR(
        AboutParameter(tensor.name, CheckFinite("the learning rate", update.rate)));
    inputs_.push_back(
        {found->second, update.rate,
         plan_.sends_change ? at::Tensor() : OnHost(update.gradients[0], tensor.type)});
  }
  return absl::OkStatus();
}

absl::StatusOr<PushReport> Exchange::PrepareGradients(const Push& push) {
  PushReport report;
  std::optional<uint32_t> not_finite;
  if (!plan_.measures_on_shards) {
    SquareSums squares;
    for (const Input& input : inputs_) squares.Add({&input.gradient, 1});
    const absl::Span<const double> sums = squares.Run();
    for (size_t i = 0; i < sums.size() && !not_finite; ++i) {
      if (IsUnusable(sums[i], inputs_[i].gradient.scalar_type(), plan_.shard_optimizer,
                     push.clips_norm))
        not_finite = inputs_[i].tensor;
    }
    const double rescale = plan_.shard_optimizer.rescale;
    report.square_sum = rescale * rescale * absl::c_accumulate(sums, 0.0);
    if (const double factor =
            ClipFactor(std::sqrt(report.square_sum), plan_.spec.clip_global_norm());
        push.clips_norm && !not_finite && factor < 1) {
      for (Input& input : inputs_) input.gradient = input.gradient.mul(factor);
    }
  }
  if (push.spoiled != nullptr && !not_finite) {
    // As in a step alone, a gradient is named before the buffer that the same batch has spoiled.
    const auto input =
        absl::c_find_if(inputs_, [](const Input& each) { return !IsFinite(each.gradient); });
    not_finite = input != inputs_.end() ? input->tensor : NumberOf(*push.spoiled);
  }
  GRADWIRE_ASSIGN_OR_RETURN(report.not_finite, Offer(proto::Vote::STEP, not_finite));
  if (plan_.clips_on_shards && !report.not_finite) {
    GRADWIRE_ASSIGN_OR_RETURN(report.square_sum, MeasureOnShards(client_, plan_));
  }
  return report;
}

absl::StatusOr<PushReport> Exchange::PrepareChanges(const Push& push) {
  for (const Input& input : inputs_) parameters_.at(input.tensor).KeepShared();
  // The optimizer does so for those that train.
  for (auto& [number, parameter] : parameters_) {
    if (!bound_[number].trains()) parameter.FollowMaster();
  }
  GRADWIRE_ASSIGN_OR_RETURN(PushReport report, local_.Prepare(push));
  if (!ExchangesNow()) return report;
  std::optional<uint32_t> not_finite;
  if (report.not_finite) not_finite = NumberOf(*report.not_finite);
  GRADWIRE_ASSIGN_OR_RETURN(report.not_finite, Offer(proto::Vote::CHECK, not_finite));
  return report;
}

// A buffer that the plan does not have must still refuse the step, if under another's name.
uint32_t Exchange::NumberOf(const NotFinite& found) const {
  for (const auto& [id, number] : by_id_) {
    if (local_.NameOf(id) == found.parameter) return number;
  }
  const auto named = numbers_.find(found.parameter);
  return named != numbers_.end() ? named->second : 0;
}

bool Exchange::ExchangesNow() const {
  return (position_.attempts() + 1) % std::max<int64_t>(plan_.spec.local_steps(), 1) == 0;
}

absl::StatusOr<std::optional<NotFinite>> Exchange::Offer(proto::Vote::Kind kind,
                                                         std::optional<uint32_t> not_finite) {
  for (bool encode = true;; encode = plan_.compression.memory) {
    if (encode && !not_finite) not_finite = Encode(kind);
    if (encode && !not_finite && kind != proto::Vote::CHECK) {
      GRADWIRE_ASSIGN_OR_RETURN(not_finite, SendPush());
    }
    GRADWIRE_ASSIGN_OR_RETURN(const proto::Verdict verdict,
                              client_.Vote(NewVote(kind, not_finite)));
    save_at_ = verdict.save_at();
    verdict_ = verdict;
    if (verdict.roster() == roster_) {
      if (!verdict.has_not_finite()) return std::nullopt;
      const Plan::Tensor& tensor = plan_.tensors.at(verdict.not_finite());
      return NotFinite{
          tensor.name,
          plan_.spec.workers() > 1 ? std::optional<int>(verdict.not_finite_rank()) : std::nullopt,
          !tensor.is_parameter()};
    }
    roster_ = verdict.roster();
    if (plan_.compression.memory ||
        plan_.compression.downlink != Compression::Downlink::kGradient) {
      between_rosters_ = true;
      for (auto& [number, parameter] : parameters_) parameter.ForgetMemory();
      client_.env().Warn(absl::StrCat("The workers have changed at step ", position_.steps(),
                                      ", so the memories start again."));
    }
  }
}

proto::Vote Exchange::NewVote(proto::Vote::Kind kind, std::optional<uint32_t> not_finite) {
  proto::Vote vote;
  vote.set_kind(kind);
  vote.set_push(pushes_);
  if (not_finite) vote.set_not_finite(*not_finite);
  vote.set_roster(roster_);
  *vote.mutable_position() = position_;
  if (kind != proto::Vote::SETTLE && plan_.spec.has_checkpoint_every_steps()) {
    voted_requests_ = signals_.checkpoint_requests;
    vote.set_wants_checkpoint(voted_requests_ > signals_.answered_requests);
  }
  if (kind == proto::Vote::STEP && plan_.synchronous && plan_.spec.workers() > 1) {
    vote.mutable_rates()->Resize(static_cast<int>(plan_.tensors.size()), std::nan(""));
    for (const Input& input : inputs_) vote.set_rates(static_cast<int>(input.tensor), input.rate);
  }
  if (kind != proto::Vote::SETTLE) vote.set_data_fingerprint(signals_.data_fingerprint);
  vote.set_data_epoch(signals_.data_epoch);
  if (plan_.spec.servers() > 0) vote.set_data_position(signals_.data_position);
  *vote.mutable_traffic() = traffic_;
  return vote;
}

std::optional<uint32_t> Exchange::Encode(proto::Vote::Kind kind) {
  const auto key = [&](Plan::Stream stream, uint32_t tensor) {
    return plan_.Key(stream, position_.attempts(), rank_, tensor);
  };
  for (auto& [number, parameter] : parameters_) parameter.DropOutgoing();
  for (auto& [number, buffer] : buffers_) buffer.DropOutgoing();
  if (kind == proto::Vote::CHECK) return std::nullopt;
  if (kind == proto::Vote::STEP &&
      static_cast<double>(key(Plan::Stream::kParticipation, 0) >> 11) * 0x1p-53 <
          plan_.compression.participation) {
    for (const auto& [number, rate, gradient] : inputs_) {
      if (!parameters_.at(number).EncodeGradient(gradient, key(Plan::Stream::kUplink, number),
                                                 position_.steps()))
        return number;
    }
  }
  for (auto& [number, parameter] : parameters_) {
    if (plan_.sends_change && parameter.has_shared() &&
        !parameter.EncodeChange(key(Plan::Stream::kUplink, number), kind == proto::Vote::SETTLE))
      return number;
  }
  for (auto& [number, buffer] : buffers_) buffer.Encode();
  return std::nullopt;
}

absl::StatusOr<std::optional<uint32_t>> Exchange::SendPush() {
  proto::ShardRequest envelope;
  ++pushes_;
  *envelope.mutable_push()->mutable_id() = LastPush();
  PieceBatch batch(plan_, envelope);
  std::vector<proto::ShardRequest::Push::Seal> seals(plan_.shards);
  std::vector<std::optional<double>> rates(plan_.tensors.size());
  for (const Input& input : inputs_) rates[input.tensor] = input.rate;
  for (uint64_t index = 0; index < plan_.segments.size(); ++index) {
    const Plan::Segment& segment = plan_.segments[index];
    const bool is_parameter = plan_.tensors[segment.tensor].is_parameter();
    const std::vector<proto::Segment>& outgoing = is_parameter
                                                      ? parameters_.at(segment.tensor).outgoing()
                                                      : buffers_.at(segment.tensor).outgoing();
    proto::ShardRequest::Push::Seal& seal = seals[segment.shard];
    if (!outgoing.empty()) {
      batch.Add(index, outgoing[segment.index]);
      seal.set_pieces(seal.pieces() + 1);
    }
    const std::optional<double>& rate = rates[segment.tensor];
    if (is_parameter && (rate || !outgoing.empty()) &&
        (seal.tensors().empty() || *seal.tensors().rbegin() != segment.tensor)) {
      seal.add_tensors(segment.tensor);
      seal.add_rates(rate.value_or(0));
    }
  }
  traffic_.set_up(traffic_.up() + batch.bytes());
  Client::Requests requests = batch.Take();
  for (uint32_t shard = 0; shard < plan_.shards; ++shard) {
    if (requests[shard].empty()) requests[shard].push_back(envelope);
    seals[shard].set_update_count(count_);
    *requests[shard].back().mutable_push()->mutable_seal() = std::move(seals[shard]);
  }

  GRADWIRE_ASSIGN_OR_RETURN(const Client::Replies replies, client_.Call(std::move(requests)));
  std::optional<uint32_t> not_finite;
  for (const auto& of_shard : replies) {
    if (of_shard.size() != 1)
      return client_.Fail(absl::InternalError("a shard did not answer a push"));
    if (of_shard[0].has_not_finite() && !not_finite)
      not_finite = plan_.segments.at(of_shard[0].not_finite()).tensor;
  }
  return not_finite;
}

proto::PushId Exchange::LastPush() const {
  proto::PushId id;
  id.set_rank(rank_);
  id.set_member(client_.welcome().member());
  id.set_serial(pushes_);
  return id;
}

absl::Status Exchange::SendChanges(proto::Vote::Kind kind) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::optional<NotFinite> refusal, Offer(kind, std::nullopt));
  if (!refusal) return Receive(What::DOWNLINK);
  return client_.Fail(
      AboutParameter(refusal->parameter,
                     absl::FailedPreconditionError(absl::StrCat(
                         "it holds a NaN or an infinity on worker ", refusal->worker.value_or(0),
                         ", so training has diverged. Lower the learning rate"))));
}

absl::Status Exchange::Receive(What::What what) {
  const uint64_t version =
      client_.decisions().empty() ? version_ : client_.decisions().back().version();
  GRADWIRE_ASSIGN_OR_RETURN(const ShardReading reading, ReadShards(client_, plan_, Reading(what)));
  square_sum_ = reading.square_sum;
  version_ = version;
  between_rosters_ = false;
  for (auto& [number, parameter] : parameters_) parameter.Advance();
  Take(reading.pieces);
  return absl::OkStatus();
}

void Exchange::Take(absl::Span<const proto::Piece> pieces) {
  // By tensor: whether all its pieces are whole.
  std::map<uint32_t, bool> arriving;
  for (const proto::Piece& piece : pieces) {
    arriving.try_emplace(plan_.segments[piece.index()].tensor, true).first->second &= piece.whole();
    traffic_.set_down(traffic_.down() + WireSize(piece));
  }
  for (const auto& [number, all_whole] : arriving) {
    plan_.tensors[number].is_parameter() ? parameters_.at(number).BeginReceiving(all_whole)
                                         : buffers_.at(number).BeginReceiving();
  }
  ForEachInParallel(pieces.size(), [&](size_t i) {
    const uint32_t number = plan_.segments[pieces[i].index()].tensor;
    plan_.tensors[number].is_parameter() ? parameters_.at(number).Receive(pieces[i])
                                         : buffers_.at(number).Receive(pieces[i]);
  });
  std::vector<Assignment> assignments;
  for (const auto& [number, all_whole] : arriving) {
    plan_.tensors[number].is_parameter() ? parameters_.at(number).Finish()
                                         : buffers_.at(number).Finish(assignments);
  }
  AssignAll(assignments);
}

void Exchange::EndAttempt(bool applied) {
  position_.set_attempts(position_.attempts() + 1);
  fresh_ = false;
  if (applied) {
    position_.set_steps(position_.steps() + 1);
    position_.set_update_count(count_);
    unsettled_ = true;
  } else if (plan_.spec.skip_non_finite()) {
    position_.set_skipped_steps(position_.skipped_steps() + 1);
  }
  const int64_t every = plan_.spec.checkpoint_every_steps();
  // Where a worker can skip a step that the others take, only attempts are the same for all.
  const bool skips_alone =
      plan_.spec.workers() > 1 && (!plan_.synchronous || plan_.spec.local_steps() > 1);
  const bool at_interval = every > 0 && (skips_alone ? position_.attempts() % every == 0
                                                     : applied && position_.steps() % every == 0);
  if (at_interval || position_.attempts() == save_at_) save_due_ = true;
}

}  // namespace gradwire
