#ifndef GRADWIRE_CC_RPC_TRANSPORT_H_
#define GRADWIRE_CC_RPC_TRANSPORT_H_

namespace gradwire {

// What the two ends of a connection agree on.

inline constexpr int kMostMessageBytes = 32 << 20;

inline constexpr const char* kTokenHeader = "authorization";
inline constexpr const char* kTokenPrefix = "Bearer ";

// Comes with each error of a service's own, and so tells those from gRPC's, which have the same
// codes.
inline constexpr const char* kOwnErrorTrailer = "gradwire-error";

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_TRANSPORT_H_
