#include "cc/client/exchange.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/algorithm/choice.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/pacing.h"
#include "cc/client/shard_calls.h"
#include "cc/codec/parallel.h"
#include "cc/device/crossing.h"
#include "cc/optim/formula.h"
#include "cc/tensor/assign.h"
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

Exchange::Exchange(Client& client, JobTables& tables, const ModelTies& ties, Local& local,
                   proto::Vote& ballot)
    : plan_(client.plan()),
      ties_(ties),
      client_(client),
      tables_(tables),
      local_(local),
      ballot_(ballot),
      position_(*ballot.mutable_position()),
      traffic_(*ballot.mutable_traffic()) {
  for (uint32_t number = 0; number < plan_.tensors.size(); ++number) {
    numbers_[plan_.tensors[number].name] = number;
    ends_.push_back(NewWorkerEnd(plan_, number));
  }
  if (plan_.compression.overlap && !plan_.terms.workers_optimize) early_.emplace(client_, ends_);
}

absl::StatusOr<Exchange::Binding> Exchange::Bind(ModelSpan model) {
  Binding binding(this, [](Exchange* self) { self->Unbind(); });
  if (early_) early_->Hold(true);
  GRADWIRE_RETURN_IF_ERROR(BindModel(model));
  for (uint32_t number = 0; number < ends_.size(); ++number) {
    const Plan::Tensor& tensor = plan_.tensors[number];
    if (!ends_[number]->Fits(bound_[number].replicas[0])) {
      if (tensor.is_parameter()) return ModelChanged(tensor.name, "has changed its shape or type");
      if (plan_.spec.workers() > 1 && own_buffers_.insert(tensor.name).second) {
        client_.env().Warn(
            absl::StrCat("The buffer \"", tensor.name,
                         "\" has changed its shape or type, so each worker keeps its "
                         "own, which checkpoints hold."));
      }
    }
    BindEnd(number);
  }
  return binding;
}

absl::Status Exchange::Start(bool pull, bool unsettled) {
  const absl::Cleanup not_a_step = [this, before = traffic_] { traffic_ = before; };
  if (pull) GRADWIRE_RETURN_IF_ERROR(Receive(What::WEIGHTS).status());
  unsettled_ = unsettled;
  fresh_ = !unsettled;
  return absl::OkStatus();
}

absl::StatusOr<StepResult> Exchange::Step(absl::Span<const ParameterStep> parameters,
                                          const StepOptions& options) {
  if (options.count < 1)
    return Invalid("the update count must be at least 1, but is ", options.count);
  count_ = options.count;
  const bool here = plan_.terms.workers_optimize;
  return local_.Step(parameters, options, here, [&](Push push) -> absl::StatusOr<StepResult> {
    GRADWIRE_RETURN_IF_ERROR(client_.status());
    GRADWIRE_RETURN_IF_ERROR(TakeInputs(push));
    const absl::Cleanup counts_once = [this, before = traffic_.up()] {
      if (client_.yielded()) traffic_.set_up(before);
    };
    GRADWIRE_ASSIGN_OR_RETURN(StepResult result,
                              here ? OptimizeHere(push, options) : OptimizeOnShards(options));
    for (size_t i = 0; i < inputs_.size() && !result.not_finite; ++i) {
      const Plan::Tensor& tensor = plan_.tensors[inputs_[i].tensor];
      traffic_.set_dense(traffic_.dense() + tensor.size * c10::elementSize(tensor.type));
    }
    tables_.MoveTraffic(traffic_);
    fresh_ = false;
    unsettled_ |= !result.not_finite || plan_.terms.delay > 0;
    ExpectEarlyPush(/*applied=*/!result.not_finite);
    return result;
  });
}

absl::Status Exchange::Settle(bool coarse, bool has_missed) {
  inputs_.clear();
  late_verdict_.reset();
  // An automatic compression has no codec yet in the steps that are taken alone.
  coarse_ = coarse && position_.attempts() > plan_.terms.alone &&
            plan_.compression.last->loss() != Codec::Loss::kNone;
  const absl::Cleanup only_this_one = [this] { coarse_ = false; };
  GRADWIRE_RETURN_IF_ERROR(ExchangeOrFail(proto::Vote::SETTLE));
  // Only the weights have come, and not what a worker mirrors.
  if (has_missed && plan_.HasFactors()) GRADWIRE_RETURN_IF_ERROR(Receive(What::WEIGHTS).status());
  unsettled_ = false;
  fresh_ = true;
  return absl::OkStatus();
}

