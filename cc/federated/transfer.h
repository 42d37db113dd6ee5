#ifndef GRADWIRE_CC_FEDERATED_TRANSFER_H_
#define GRADWIRE_CC_FEDERATED_TRANSFER_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/federated/model_layout.h"

namespace gradwire {

// What a federated server and its clients agree on.

inline constexpr uint32_t kFederatedProtocol = 1;

// A message carries segments until it has about this many bytes. A larger one would look like a
// stall on a slow link, and gRPC and malloc keep several for each thread.
inline constexpr size_t kTransferBytes = 1 << 18;

// That leaves room for one more segment, and for the labels.
inline constexpr int kMostRequestBytes = 4 << 20;

// The codecs of one federation. They apply to parameters, and all else is exact. Immutable.
class Codecs {
 public:
  // The downlink carries weights, so only a codec that merely rounds can serve there. Any
  // other that is given for both directions applies to the uplink alone.
  static absl::StatusOr<Codecs> Parse(absl::string_view spec);

  // Returns InvalidArgument for a rule that names no parameter.
  absl::Status CheckRules(const ModelLayout& layout) const;

  const Codec& Up(const ModelLayout::Tensor& tensor, size_t size) const;
  const Codec& Down(const ModelLayout::Tensor& tensor, size_t size) const;

 private:
  explicit Codecs(Compression compression) : compression_(std::move(compression)) {}

  Compression compression_;
  CodecPtr exact_ = Exact();
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_TRANSFER_H_
