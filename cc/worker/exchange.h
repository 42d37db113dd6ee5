#ifndef GRADWIRE_CC_WORKER_EXCHANGE_H_
#define GRADWIRE_CC_WORKER_EXCHANGE_H_

#include <ATen/core/Tensor.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/server/fused_shard.h"
#include "cc/server/plan.h"
#include "cc/server/push.h"
#include "cc/worker/exchanged_tensor.h"
#include "cc/worker/model_state.h"
#include "cc/worker/session.h"
#include "cc/worker/updater.h"
#include "proto/checkpoint.pb.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// What a worker's votes carry besides their steps.
struct ExchangeSignals {
  // Any thread may set this one.
  std::atomic<bool> wants_checkpoint = false;
  uint32_t data_fingerprint = 0;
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
  Exchange(const Plan& plan, Session& session, int rank, FusedShard& local,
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

  // Whether a checkpoint has come due. It stays so until MarkSaved.
  bool save_due() const { return save_due_; }
  void MarkSaved() { save_due_ = false; }

  proto::Standing standing() const;
  const proto::Position& position() const { return position_; }
  const proto::Traffic& traffic() const { return traffic_; }
  // Returns the verdict of the last vote, unless it has returned that already.
  std::optional<proto::Verdict> TakeVerdict() { return std::exchange(verdict_, std::nullopt); }
  // In the order of the plan.
  std::vector<ExchangedTensor>& tensors() { return tensors_; }
  absl::Span<const ModelTensor* const> bound() const { return bound_; }

 private:
  // A parameter that trains in this step.
  struct Input {
    uint32_t tensor;
    double rate;
    at::Tensor gradient;
  };

  void Unbind();
  void BindTensor(uint32_t number);
  absl::Status TakeInputs(const Push& push);
  absl::StatusOr<PushReport> PrepareGradients();
  absl::StatusOr<PushReport> PrepareChanges(const Push& push);
  bool ExchangesNow() const;

  // Offers this worker's part until a verdict comes, and returns any refusal.
  absl::StatusOr<std::optional<NotFinite>> Offer(proto::Vote::Kind kind,
                                                 std::optional<uint32_t> not_finite);
  proto::Vote NewVote(proto::Vote::Kind kind, std::optional<uint32_t> not_finite) const;
  std::optional<uint32_t> Encode(proto::Vote::Kind kind);
  absl::StatusOr<std::optional<uint32_t>> SendPush();
  absl::Status SendChanges(proto::Vote::Kind kind);
  absl::Status Receive(proto::ShardRequest::Read::What what);
  void EndAttempt(bool applied);

  const Plan& plan_;
  Session& session_;
  const int rank_;
  FusedShard& local_;
  ExchangeSignals& signals_;

  absl::flat_hash_map<std::string, uint32_t> numbers_;
  std::vector<ExchangedTensor> tensors_;
  std::vector<const ModelTensor*> bound_;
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
  bool server_wants_checkpoint_ = false;
  int64_t save_at_ = 0;
  bool save_due_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_EXCHANGE_H_