absl::StatusOr<proto::PushId> Exchange::PushUnsent() {
  const absl::Cleanup not_a_step = [this, before = traffic_] { traffic_ = before; };
  GRADWIRE_ASSIGN_OR_RETURN(const std::optional<uint32_t> not_finite,
                            EncodeAndPush(NewVote(proto::Vote::SETTLE, std::nullopt)));
  if (!not_finite) return LastPush();
  return AboutParameter(plan_.tensors[*not_finite].name, Invalid("it is not finite"));
}

proto::Standing Exchange::standing() const {
  proto::Standing standing;
  standing.set_version(version_);
  standing.set_attempts(position_.attempts());
  standing.set_unsettled(unsettled_ && plan_.terms.needs_settling);
  standing.set_between_views(between_views_);
  return standing;
}

void Exchange::BeforeChanges() {
  for (size_t number = 0; number < bound_.size(); ++number) {
    if (bound_[number].trains()) ends_[number]->BeforeChange();
  }
}

absl::Status Exchange::Pull(absl::Span<const uint32_t> numbers) {
  GRADWIRE_ASSIGN_OR_RETURN(ShardReading reading, ReadShards(client_, Reading(What::WEIGHTS)));
  std::vector<proto::Piece>& pieces = reading.pieces;
  const auto unwanted = [&](const proto::Piece& piece) {
    return !absl::c_linear_search(numbers, plan_.parts[piece.index()].tensor);
  };
  pieces.erase(std::remove_if(pieces.begin(), pieces.end(), unwanted), pieces.end());
  Take(pieces);
  return absl::OkStatus();
}

void Exchange::Unbind() {
  for (const auto& end : ends_) {
    end->Bind({}, {});
    end->outgoing.clear();
  }
  bound_.clear();
  by_id_.clear();
  inputs_.clear();
  if (early_) early_->Hold(false);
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

void Exchange::BindEnd(uint32_t number) {
  const ModelTensor& model = bound_[number];
  const Plan::Tensor& tensor = plan_.tensors[number];
  const bool may_have_master = plan_.terms.workers_optimize && tensor.own_type != tensor.type;
  ends_[number]->Bind(model.replicas, may_have_master && model.id
                                          ? local_.shard().GetState(*model.id)[kMasterState]
                                          : at::Tensor());
}

absl::Status Exchange::TakeInputs(Push push) {
  inputs_.clear();
  for (const auto& [id, update] : push) {
    const auto found = by_id_.find(id);
    if (found == by_id_.end())
      return ModelChanged(local_.shard().NameOf(id),
                          "is not listed by the model, or has been added");
    const Plan::Tensor& tensor = plan_.tensors[found->second];
    if (!tensor.is_parameter())
      return ModelChanged(tensor.name, "has changed from a buffer to a parameter");
    GRADWIRE_RETURN_IF_ERROR(
        AboutParameter(tensor.name, CheckFinite("the learning rate", update.rate)));
    Input& input = inputs_.emplace_back(Input{found->second, update.rate});
    if (plan_.terms.workers_optimize && !tensor.table) continue;
    input.gradient = update.gradients[0];
    if (update.rows != nullptr) input.rows = update.rows->cpu();
  }
  std::vector<at::Tensor> fetched(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i].gradient.defined() || plan_.tensors[inputs_[i].tensor].table) continue;
    if (!ends_[inputs_[i].tensor]->EncodesOnDevice()) fetched[i] = inputs_[i].gradient;
  }
  FetchAll(absl::MakeSpan(fetched));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (fetched[i].defined())
      inputs_[i].gradient = OnHost(fetched[i], plan_.tensors[inputs_[i].tensor].type);
  }
  return absl::OkStatus();
}

// Not in place: a step that yields to a meeting starts again from the same gradients.
void Exchange::Scale(double factor) {
  for (Input& input : inputs_) {
    if (factor == 1 || !input.gradient.defined()) continue;
    const Plan::Tensor& tensor = plan_.tensors[input.tensor];
    input.gradient = input.gradient.to(tensor.table ? at::kFloat : tensor.type).mul(factor);
  }
}

