#include "cc/table/distinct_ids.h"

#include <stdexcept>

#include "absl/hash/hash.h"
#include "absl/numeric/bits.h"

namespace gradwire {
namespace {

size_t Checked(size_t most) {
  if (most >> 31 != 0) throw std::length_error("a table takes fewer than 2^31 ids at once");
  return most;
}

}  // namespace

DistinctIds::DistinctIds(size_t most)
    : shift_(62 - absl::bit_width(Checked(most))),
      places_(size_t{1} << (64 - shift_)),
      ids_(most) {}

std::vector<uint32_t> DistinctIds::Add(absl::Span<const int64_t> ids) {
  std::vector<uint32_t> numbers(ids.size());
  const size_t mask = places_.size() - 1;
  for (size_t i = 0; i < ids.size(); ++i) {
    size_t at = absl::HashOf(ids[i]) * 0x9E3779B97F4A7C15 >> shift_;
    while (places_[at] != 0 && ids_[places_[at] - 1] != ids[i]) at = (at + 1) & mask;
    if (places_[at] == 0) {
      ids_[size_] = ids[i];
      places_[at] = ++size_;
    }
    numbers[i] = places_[at] - 1;
  }
  return numbers;
}

}  // namespace gradwire
