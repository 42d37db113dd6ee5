#ifndef GRADWIRE_CC_CLIENT_EXCHANGE_H_
#define GRADWIRE_CC_CLIENT_EXCHANGE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/algorithm/worker_end.h"
#include "cc/client/client.h"
#include "cc/client/early_push.h"
#include "cc/client/flight.h"
#include "cc/client/job_tables.h"
#include "cc/local/local.h"
#include "cc/local/model_tensor.h"
#include "cc/local/model_ties.h"
#include "cc/local/push.h"
#include "cc/plan/plan.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// A worker's steps in one stay in a job. It has each tensor's WorkerEnd encode, pushes, votes, and
// hands out the downlink. Not safe for concurrent use.
class Exchange {
 public:
  // Gives an Exchange the model's tensors for as long as this lives. Every function
  // that touches weights needs one.
  using Binding = std::unique_ptr<Exchange, void (*)(Exchange*)>;

  // Each vote starts as a copy of `ballot`. The caller keeps its counts up to date, and this its
  // traffic, pace and departure. The references must outlive this.
  Exchange(Client& client, JobTables& tables, const ModelTies& ties, Local& local,
           proto::Vote& ballot);

  Client& client() const { return client_; }
  JobTables& tables() const { return tables_; }

  // Returns FailedPrecondition if the model no longer has the tensors of the plan.
  absl::StatusOr<Binding> Bind(ModelSpan model);

  // Call it once the shards have their state. With `pull`, it takes their weights.
  absl::Status Start(bool pull, bool unsettled);

  // Does Local::Step with the other workers.
  absl::StatusOr<StepResult> Step(absl::Span<const ParameterStep> parameters,
                                  const StepOptions& options);

  // The exchange that leaves every worker with the same weights. It may be `coarse`, as in a
  // Decision, only if all have seen the same decisions. One that `has_missed` any must say so.
  absl::Status Settle(bool coarse, bool has_missed);

  // In exchange_delays.cc. While a delayed exchange is under way, the worker can have no other
  // meeting. Await waits until it is over, and needs no Binding. Land also takes the answer, though
  // not yet into the model. Both yield as a vote does, and Launch must then start it again.
  absl::Status Await();
  absl::Status Land();
  void Launch();
  // False for one that a checkpoint has held, which waits for the next step. The program may first
  // meet workers that have yet to come to it.
  bool was_launched() const { return departed_.has_value(); }

  // For shards that are about to get new holders, which would lack what has gone ahead.
  void DropEarlyPush();

  // Gives the shards what Settle would push, and changes nothing here.
  absl::StatusOr<proto::PushId> PushUnsent();

  // The attempt after which, by the last vote, every worker saves.
  int64_t save_at() const { return save_at_; }
  proto::Standing standing() const;
  // Returns the verdict of the last vote, unless it has returned that already.
  std::optional<proto::Verdict> TakeVerdict() { return std::exchange(verdict_, std::nullopt); }
  // Whether it has made no attempt since every worker had the same weights.
  bool is_fresh() const { return fresh_; }

  // In the order of the plan. A tensor has the replicas of its ties as well.
  ModelSpan bound() const { return bound_; }
  // By the tensor's number in the plan.
  WorkerEnd& end(uint32_t number) { return *ends_[number]; }
  // Does WorkerEnd::BeforeChange for all that trains.
  void BeforeChanges();
  // Gives these parameters the shards' weights, whatever they hold.
  absl::Status Pull(absl::Span<const uint32_t> numbers);

 private:
  // A parameter that trains in this step.
  struct Input {
    uint32_t tensor;
    double rate;
    at::Tensor gradient;
    // If it is updated by rows: those that the gradient has.
    at::Tensor rows;
  };

  void Unbind();
  absl::Status BindModel(ModelSpan model);
  void BindEnd(uint32_t number);
  absl::Status TakeInputs(Push push);
  void Scale(double factor);
  absl::StatusOr<StepResult> OptimizeOnShards(const StepOptions& options);
  absl::StatusOr<StepResult> OptimizeHere(Push push, const StepOptions& options);

  absl::StatusOr<StepResult> StepWithDelay(Push push, const StepOptions& options);
  // Stages the step of this worker's own optimizer. Before an exchange it samples the gradients.
  absl::StatusOr<StepResult> Prepare(Push push, const StepOptions& options);
  absl::Status Commit();
  void MergeLate();
  absl::Status Diverged(const proto::Verdict& refusal);

  // Offers this worker's part until a verdict comes, and returns any refusal.
  absl::StatusOr<std::optional<NotFinite>> Offer(proto::Vote::Kind kind,
                                                 std::optional<uint32_t> not_finite);
  proto::Vote NewVote(proto::Vote::Kind kind, std::optional<uint32_t> not_finite);
  uint32_t NumberOf(const NotFinite& found) const;
  // Has the ends encode for a vote, but not those whose segments the shards have got `early`.
  std::optional<uint32_t> Encode(const proto::Vote& vote, const EarlyPush::Sent& early = {});
  // Returns the requests of a sealed push, and counts its bytes.
  Client::Requests NewPush(const EarlyPush::Sent& early = {});
  absl::StatusOr<std::optional<uint32_t>> EncodeAndPush(const proto::Vote& vote);
  void ExpectEarlyPush(bool applied);
  void AddTables(const proto::ShardRequest& envelope, Client::Requests& requests,
                 absl::Span<proto::ShardRequest::Push::Seal> seals);
  proto::PushId LastPush() const;
  absl::Status ExchangeOrFail(proto::Vote::Kind kind);
  // Returns the square of the last step's norm, if the shards send that.
  absl::StatusOr<double> Receive(proto::ShardRequest::Read::What what);
  void Take(absl::Span<const proto::Piece> pieces);

  const Plan& plan_;
  const ModelTies& ties_;
  Client& client_;
  JobTables& tables_;
  Local& local_;
  const proto::Vote& ballot_;
  proto::Position& position_;
  proto::Traffic& traffic_;

  absl::flat_hash_map<std::string, uint32_t> numbers_;
  std::vector<std::unique_ptr<WorkerEnd>> ends_;
  std::vector<ModelTensor> bound_;
  // The buffers of which the log has said that they are not averaged.
  absl::flat_hash_set<std::string> own_buffers_;
  absl::flat_hash_map<ParameterId, uint32_t> by_id_;
  std::vector<Input> inputs_;
  int64_t count_ = 1;

  uint64_t pushes_ = 0;
  uint64_t version_ = 0;
  std::optional<proto::Verdict> verdict_;
  bool between_views_ = false;
  bool unsettled_ = false;
  bool fresh_ = true;
  int64_t save_at_ = 0;
  // Whether the exchange that settles is coarse.
  bool coarse_ = false;

  // Of a delayed exchange: its vote, until the shards have answered, and then their answer.
  std::optional<proto::Vote> departed_;
  std::optional<Flight::Landing> landing_;
  std::optional<proto::Verdict> late_verdict_;
  std::optional<Flight> flight_;
  std::optional<EarlyPush> early_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_EXCHANGE_H_
