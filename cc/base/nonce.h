#ifndef GRADWIRE_CC_BASE_NONCE_H_
#define GRADWIRE_CC_BASE_NONCE_H_

#include <cstdint>
#include <random>

namespace gradwire {

// Returns a number that no other call, in any process, is likely to return. It is never 0.
inline uint64_t NewNonce() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_NONCE_H_
