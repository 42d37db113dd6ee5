#include "cc/device/fingerprint.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <cstdint>
#include <random>
#include <vector>

#include "cc/device/bucket.h"
#include "cc/device/pinned.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

// The words are laid out as a matrix, and each is multiplied by a factor for its column and one for
// its row. So few factors serve a whole piece.
constexpr int64_t kColumns = 4096;
constexpr int64_t kRows = 2 * kBucketElements / kColumns;

at::Tensor NewFactors(at::Device device) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): they need only be unrelated to any weights.
  std::mt19937_64 random;
  std::vector<uint64_t> factors(kColumns + kRows);
  for (uint64_t& factor : factors) factor = random() | 1;
  return Upload(BytesOf(factors), device).view(at::kLong);
}

}  // namespace

at::Tensor Fingerprinter::Start(const at::Tensor& values) {
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard no_grad;
  at::Tensor& factors = factors_[values.device().str()];
  if (!factors.defined()) factors = NewFactors(values.device());
  at::Tensor total = at::zeros({}, factors.options());
  ForEachPiece({values.detach()}, [&](TensorSpan pieces) {
    const at::Tensor words =
        pieces[0].contiguous().view(-1).view(values.element_size() == 2 ? at::kShort : at::kInt);
    const int64_t rows = words.numel() / kColumns;
    const auto fold = [&](const at::Tensor& terms) { total = terms.sum().add_(total, 0x2545F491); };
    if (rows > 0) {
      const at::Tensor matrix = words.narrow(0, 0, rows * kColumns).view({rows, kColumns});
      fold(matrix.mul(factors.narrow(0, 0, kColumns))
               .sum(1)
               .mul_(factors.narrow(0, kColumns, rows)));
    }
    if (const int64_t left = words.numel() % kColumns; left > 0)
      fold(words.narrow(0, rows * kColumns, left).mul(factors.narrow(0, 0, left)));
  });
  return total;
}

}  // namespace gradwire
