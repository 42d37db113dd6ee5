#ifndef GRADWIRE_CC_TENSOR_AVERAGER_H_
#define GRADWIRE_CC_TENSOR_AVERAGER_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// Takes the weighted mean of many workers' named gradients. They are folded in
// one at a time, in float64, so memory does not grow with the number of workers.
// Not safe for concurrent use.
class Averager {
 public:
  // Folds in a worker's gradients, and keeps no reference to them. The first
  // worker fixes the names, shapes and types. Returns InvalidArgument, naming the
  // worker and the tensor, and changes nothing, if they differ from those or are
  // not finite, or if `weight` is negative.
  absl::Status Add(absl::string_view worker, const TensorMap& gradients, double weight = 1);

  // Returns the mean so far, in the gradients' own types. Returns
  // FailedPrecondition if nothing with a weight above 0 has been added.
  absl::StatusOr<TensorMap> Mean() const;

 private:
  absl::Status Check(const TensorMap& gradients, double weight) const;

  TensorMap sums_;
  std::map<std::string, at::ScalarType> types_;
  bool started_ = false;
  double total_weight_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_AVERAGER_H_
