#include "cc/table/row_set.h"

#include <ATen/EmptyTensor.h>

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
