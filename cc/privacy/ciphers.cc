#include "cc/privacy/ciphers.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <vector>

#include "cc/codec/parallel.h"
#include "cc/privacy/openssl.h"

namespace gradwire {
namespace {

using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using KeyContext = Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free>;
using Cipher = Owned<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free>;
using Nonce = std::array<unsigned char, 16>;

constexpr int kTagBytes = 16;
// So many words of the input and of a mask stay in the first cache together.
constexpr size_t kWordsAtOnce = 2048;
// What one thread takes at a time.
constexpr size_t kBytesInPiece = 1 << 19;

Cipher Start(const EVP_CIPHER* kind, absl::string_view key, const Nonce& nonce, bool encrypts) {
  Cipher cipher(EVP_CIPHER_CTX_new());
  RequireOpenSsl(cipher && key.size() == kSecretBytes &&
                 EVP_CipherInit_ex(cipher.get(), kind, nullptr, BytesOf(key), nonce.data(),
                                   encrypts ? 1 : 0) == 1);
  return cipher;
}

void Transform(const Cipher& cipher, const void* from, size_t bytes, void* to) {
  int written = 0;
  RequireOpenSsl(bytes == 0 || EVP_CipherUpdate(cipher.get(), static_cast<unsigned char*>(to),
                                                &written, static_cast<const unsigned char*>(from),
                                                static_cast<int>(bytes)) == 1);
}

bool Finish(const Cipher& cipher) {
  unsigned char nothing = 0;
  int written = 0;
  return EVP_CipherFinal_ex(cipher.get(), &nothing, &written) == 1;
}

// Given only the private half, OpenSSL would work out the other, which doubles an agreement's cost.
Key KeyPair(std::string secret, std::string own_public) {
  std::array halves = {
      OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PRIV_KEY, secret.data(), secret.size()),
      OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, own_public.data(),
                                        own_public.size()),
      OSSL_PARAM_construct_end()};
  const KeyContext context(EVP_PKEY_CTX_new_from_name(nullptr, "X25519", nullptr));
  EVP_PKEY* key = nullptr;
  RequireOpenSsl(context && EVP_PKEY_fromdata_init(context.get()) == 1 &&
                 EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_KEYPAIR, halves.data()) == 1);
  return Key(key);
}

size_t PiecesIn(size_t bytes) { return (bytes + kBytesInPiece - 1) / kBytesInPiece; }

void AddMasksFrom(uint64_t block, absl::Span<const Mask> masks, absl::Span<uint32_t> words) {
  static constexpr std::array<uint32_t, kWordsAtOnce> kZeros{};
  Nonce counter{};
  for (size_t i = counter.size(); block > 0; block >>= 8) counter[--i] = block & 0xFF;
  std::vector<Cipher> streams;
  streams.reserve(masks.size());
  for (const Mask& each : masks)
    streams.push_back(Start(EVP_aes_128_ctr(), each.key, counter, /*encrypts=*/true));
  std::vector<uint32_t> stream(kWordsAtOnce);
  for (size_t first = 0; first < words.size(); first += kWordsAtOnce) {
    const absl::Span<uint32_t> part = words.subspan(first, kWordsAtOnce);
    uint32_t* const to = part.data();
    const uint32_t* const from = stream.data();
    const size_t size = part.size();
    for (size_t m = 0; m < masks.size(); ++m) {
      Transform(streams[m], kZeros.data(), size * sizeof(uint32_t), stream.data());
      // With every bit set, this negates.
      const uint32_t sign = masks[m].is_subtracted ? ~0U : 0;
#pragma omp simd
      for (size_t i = 0; i < size; ++i) to[i] += (from[i] ^ sign) - sign;
    }
  }
}

}  // namespace

std::string PublicKeyOf(absl::string_view secret) {
  const Key key(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, BytesOf(secret), secret.size()));
  std::string bytes(kSecretBytes, '\0');
  size_t size = bytes.size();
  RequireOpenSsl(key && EVP_PKEY_get_raw_public_key(key.get(), RoomIn(bytes), &size) == 1);
  return bytes;
}

std::optional<std::string> Agree(absl::string_view secret, absl::string_view own_public,
                                 absl::string_view other_public) {
  const Key own = KeyPair(std::string(secret), std::string(own_public));
  const Key other(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, BytesOf(other_public),
                                              other_public.size()));
  const KeyContext context(EVP_PKEY_CTX_new(own.get(), nullptr));
  RequireOpenSsl(context && EVP_PKEY_derive_init(context.get()) == 1);
  std::string agreed(kSecretBytes, '\0');
  size_t size = agreed.size();
  if (other && EVP_PKEY_derive_set_peer(context.get(), other.get()) == 1 &&
      EVP_PKEY_derive(context.get(), RoomIn(agreed), &size) == 1)
    return agreed;
  ERR_clear_error();
  return std::nullopt;
}

std::string KeyFor(absl::string_view secret, absl::string_view purpose) {
  std::string key(kSecretBytes, '\0');
  RequireOpenSsl(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                      BytesOf(purpose), purpose.size(), RoomIn(key), nullptr) != nullptr);
  return key;
}

std::string Seal(absl::string_view key, uint8_t number, absl::string_view text) {
  const Cipher cipher = Start(EVP_aes_256_gcm(), key, {number}, /*encrypts=*/true);
  std::string letter(text.size() + kTagBytes, '\0');
  Transform(cipher, text.data(), text.size(), letter.data());
  RequireOpenSsl(Finish(cipher) && EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_GET_TAG,
                                                       kTagBytes, &letter[text.size()]) == 1);
  return letter;
}

std::optional<std::string> Unseal(absl::string_view key, uint8_t number, absl::string_view letter) {
  if (letter.size() < kTagBytes) return std::nullopt;
  const Cipher cipher = Start(EVP_aes_256_gcm(), key, {number}, /*encrypts=*/false);
  std::string text(letter.size() - kTagBytes, '\0');
  std::string tag(letter.substr(text.size()));
  Transform(cipher, letter.data(), text.size(), text.data());
  RequireOpenSsl(EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) ==
                 1);
  if (Finish(cipher)) return text;
  ERR_clear_error();
  return std::nullopt;
}

std::string Digest(absl::string_view bytes) {
  std::string digests(PiecesIn(bytes.size()) * kSecretBytes, '\0');
  ForEachInParallel(PiecesIn(bytes.size()), [&](size_t i) {
    KeyFor("piece", bytes.substr(i * kBytesInPiece, kBytesInPiece))
        .copy(&digests[i * kSecretBytes], kSecretBytes);
  });
  return KeyFor("pieces", digests);
}

void AddMasks(absl::Span<const Mask> masks, absl::Span<uint32_t> words) {
  constexpr size_t kWords = kBytesInPiece / sizeof(uint32_t);
  ForEachInParallel(PiecesIn(words.size() * sizeof(uint32_t)), [&](size_t i) {
    AddMasksFrom(i * kBytesInPiece / sizeof(Nonce), masks, words.subspan(i * kWords, kWords));
  });
}

}  // namespace gradwire
