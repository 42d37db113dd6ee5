#include "cc/table/row_set.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/from_blob.h>

#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/kernels/sum_rows.h"
#include "cc/table/distinct_ids.h"

namespace gradwire {

// Not through the dispatcher, whose modes differ from one thread to the next.
RowSet RowSet::For(absl::Span<const int64_t> ids, int64_t width) {
  const auto size = static_cast<int64_t>(ids.size());
  const RowSet rows{at::detail::empty_cpu({size}, at::kLong),
                    at::detail::empty_cpu({size, width}, at::kFloat)};
  absl::c_copy(ids, rows.ids.mutable_data_ptr<int64_t>());
  return rows;
}

RowSet RowSet::With(absl::Span<const int64_t> ids, int64_t width, const absl::Cord& values) {
  const std::optional<absl::string_view> flat = values.TryFlat();
  // A short one lies inside the Cord itself.
  if (flat && flat->size() > sizeof(absl::Cord) &&
      reinterpret_cast<uintptr_t>(flat->data()) % sizeof(float) == 0) {
    return {For(ids, 0).ids,
            at::from_blob(
                const_cast<char*>(flat->data()), {static_cast<int64_t>(ids.size()), width},
                [values](void* /*memory*/) {}, at::kFloat)};
  }
  RowSet rows = For(ids, width);
  char* next = reinterpret_cast<char*>(rows.Values());
  for (const absl::string_view chunk : values.Chunks()) next = absl::c_copy(chunk, next);
  return rows;
}

absl::Cord RowSet::Bytes() const {
  return absl::MakeCordFromExternal({reinterpret_cast<const char*>(Values()), values.nbytes()},
                                    [kept = values] {});
}

RowSet RowSet::Sum(absl::Span<const RowSet> terms, int64_t width) {
  if (terms.size() == 1) return terms[0];
  size_t most = 0;
  for (const RowSet& term : terms) most += term.Ids().size();
  DistinctIds distinct(most);
  std::vector<std::vector<uint32_t>> places;
  for (const RowSet& term : terms) places.push_back(distinct.Add(term.Ids()));
  RowSet sum = For(distinct.ids(), width);
  const auto stride = static_cast<size_t>(width);
  for (size_t i = 0, filled = 0; i < terms.size(); ++i) {
    filled = SumRows({places[i].size(), stride, terms[i].Values(), stride, sum.Values(), stride,
                      nullptr, places[i].data()},
                     filled);
  }
  return sum;
}

}  // namespace gradwire
