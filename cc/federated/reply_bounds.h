#ifndef GRADWIRE_CC_FEDERATED_REPLY_BOUNDS_H_
#define GRADWIRE_CC_FEDERATED_REPLY_BOUNDS_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "cc/federated/model_layout.h"
#include "proto/federated.pb.h"

namespace gradwire {

// Whether a statistic's name says that it is a variance, as runningVar and running_var do.
bool IsVariance(const ModelLayout::Tensor& tensor);

// Tells replies that are out of all proportion from honest ones. Each is judged as it comes, by the
// round before, or at first by the model's own values. Where that misjudges, as with a model that
// starts at zero, the round's median shows it, and the round is run again under wider bounds. Not
// safe for concurrent use.
class ReplyBounds {
 public:
  // One magnitude for each tensor of the layout.
  using Sizes = std::vector<double>;

  // The layout must outlive this.
  ReplyBounds(const ModelLayout& layout, const proto::Federation& settings)
      : layout_(layout),
        growth_(settings.max_growth()),
        fewest_replies_(settings.clients() > 1 ? 2 : 1),
        values_(layout.tensors.size()),
        usual_(values_) {}

  // Takes each tensor's largest value.
  void SetValues(Sizes values) { values_ = std::move(values); }

  // Takes a reply's largest change to each tensor. FailedPrecondition refuses it.
  absl::Status Judge(const Sizes& changes);

  // Learns from the round's replies. Returns false if one that was refused now passes.
  bool EndRound();
  void ForgetRound();

  // What has been learned, for a checkpoint.
  const Sizes& usual() const { return usual_; }
  void SetUsual(Sizes usual) { usual_ = std::move(usual); }

 private:
  absl::Status Check(const Sizes& changes) const;

  const ModelLayout& layout_;
  const double growth_;
  // To learn from. One client alone must not say what is usual.
  const size_t fewest_replies_;
  Sizes values_;
  Sizes usual_;
  // The round's replies.
  std::vector<Sizes> all_;
  std::vector<size_t> refused_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_REPLY_BOUNDS_H_
