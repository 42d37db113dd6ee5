#ifndef GRADWIRE_CC_FEDERATED_TRANSFER_H_
#define GRADWIRE_CC_FEDERATED_TRANSFER_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cc/codec/codec.h"
#include "cc/codec/compression.h"
#include "cc/federated/model_layout.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// What a federated server and its clients agree on.

inline constexpr uint32_t kFederatedProtocol = 2;

// A message carries segments until it has about this many bytes. A larger one would look like a
// stall on a slow link, and gRPC and malloc keep several for each thread.
inline constexpr size_t kTransferBytes = 1 << 18;

// A reply of up to this many bytes needs no turn, since a connection's own buffers take as much.
inline constexpr size_t kSmallReplyBytes = 1 << 15;

inline bool EndsLargeUpload(const proto::ClientRequest& request) {
  return request.upload().last() &&
         (request.upload().first_segment() > 0 || request.ByteSizeLong() > kSmallReplyBytes);
}

// This leaves a message room for one more segment, and for the labels.
inline constexpr int kMostRequestBytes = 4 << 20;

// The server holds a call for at most this long, which proxies allow.
inline constexpr absl::Duration kLongestHold = absl::Seconds(25);

// In a reply. Neither its square nor a weighted sum of such values overflows.
inline constexpr double kLargestValue = 1e18;

// Returns InvalidArgument unless a reply may have that many.
absl::Status CheckSamples(int64_t samples);

// What a seat's outcome is once its reply has been taken.
inline constexpr const char* kAccepted = "accepted";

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

  // Whether a client keeps what this codec of the uplink leaves out, for its next reply.
  bool HasFeedback(const Codec& up) const;
  bool IsUplinkExact() const { return compression_.up.IsExact(); }

 private:
  explicit Codecs(Compression compression) : compression_(std::move(compression)) {}

  Compression compression_;
  CodecPtr exact_ = Exact();
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_TRANSFER_H_
