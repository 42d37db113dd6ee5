#include "cc/optim/tensor_pass.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <unordered_map>

#include "cc/optim/aten_pass.h"
#include "cc/optim/simd_pass.h"
#include "cc/optim/small_moments.h"
#include "cc/optim/whole_tensors.h"
#include "cc/tensor/assign.h"

namespace gradwire {
namespace {

// Muon has the most: the direction, two of its iterates, and three products.
constexpr int64_t kMostTemporaries = 6;

}  // namespace

void TensorPass::Add(const Update& update, TensorSpan state, const at::Tensor& master) {
  if (update.weights[0].numel() == 0) return;
  jobs_.push_back(
      {update.rate, update.gradients[0], update.weights[0], {state.begin(), state.end()}, master});
}

void TensorPass::CheckRoom() const {
  if (jobs_.empty()) return;
  std::unordered_map<at::Device, int64_t> bytes;
  for (const Job& job : jobs_) {
    const auto width =
        static_cast<int64_t>(c10::elementSize(ComputeType(job.weight.scalar_type())));
    bytes[job.weight.device()] = std::max(bytes[job.weight.device()], job.weight.numel() * width);
  }
  for (const auto& [device, most] : bytes)
    at::empty({kMostTemporaries * most}, at::TensorOptions(at::kByte).device(device));
}

void TensorPass::Run(const Optimizer& optimizer, int64_t count, const Gate& gate) const {
  for (const Job& job : jobs_) {
    optimizer.IsWhole() ? RunWhole(optimizer, count, gate, job)
                        : RunSmall(optimizer, count, gate, job);
  }
}

void TensorPass::RunWhole(const Optimizer& optimizer, int64_t count, const Gate& gate,
                          const Job& job) {
  if (job.master.defined()) FollowWeight(job.weight, job.master);
  const at::Tensor& wide = job.master.defined() ? job.master : job.weight;
  const at::Tensor direction = at::empty_like(job.state[0]).copy_(wide);
  RunFormula(optimizer, count, gate, {job.rate, job.gradient, direction, job.state});
  const at::Tensor change = WholeChange(optimizer, job.rate, wide, direction);
  if (gate.skip.defined()) change.masked_fill_(gate.On(wide.device()).skip.ne(0), 0);
  wide.sub_(change);
  if (job.master.defined()) job.weight.copy_(wide);
}

void TensorPass::RunSmall(const Optimizer& optimizer, int64_t count, const Gate& gate, Job job) {
  const std::vector<absl::string_view> names = optimizer.State();
  const std::vector<at::Tensor> stored = job.state;
  for (size_t i = 0; i < names.size(); ++i)
    job.state[i] = WidenState(stored[i], names[i], job.weight.sizes());
  RunFormula(optimizer, count, gate, job);
  for (size_t i = 0; i < names.size(); ++i) {
    if (const std::optional<MomentFormat> format = SmallFormat(optimizer, names[i]))
      StoreMoment(*format, job.state[i], count, stored[i]);
  }
}

// The job's state is in full.
void TensorPass::RunFormula(const Optimizer& optimizer, int64_t count, const Gate& gate,
                            const Job& job) {
  const Update update{job.rate, {&job.gradient, 1}, {&job.weight, 1}, {}};
  Optimizer plain = optimizer;
  plain.moment_bits = 32;
  if (job.master.defined() || !SimdPass::Takes(update)) {
    AtenPass pass(plain);
    pass.Add(update, job.state, job.master);
    pass.Run(plain, count, gate);
    return;
  }
  StateAddresses addresses;
  for (const at::Tensor& array : job.state) addresses.arrays.push_back(array.mutable_data_ptr());
  SimdPass pass;
  pass.Reset(/*tensors=*/2);
  pass.Add(update, addresses);
  pass.Run(plain, count);
}

}  // namespace gradwire
