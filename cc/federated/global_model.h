#ifndef GRADWIRE_CC_FEDERATED_GLOBAL_MODEL_H_
#define GRADWIRE_CC_FEDERATED_GLOBAL_MODEL_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/reply_bounds.h"
#include "cc/federated/schedule.h"
#include "cc/federated/window.h"
#include "cc/tensor/reals.h"
#include "cc/tensor/tensor_map.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// What a client has sent back.
struct SubModelReply {
  // As ClientRequest.Upload has them.
  std::vector<proto::Segment> segments;
  int64_t samples = 0;
  std::vector<int64_t> labels;
};

// How a reply is taken into the mean.
struct Terms {
  // The parameters' change is scaled down to this norm, and then multiplied by `discount`.
  std::optional<double> max_norm;
  double discount = 1;
  // Whether it may be refused for being out of proportion to the others.
  bool is_judged = true;
};

// The type in which a tensor is held and sent. Integers are exact up to 2^53.
inline at::ScalarType HeldType(at::ScalarType type) {
  return type == at::kDouble || !at::isFloatingType(type) ? at::kDouble : at::kFloat;
}

// The whole model, and the selective average of one round's changes to it. It keeps at most one
// reply, and has no clock or socket. Not safe for concurrent use.
class GlobalModel {
 public:
  // Copies `weights`. The references must outlive the result. InvalidArgument names a
  // tensor that is missing, is not in the spec, has another shape or is not finite.
  static absl::StatusOr<std::unique_ptr<GlobalModel>> Create(const ModelLayout& layout,
                                                             const Schedule& schedule,
                                                             const TensorMap& weights);

  ~GlobalModel();

  // Copies the elements of tensor `number` that `window` has, from its element `first` on.
  void Cut(size_t number, const Window& window, size_t first, Reals out) const;

  // Returns copies of a sub-model's tensors, or of all, in the types that they came in.
  TensorMap Cut(const SubModel& part) const;
  TensorMap Weights() const;

  // Checks a reply whole, and then folds it in. A refusal changes nothing: it is OutOfRange for
  // a value that is not finite or above 10^18, FailedPrecondition for one that is not plausible,
  // and otherwise InvalidArgument. Only a thread that may have a LibTorch thread pool should pass
  // `use_threads`. Returns whether the change was within the norm.
  absl::StatusOr<bool> Add(const SubModel& part, SubModelReply reply, const Terms& terms,
                           bool use_threads);

  // For sums that were made elsewhere. Each takes values in the shape of the window: a weighted sum
  // of changes, or the weights that it is to be divided by, which are floats and may be broadcast.
  void AddChanges(size_t number, const Window& window, const at::Tensor& sum);
  void AddWriters(size_t number, const Window& window, at::IntArrayRef shape,
                  const at::Tensor& weights);

  // Forgets what the round's sums are to be divided by, and lets `change` change each segment of
  // them.
  void RewriteSums(absl::FunctionRef<void(Reals sums)> change);

  // Call it once a round has its replies. Returns false if it has refused one that the others have
  // since shown to be plausible, and so must be discarded.
  bool WasFair() { return bounds_.EndRound(); }

  // Each ends the round: one moves the weights, and the other does not.
  void Apply(int64_t round);
  void Discard();

  // The share of the parameters' elements that any round has written.
  double Coverage() const;
  // The type that the tensor came in.
  at::ScalarType TypeOf(size_t number) const { return held_[number].type; }

  // Its tensors are this model's own. Restore changes nothing if it fails.
  Checkpoint Save(proto::FederationState& state) const;
  absl::Status Restore(const Checkpoint& checkpoint, const proto::FederationState& state);

 private:
  struct Held {
    at::ScalarType type = at::kFloat;
    at::Tensor weights;
    // The weighted sum of the changes or, for a counter, the largest value.
    at::Tensor sum;
    // The weight of the replies that had all of it and, by element, that of the others.
    double whole_weight = 0;
    at::Tensor partial_weight;
    bool written = false;
    std::vector<at::Tensor> moments;
    at::Tensor covered;
  };
  struct Piece;
  struct Checked;

  GlobalModel(const ModelLayout& layout, const Schedule& schedule);

  absl::StatusOr<double> Check(std::vector<Piece>& pieces, const Terms& terms, bool use_threads);
  void CheckPiece(Piece& piece, bool wants_norm) const;
  bool LeavesNegative(const Piece& piece) const;
  void MeasureWeights();
  bool HasRoomToWait() const;
  void FoldWaiting(bool use_threads);
  void NeedPartialWeights(Held& held, bool use_threads);
  void Fold(const Piece& piece, double weight, double scale);
  void ApplyTo(size_t number, size_t segment, double rate);
  TensorMap WithAliases(TensorMap tensors) const;

  const ModelLayout& layout_;
  const Schedule& schedule_;
  // By the tensor's number.
  std::vector<Held> held_;
  ReplyBounds bounds_;
  // Full-size replies are folded in pairs, which halves the passes over the sums.
  std::vector<std::unique_ptr<Checked>> waiting_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_GLOBAL_MODEL_H_
