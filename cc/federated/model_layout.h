#ifndef GRADWIRE_CC_FEDERATED_MODEL_LAYOUT_H_
#define GRADWIRE_CC_FEDERATED_MODEL_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/federated.pb.h"

namespace gradwire {

// Returns ceil(rate * size / multiple) * multiple. The rate counts as the simplest fraction
// that it rounds, so that 0.3 of 10 is 3 and two thirds of 3 is 2.
int64_t KeptWidth(int64_t size, int64_t multiple, double rate);

// Returns InvalidArgument unless it is above 0 and at most 1.
absl::Status CheckRate(double rate);

// A ModelSpec that has been checked, with its names resolved.
struct ModelLayout {
  using Kind = proto::ModelSpec::Group;
  using Role = proto::ModelSpec::Tensor;

  struct Group {
    int64_t Kept(double rate) const {
      return kind == Kind::SCALED ? KeptWidth(size, multiple, rate) : size;
    }

    // Empty for a number.
    std::string name;
    int64_t size;
    Kind::Kind kind;
    int64_t multiple;
  };

  // The numbers of groups.
  using Product = std::vector<size_t>;
  using Dimension = std::vector<Product>;

  struct Tensor {
    bool GoesDown() const { return role != Role::LOCAL && role != Role::ALIAS; }
    bool GoesUp() const { return GoesDown() && role != Role::FROZEN; }

    std::string name;
    Role::Role role;
    std::vector<Dimension> dimensions;
    std::string alias_of;
  };

  // InvalidArgument names the group or the tensor that is wrong.
  static absl::StatusOr<ModelLayout> Of(proto::ModelSpec spec);

  std::vector<int64_t> Shape(const Tensor& tensor, double rate) const;
  size_t Size(const Tensor& tensor, double rate) const;

  // The size of the largest group of labels, or 0.
  int64_t Classes() const;
  // Returns InvalidArgument for a label that no group has.
  absl::Status CheckLabels(absl::Span<const int64_t> labels) const;

  proto::ModelSpec spec;
  std::vector<Group> groups;
  std::vector<Tensor> tensors;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_MODEL_LAYOUT_H_
