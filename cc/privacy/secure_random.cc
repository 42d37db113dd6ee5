#include "cc/privacy/secure_random.h"

#include <openssl/rand.h>

#include <array>
#include <cmath>

#include "cc/privacy/openssl.h"

namespace gradwire {
namespace {

// Numbers above 0 and at most 1.
class Uniforms {
 public:
  double Next() {
    if (used_ == bits_.size()) {
      RequireOpenSsl(
          RAND_priv_bytes(reinterpret_cast<unsigned char*>(bits_.data()), sizeof(bits_)) == 1);
      used_ = 0;
    }
    return (static_cast<double>(bits_[used_++]) + 0.5) * 0x1p-64;
  }

 private:
  std::array<uint64_t, 512> bits_{};
  size_t used_ = bits_.size();
};

}  // namespace

std::string SecureBytes(size_t count) {
  std::string bytes(count, '\0');
  RequireOpenSsl(RAND_priv_bytes(RoomIn(bytes), static_cast<int>(count)) == 1);
  return bytes;
}

// Box and Muller's transform. With 64 bits, it reaches 9.4 deviations.
void FillWithNormals(absl::Span<double> values) {
  Uniforms uniforms;
  for (size_t i = 0; i < values.size(); i += 2) {
    const double radius = std::sqrt(-2 * std::log(uniforms.Next()));
    const double angle = 2 * M_PI * uniforms.Next();
    values[i] = radius * std::cos(angle);
    if (i + 1 < values.size()) values[i + 1] = radius * std::sin(angle);
  }
}

// The gaps between those that are taken have a geometric distribution.
std::vector<int64_t> PoissonSample(int64_t count, double chance) {
  Uniforms uniforms;
  std::vector<int64_t> taken;
  for (int64_t next = 0;; ++next) {
    const double gap = chance < 1 ? std::floor(std::log(uniforms.Next()) / std::log1p(-chance)) : 0;
    if (gap >= static_cast<double>(count - next)) return taken;
    taken.push_back(next += static_cast<int64_t>(gap));
  }
}

}  // namespace gradwire
