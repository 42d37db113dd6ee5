#ifndef GRADWIRE_CC_CLIENT_EXCHANGE_H_
#define GRADWIRE_CC_CLIENT_EXCHANGE_H_

#include <ATen/core/Tensor.h>

#include <atomic>
#include <cstdint>
#include <map>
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
#include "cc/algorithm/exchanged_buffer.h"
#include "cc/algorithm/exchanged_tensor.h"
#include "cc/client/client.h"
#include "cc/local/fused_shard.h"
#include "cc/local/model_tensor.h"
#include "cc/local/model_ties.h"
#include "cc/local/push.h"
#include "cc/local/updater.h"
#include "cc/plan/plan.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// What a worker's votes carry besides their steps.
struct ExchangeSignals {
  // Any thread may add to this one. A save answers only those that a vote has carried.
  std::atomic<uint64_t> checkpoint_requests = 0;
  uint64_t answered_requests = 0;
  uint32_t data_fingerprint = 0;
  uint64_t data_epoch = 0;
  std::string data_position;
};

// A worker's steps in one session: it encodes and pushes, votes, and applies the
// downlink. If changes are sent, it first has `local` run the optimizer.
// Not safe for concurrent use.
class Exchange : public Updater {
 public:
  // Gives an Exchange the model's tensors for as long as this lives. Every function
  // that touches weights needs one.
  using Binding = std::unique_ptr<Exchange, void (*)(Exchange*)>;

  // The references must outlive this.
  Exchange(const Plan& plan, const ModelTies& ties, Client& client, int rank, FusedShard& local,
           ExchangeSignals& signals);

  // Returns FailedPrecondition if the model no longer has the tensors of the plan.
  absl::StatusOr<Binding> Bind(ModelSpan model);

  // Call it once the shards have their state. With `pull`, it takes their weights.
  absl::Status Start(const proto::Position& position, const proto::Traffic& traffic, bool pull,
                     bool unsettled);

  bool Fuses() const override { return plan_.sends_change; }
  absl::StatusOr<PushReport> Prepare(const Push& push) override;
  absl::Status Commit(double scale) override;
  void Abort() override;

  // The exact exchange that leaves every worker with the same weights.
  absl::Status Settle();

  // Gives the shards what Settle would push, and changes nothing here.
  absl::StatusOr<proto::PushId> PushUnsent();

  // The square of the last step's norm, where it comes with the downlink and not from Prepare.
  double square_sum() const { return square_sum_; }

  // Whether a checkpoint has come due. It stays so until MarkSaved.
  bool save_due() const { return save_due_; }
  void MarkSaved();

  proto::Standing standing() const;
  const proto::Position& position() const { return position_; }
  const proto::Traffic& traffic() const { return traffic_; }
  // Returns the verdict of the last vote, unless it has returned that already.
  std::optional<proto::Verdict> TakeVerdict() { return std::exchange(verdict_, std::nullopt); }
  // Whether it has made no attempt since every worker had the same weights.
  bool is_fresh() const { return fresh_; }

  // In the order of the plan. A tensor has the replicas of its ties as well.
  ModelSpan bound() const { return bound_; }
  // By their numbers in the plan.
  std::map<uint32_t, ExchangedTensor>& parameters() { return parameters_; }
  std::map<uint32_t, ExchangedBuffer>& buffers() { return buffers_; }

  // Gives these parameters the shards' weights, whatever they hold.
  absl::Status Pull(absl::Span<const uint32_t> numbers);

 private:
  // A parameter that trains in this step.
  struct Input {
    uint32_t tensor;
    double rate;
    at::Tensor gradient;
  };

  void Unbind();
  absl::Status BindModel(ModelSpan model);
  void BindParameter(uint32_t number);
  absl::Status TakeInputs(const Push& push);
  absl::StatusOr<PushReport> PrepareGradients(const Push& push);
  absl::StatusOr<PushReport> PrepareChanges(const Push& push);
  bool ExchangesNow() const;

  // Offers this worker's part until a verdict comes, and returns any refusal.
  absl::StatusOr<std::optional<NotFinite>> Offer(proto::Vote::Kind kind,
                                                 std::optional<uint32_t> not_finite);
  proto::Vote NewVote(proto::Vote::Kind kind, std::optional<uint32_t> not_finite);
  uint32_t NumberOf(const NotFinite& found) const;
  std::optional<uint32_t> Encode(proto::Vote::Kind kind);
  absl::StatusOr<std::optional<uint32_t>> SendPush();
  proto::PushId LastPush() const;
  absl::Status SendChanges(proto::Vote::Kind kind);
  absl::Status Receive(proto::ShardRequest::Read::What what);
  void Take(absl::Span<const proto::Piece> pieces);
  void EndAttempt(bool applied);

  const Plan& plan_;
  const ModelTies& ties_;
  Client& client_;
  const int rank_;
  FusedShard& local_;
  ExchangeSignals& signals_;

  absl::flat_hash_map<std::string, uint32_t> numbers_;
  std::map<uint32_t, ExchangedTensor> parameters_;
  std::map<uint32_t, ExchangedBuffer> buffers_;
  std::vector<ModelTensor> bound_;
  // The buffers of which the log has said that they are not averaged.
  absl::flat_hash_set<std::string> own_buffers_;
  absl::flat_hash_map<ParameterId, uint32_t> by_id_;
  std::vector<Input> inputs_;
  int64_t count_ = 1;

  proto::Position position_;
  proto::Traffic traffic_;
  uint64_t pushes_ = 0;
  uint64_t version_ = 0;
  uint32_t roster_;
  std::optional<proto::Verdict> verdict_;
  bool between_rosters_ = false;
  bool unsettled_ = false;
  bool fresh_ = true;
  uint64_t voted_requests_ = 0;
  double square_sum_ = 0;
  int64_t save_at_ = 0;
  bool save_due_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_EXCHANGE_H_