absl::StatusOr<StepResult> Exchange::OptimizeOnShards(const StepOptions& options) {
  Scale(1 / options.divisor);
  StepResult result;
  const auto measured = [&](double square_sum) {
    result.gradient_norm = std::sqrt(square_sum);
    if (options.clip_global_norm)
      result.clip_factor = ClipFactor(*result.gradient_norm, *options.clip_global_norm);
  };
  std::optional<uint32_t> not_finite;
  if (!plan_.terms.shards_measure) {
    SquareSums squares;
    for (const Input& input : inputs_) squares.Add({&input.gradient, 1});
    const absl::Span<const double> sums = FetchSums(squares);
    for (size_t i = 0; i < sums.size() && !not_finite; ++i) {
      if (IsUnusable(sums[i], inputs_[i].gradient.scalar_type(),
                     plan_.tensors[inputs_[i].tensor].optimizer,
                     options.clip_global_norm.has_value()))
        not_finite = inputs_[i].tensor;
    }
    measured(plan_.rescale * plan_.rescale * absl::c_accumulate(sums, 0.0));
    if (!not_finite) Scale(result.clip_factor);
  }
  if (options.spoiled != nullptr && !not_finite) {
    // As in a step alone, a gradient is named before the buffer that the same batch has spoiled.
    const auto input =
        absl::c_find_if(inputs_, [](const Input& each) { return !IsFinite(each.gradient); });
    not_finite = input != inputs_.end() ? input->tensor : NumberOf(*options.spoiled);
  }
  GRADWIRE_ASSIGN_OR_RETURN(result.not_finite, Offer(proto::Vote::STEP, not_finite));
  if (result.not_finite) return result;
  if (plan_.shards_clip()) {
    GRADWIRE_ASSIGN_OR_RETURN(const double square_sum, MeasureOnShards(client_));
    measured(square_sum);
    client_.decisions().back().set_clip_factor(result.clip_factor);
  }
  GRADWIRE_ASSIGN_OR_RETURN(const double square_sum, Receive(What::DOWNLINK));
  if (plan_.terms.shards_measure && !plan_.shards_clip()) measured(square_sum);
  return result;
}

absl::StatusOr<StepResult> Exchange::OptimizeHere(Push push, const StepOptions& options) {
  for (const Input& input : inputs_) ends_[input.tensor]->BeforeChange();
  // The optimizer does so for those that train.
  for (uint32_t number = 0; number < ends_.size(); ++number) {
    if (!bound_[number].trains()) ends_[number]->FollowMaster();
  }
  const double pace = position_.pace().has_now() ? position_.pace().now() : 1;
  const std::vector<ParameterPush> paced = AtPace(push, local_.shard(), pace);
  if (plan_.terms.delay > 0) return StepWithDelay(paced, options);
  GRADWIRE_ASSIGN_OR_RETURN(StepResult result, Prepare(paced, options));
  const bool exchanges = plan_.terms.FragmentAfter(position_.attempts()).has_value();
  if (exchanges) {
    std::optional<uint32_t> not_finite;
    if (result.not_finite) not_finite = NumberOf(*result.not_finite);
    GRADWIRE_ASSIGN_OR_RETURN(result.not_finite, Offer(proto::Vote::CHECK, not_finite));
  }
  if (result.not_finite) return result;
  GRADWIRE_RETURN_IF_ERROR(Commit());
  Scale(result.clip_factor / options.divisor);
  if (!exchanges) return result;
  if (position_.has_pace() && verdict_) {
    position_.mutable_pace()->Clear();
    if (verdict_->has_pace()) position_.mutable_pace()->set_now(verdict_->pace());
  }
  GRADWIRE_RETURN_IF_ERROR(ExchangeOrFail(proto::Vote::CHECKED));
  return result;
}

absl::StatusOr<StepResult> Exchange::Prepare(Push push, const StepOptions& options) {
  GRADWIRE_ASSIGN_OR_RETURN(StepResult result, local_.shard().Prepare(push, options));
  // That may have made a master, or moved one to its device.
  for (const Input& input : inputs_) BindEnd(input.tensor);
  if (!position_.has_pace() || !plan_.terms.FragmentAfter(position_.attempts())) return result;
  // A step that all refuse must leave no trace. With local steps, only the attempts are alike.
  const int64_t turn = plan_.spec.local_steps() > 0 ? position_.attempts() : position_.steps();
  const uint64_t key = plan_.Key(Plan::Stream::kSample, turn, 0, 0);
  position_.mutable_pace()->set_sample(result.not_finite ? ""
                                                         : SampleOf(push, local_.shard(), key));
  traffic_.set_up(traffic_.up() + position_.pace().sample().size());
  return result;
}

absl::Status Exchange::Commit() {
  const proto::Pace& pace = position_.pace();
  return local_.shard().Commit(pace.has_now() ? pace.now() : 1);
}

// A buffer that the plan does not have must still refuse the step, if under another's name.
uint32_t Exchange::NumberOf(const NotFinite& found) const {
  for (const auto& [id, number] : by_id_) {
    if (local_.shard().NameOf(id) == found.parameter) return number;
  }
  const auto named = numbers_.find(found.parameter);
  return named != numbers_.end() ? named->second : 0;
}

