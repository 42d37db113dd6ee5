#include "cc/plan/deal.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "absl/algorithm/container.h"
#include "cc/codec/segment.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Lays the parts on a line, and cuts it evenly. What trains has a line of its own, since frozen
// tensors cost nothing in a step.
std::vector<uint32_t> DealParts(const Plan& plan) {
  // Visits each set of parts that must stay together.
  const auto for_each_set = [&](const auto& visit) {
    for (const Part& part : plan.parts) {
      const Plan::Tensor& tensor = plan.tensors[part.tensor];
      const bool is_whole = tensor.is_whole();
      if (is_whole && part.index > 0) continue;
      const size_t length = is_whole ? tensor.size : part.length;
      visit(tensor.role == proto::JobSpec::Tensor::TRAINED ? 0 : 1, SegmentCount(length),
            static_cast<double>(length * c10::elementSize(tensor.type)));
    }
  };
  std::vector<uint32_t> shards;
  // Whichever layers the backward pass has come to, every link then has something to carry.
  if (plan.compression.overlap) {
    std::vector<double> loads(plan.shards);
    for_each_set([&](size_t /*line*/, size_t parts, double bytes) {
      const auto least = absl::c_min_element(loads);
      shards.insert(shards.end(), parts, least - loads.begin());
      *least += bytes;
    });
    return shards;
  }
  std::array<double, 2> totals{};
  for_each_set([&](size_t line, size_t /*parts*/, double bytes) { totals[line] += bytes; });
  std::array<double, 2> done{};
  for_each_set([&](size_t line, size_t parts, double bytes) {
    const auto shard = static_cast<uint32_t>((done[line] + bytes / 2) / totals[line] * plan.shards);
    shards.insert(shards.end(), parts, std::min(shard, plan.shards - 1));
    done[line] += bytes;
  });
  return shards;
}

}  // namespace gradwire
