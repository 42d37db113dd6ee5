#include "cc/client/pacing.h"

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <map>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/device/crossing.h"
#include "cc/optim/pace.h"
#include "cc/plan/pace.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

// The rows that one worker's batch touches are not those of another's.
bool IsPaced(const ParameterPush& each, const FusedShard& shard) {
  return each.update.rows == nullptr && TakesPace(shard.OptimizerOf(each.id));
}

}  // namespace

std::vector<ParameterPush> AtPace(Push push, const FusedShard& shard, double pace) {
  std::vector<ParameterPush> paced(push.begin(), push.end());
  for (ParameterPush& each : paced) {
    if (TakesPace(shard.OptimizerOf(each.id))) each.update.rate *= pace;
  }
  return paced;
}

std::string SampleOf(Push push, const FusedShard& shard, uint64_t key) {
  // Workers may have declared them in any order.
  std::map<absl::string_view, const Update*> by_name;
  uint64_t size = 0;
  for (const ParameterPush& each : push) {
    if (!IsPaced(each, shard)) continue;
    by_name[shard.NameOf(each.id)] = &each.update;
    size += each.update.weights[0].numel();
  }
  // An odd step does not keep to one column of a matrix of the usual widths.
  const uint64_t step = size / kPaceSampleSize | 1;
  std::vector<at::Tensor> terms;
  std::vector<size_t> places;
  size_t count = 0;
  auto next = static_cast<int64_t>(key % step);
  for (const auto& [name, update] : by_name) {
    const int64_t length = update->weights[0].numel();
    for (size_t i = 0; next < length && i < update->gradients.size(); ++i) {
      terms.push_back(
          update->gradients[i].flatten().slice(0, next, length, static_cast<int64_t>(step)));
      places.push_back(count);
    }
    for (; next < length; next += static_cast<int64_t>(step)) ++count;
    next -= length;
  }
  FetchAll(absl::MakeSpan(terms));
  std::vector<float> sample(count);
  for (size_t i = 0; i < terms.size(); ++i) {
    const at::Tensor term = OnHost(terms[i], at::kFloat);
    for (int64_t j = 0; j < term.numel(); ++j)
      sample[places[i] + j] += term.const_data_ptr<float>()[j];
  }
  return PackSample(sample);
}

}  // namespace gradwire
