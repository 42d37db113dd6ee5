#ifndef GRADWIRE_CC_FEDERATED_QUANTIZER_H_
#define GRADWIRE_CC_FEDERATED_QUANTIZER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/federated/global_model.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/window.h"
#include "cc/tensor/tensor_map.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// Returns the finest step, of the powers of 2, with which a sum of `members` cannot overflow.
double StepFor(const proto::Assignment::Quantization& terms, size_t members);

// Turns a sub-model's change into the words of a secure sum, and such a sum into a part of the
// round's mean. The words are the parameters and statistics, some counts, and a weight for each
// label. Immutable.
class Quantizer {
 public:
  // Over the members of a sum.
  struct Counts {
    // The clients whose change was within the norm, those with a value past the largest, and those
    // with more samples than they count for.
    int64_t unclipped = 0;
    int64_t saturated = 0;
    int64_t underweighted = 0;
  };

  // The layout must outlive this.
  Quantizer(const ModelLayout& layout, double rate, proto::Assignment::Quantization terms);

  const proto::Assignment::Quantization& terms() const { return terms_; }
  size_t words() const;

  // It may spoil `changes`. InvalidArgument says why a server would have refused them.
  absl::StatusOr<std::vector<uint32_t>> Quantize(const TensorMap& changes, int64_t samples,
                                                 absl::Span<const int64_t> labels) const;

  Counts AddTo(GlobalModel& model, const SubModel& part, absl::Span<const uint32_t> sum) const;

 private:
  absl::StatusOr<double> Trim(const TensorMap& changes, const at::Tensor& has_label) const;

  const ModelLayout& layout_;
  const double rate_;
  const proto::Assignment::Quantization terms_;
  // The numbers of the tensors that are summed, and how many values they have.
  std::vector<size_t> summed_;
  size_t values_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_QUANTIZER_H_