absl::StatusOr<std::optional<NotFinite>> Exchange::Offer(proto::Vote::Kind kind,
                                                         std::optional<uint32_t> not_finite) {
  for (bool encode = true;; encode = plan_.terms.restarts_with_view) {
    if (encode && !not_finite && kind != proto::Vote::CHECK) {
      GRADWIRE_ASSIGN_OR_RETURN(not_finite, EncodeAndPush(NewVote(kind, std::nullopt)));
    }
    const uint32_t epoch = client_.epoch();
    GRADWIRE_ASSIGN_OR_RETURN(const proto::Verdict verdict,
                              client_.Vote(NewVote(kind, not_finite)));
    save_at_ = verdict.save_at();
    verdict_ = verdict;
    if (verdict.epoch() == epoch) {
      if (!verdict.has_not_finite()) return std::nullopt;
      const Plan::Tensor& tensor = plan_.tensors.at(verdict.not_finite());
      return NotFinite{
          tensor.name,
          plan_.spec.workers() > 1 ? std::optional<int>(verdict.not_finite_rank()) : std::nullopt,
          !tensor.is_parameter()};
    }
    if (plan_.terms.restarts_with_view) {
      between_views_ = true;
      for (const auto& end : ends_) end->Restart();
      client_.env().Warn(absl::StrCat("The workers have changed at step ", position_.steps(),
                                      ", so the memories start again."));
    }
  }
}

proto::Vote Exchange::NewVote(proto::Vote::Kind kind, std::optional<uint32_t> not_finite) {
  proto::Vote vote = ballot_;
  vote.set_kind(kind);
  vote.set_push(pushes_);
  if (not_finite) vote.set_not_finite(*not_finite);
  if (kind == proto::Vote::STEP && !plan_.terms.workers_optimize && plan_.synchronous &&
      plan_.spec.workers() > 1) {
    vote.mutable_rates()->Resize(static_cast<int>(plan_.tensors.size()), std::nan(""));
    for (const Input& input : inputs_) vote.set_rates(static_cast<int>(input.tensor), input.rate);
  }
  if (kind == proto::Vote::SETTLE) {
    vote.set_coarse(coarse_);
    vote.clear_wants_checkpoint();
    vote.clear_data_fingerprint();
  }
  // It is only for a worker that joins late.
  if (!plan_.is_elastic()) vote.clear_data_position();
  return vote;
}

absl::Status Exchange::ExchangeOrFail(proto::Vote::Kind kind) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::optional<NotFinite> refusal, Offer(kind, std::nullopt));
  return refusal && verdict_ ? Diverged(*verdict_) : Receive(What::DOWNLINK).status();
}

absl::Status Exchange::Diverged(const proto::Verdict& refusal) {
  return client_.Fail(
      AboutParameter(plan_.tensors.at(refusal.not_finite()).name,
                     absl::FailedPreconditionError(absl::StrCat(
                         "it holds a NaN or an infinity on worker ", refusal.not_finite_rank(),
                         ", so training has diverged. Lower the learning rate"))));
}

absl::StatusOr<double> Exchange::Receive(What::What what) {
  const uint64_t version =
      client_.decisions().empty() ? version_ : client_.decisions().back().version();
  JobTables::Prefetching prefetching = tables_.TakePrefetching();
  GRADWIRE_ASSIGN_OR_RETURN(const ShardReading reading,
                            ReadShards(client_, Reading(what), &prefetching.query));
  tables_.AfterStep(std::move(prefetching));
  version_ = version;
  between_views_ = false;
  for (const auto& end : ends_) end->Advance();
  Take(reading.pieces);
  return reading.square_sum;
}

void Exchange::Take(absl::Span<const proto::Piece> pieces) {
  // By tensor: whether all its pieces are whole.
  std::map<uint32_t, bool> arriving;
  for (const proto::Piece& piece : pieces) {
    arriving.try_emplace(plan_.parts[piece.index()].tensor, true).first->second &= piece.whole();
    traffic_.set_down(traffic_.down() + WireSize(piece));
  }
  for (const auto& [number, all_whole] : arriving) ends_[number]->BeginReceiving(all_whole);
  ForEachInParallel(pieces.size(), [&](size_t i) {
    ends_[plan_.parts[pieces[i].index()].tensor]->Receive(pieces[i]);
  });
  std::vector<Assignment> assignments;
  for (const auto& [number, all_whole] : arriving) ends_[number]->Merge(assignments);
  Deliver(assignments);
}

}  // namespace gradwire
