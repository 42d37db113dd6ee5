#include "cc/plan/view.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "proto/cluster.pb.h"

namespace gradwire {

// Lays the parts on a line, and cuts it evenly. What trains has a line of its own, since frozen
// tensors cost nothing in a step.
View View::Deal(const Plan& plan) {
  const auto for_each_part = [&](const auto& visit) {
    for (const Part& part : plan.parts) {
      const Plan::Tensor& tensor = plan.tensors[part.tensor];
      visit(tensor.role == proto::JobSpec::Tensor::TRAINED ? 0 : 1,
            static_cast<double>(part.length * c10::elementSize(tensor.type)));
    }
  };
  std::array<double, 2> totals{};
  for_each_part([&](size_t line, double bytes) { totals[line] += bytes; });
  View view;
  std::array<double, 2> done{};
  for_each_part([&](size_t line, double bytes) {
    const auto shard = static_cast<uint32_t>((done[line] + bytes / 2) / totals[line] * plan.shards);
    view.holders.push_back(std::min(shard, plan.shards - 1));
    done[line] += bytes;
  });
  return view;
}

}  // namespace gradwire
