// The ciphers of a secure sum, all of them OpenSSL's. Each function is safe for concurrent use, and
// throws only if OpenSSL is broken or out of memory.

#ifndef GRADWIRE_CC_PRIVACY_CIPHERS_H_
#define GRADWIRE_CC_PRIVACY_CIPHERS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace gradwire {

// Of every key, seed and digest here.
inline constexpr size_t kSecretBytes = 32;

// X25519, in which any secret is a private key. Agree gives nothing for a bad public one.
std::string PublicKeyOf(absl::string_view secret);
std::optional<std::string> Agree(absl::string_view secret, absl::string_view own_public,
                                 absl::string_view other_public);

// HMAC-SHA256. No result says anything of the secret, or of the result for another purpose.
std::string KeyFor(absl::string_view secret, absl::string_view purpose);

// A tree of those, made on LibTorch's threads.
std::string Digest(absl::string_view bytes);

// AES-256-GCM. A key must seal at most one text under each `number`. Unseal gives nothing unless
// the letter is as it was sealed.
std::string Seal(absl::string_view key, uint8_t number, absl::string_view text);
std::optional<std::string> Unseal(absl::string_view key, uint8_t number, absl::string_view letter);

// The stream of AES-128-CTR under the first half of a key, as little-endian words.
struct Mask {
  std::string key;
  bool is_subtracted = false;
};

// Adds each mask to `words`, modulo 2^32, on LibTorch's threads.
void AddMasks(absl::Span<const Mask> masks, absl::Span<uint32_t> words);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PRIVACY_CIPHERS_H_
