#include "cc/privacy/shamir.h"

#include <openssl/bn.h>

#include <cstdlib>
#include <vector>

#include "cc/privacy/ciphers.h"
#include "cc/privacy/openssl.h"

namespace gradwire {
namespace {

using Number = Owned<BIGNUM, BN_clear_free>;

Number NumberOf(absl::string_view bytes) {
  Number number(BN_bin2bn(BytesOf(bytes), static_cast<int>(bytes.size()), nullptr));
  RequireOpenSsl(number != nullptr);
  return number;
}

std::optional<std::string> ToBytes(const Number& number, size_t size) {
  std::string bytes(size, '\0');
  if (BN_bn2binpad(number.get(), RoomIn(bytes), static_cast<int>(size)) < 0) return std::nullopt;
  return bytes;
}

class Field {
 public:
  Field() {
    RequireOpenSsl(context_ && BN_set_bit(prime_.get(), 256) == 1 &&
                   BN_add_word(prime_.get(), 297) == 1);
  }

  Number Random() const {
    Number number = NumberOf("");
    RequireOpenSsl(BN_priv_rand_range(number.get(), prime_.get()) == 1);
    return number;
  }

  // Each changes `a`. The first leaves the result to be reduced by one of the others.
  static void Scale(const Number& a, int64_t factor) {
    RequireOpenSsl(BN_mul_word(a.get(), std::llabs(factor)) == 1);
    if (factor < 0) BN_set_negative(a.get(), 1 - BN_is_negative(a.get()));
  }
  void Add(const Number& a, const Number& b) const {
    RequireOpenSsl(BN_mod_add(a.get(), a.get(), b.get(), prime_.get(), context_.get()) == 1);
  }
  void Multiply(const Number& a, const Number& b) const {
    RequireOpenSsl(BN_mod_mul(a.get(), a.get(), b.get(), prime_.get(), context_.get()) == 1);
  }
  void Divide(const Number& a, const Number& b) const {
    const Number inverse(BN_mod_inverse(nullptr, b.get(), prime_.get(), context_.get()));
    RequireOpenSsl(inverse != nullptr);
    Multiply(a, inverse);
  }

 private:
  const Owned<BN_CTX, BN_CTX_free> context_{BN_CTX_new()};
  const Number prime_ = NumberOf("");
};

// The polynomial has the secret at 0.
int64_t PointOf(int64_t holder) { return holder + 1; }

}  // namespace

Shares SplitSecret(absl::string_view secret, size_t threshold, absl::Span<const int64_t> holders) {
  const Field field;
  // From the highest power down.
  std::vector<Number> coefficients;
  while (coefficients.size() + 1 < threshold) coefficients.push_back(field.Random());
  coefficients.push_back(NumberOf(secret));
  Shares shares;
  for (const int64_t holder : holders) {
    const Number value = NumberOf("");
    for (const Number& each : coefficients) {
      Field::Scale(value, PointOf(holder));
      field.Add(value, each);
    }
    shares[holder] = ToBytes(value, kShareBytes).value_or("");
  }
  return shares;
}

// Lagrange's terms are added up as fractions, so that there is only one division.
std::optional<std::string> JoinShares(const Shares& shares) {
  const Field field;
  const Number numerator = NumberOf("");
  const Number denominator = NumberOf("\1");
  for (const auto& [holder, share] : shares) {
    const Number above = NumberOf(share);
    const Number below = NumberOf("\1");
    for (const auto& [other, unused] : shares) {
      if (other == holder) continue;
      Field::Scale(above, PointOf(other));
      Field::Scale(below, other - holder);
    }
    field.Multiply(above, denominator);
    field.Multiply(numerator, below);
    field.Add(numerator, above);
    field.Multiply(denominator, below);
  }
  field.Divide(numerator, denominator);
  return ToBytes(numerator, kSecretBytes);
}

}  // namespace gradwire
