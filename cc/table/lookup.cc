#include "cc/table/lookup.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/algorithm/container.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/parallel.h"
#include "cc/kernels/sum_rows.h"
#include "cc/table/anchor.h"
#include "cc/table/bags.h"
#include "cc/table/distinct_ids.h"
#include "cc/table/remote_rows.h"
#include "cc/table/row_store.h"
#include "cc/tensor/describe.h"

namespace gradwire {
namespace {

using torch::autograd::variable_list;

// One feature's part in a lookup.
struct Input {
  size_t feature;
  Bags bags;
  // By id: its place among its table's distinct ones.
  std::vector<uint32_t> rows;
  // Where its result lies.
  size_t output = 0;
  int64_t column = 0;
};

// One table's.
struct Work {
  at::Tensor anchor;
  Table::Place place;
  size_t width = 0;
  std::vector<Input> inputs;
  RowSet rows;
};

void FindDistinct(Work& work, bool with_values) {
  size_t most = 0;
  for (const Input& input : work.inputs) most += input.bags.Ids().size();
  DistinctIds distinct(most);
  for (Input& input : work.inputs) input.rows = distinct.Add(input.bags.Ids());
  work.rows = RowSet::For(distinct.ids(), with_values ? static_cast<int64_t>(work.width) : 0);
}

void ZeroRows(float* rows, size_t first, size_t end, size_t width, size_t stride) {
  for (; first < end; ++first) std::fill_n(rows + first * stride, width, 0.0F);
}

absl::StatusOr<std::vector<Work>> Prepare(absl::Span<const at::Tensor> anchors,
                                          absl::Span<const Feature> features) {
  std::vector<Work> works(anchors.size());
  for (size_t i = 0; i < features.size(); ++i) {
    const size_t number = features[i].table;
    const auto table = number < anchors.size() ? TableOf(anchors[number]) : nullptr;
    if (!table) return Invalid("there is no table ", number, " among these ", anchors.size());
    absl::StatusOr<Bags> bags = Bags::Of(features[i]);
    if (!bags.ok()) return AboutTable(table->options().name, bags.status());
    Work& work = works[number];
    work.inputs.push_back({i, *std::move(bags)});
    work.anchor = anchors[number];
    work.width = table->options().width;
    GRADWIRE_ASSIGN_OR_RETURN(work.place, table->Where());
    if (c10::GradMode::is_enabled() && work.anchor.requires_grad())
      GRADWIRE_RETURN_IF_ERROR(AboutTable(table->options().name, CheckSteppedByRows(work.anchor)));
  }
  const auto is_idle = [](const Work& work) { return work.inputs.empty(); };
  works.erase(std::remove_if(works.begin(), works.end(), is_idle), works.end());
  return works;
}

// Also tells each input where its result lies.
absl::StatusOr<std::vector<at::Tensor>> NewOutputs(std::vector<Work>& works, bool concatenates) {
  std::map<size_t, std::pair<Input*, int64_t>> in_order;
  for (Work& work : works) {
    for (Input& input : work.inputs) in_order[input.feature] = {&input, work.width};
  }
  std::vector<std::vector<int64_t>> shapes;
  for (const auto& [feature, each] : in_order) {
    Input& input = *each.first;
    if (shapes.empty() || !concatenates) shapes.emplace_back(input.bags.shape).push_back(0);
    if (const at::IntArrayRef first(shapes.back().data(), shapes.back().size() - 1);
        !first.equals(input.bags.shape)) {
      return Invalid(
          "results can be joined only if they differ in no more than their widths, but "
          "the first has ",
          ShapeName(first), " rows and number ", feature + 1, " has ", ShapeName(input.bags.shape));
    }
    input.output = shapes.size() - 1;
    input.column = shapes.back().back();
    shapes.back().back() += each.second;
  }
  std::vector<at::Tensor> outputs;
  outputs.reserve(shapes.size());
  for (const std::vector<int64_t>& shape : shapes) outputs.push_back(at::empty(shape, at::kFloat));
  return outputs;
}

absl::Status FetchRemote(std::vector<Work>& works, bool training) {
  std::map<RemoteRows*, std::vector<RemoteRows::Wanted>> by_job;
  for (Work& work : works) {
    if (work.place.remote)
      by_job[work.place.remote.get()].push_back({work.place.number, &work.rows});
  }
  if (by_job.empty()) return absl::OkStatus();
  ForEachInParallel(works.size(), [&](size_t i) {
    if (works[i].place.remote) FindDistinct(works[i], /*with_values=*/false);
  });
  for (const auto& [remote, wanted] : by_job)
    GRADWIRE_RETURN_IF_ERROR(remote->Read(wanted, training));
  return absl::OkStatus();
}

void Pool(Work& work, absl::Span<const at::Tensor> outputs) {
  if (work.place.store) {
    FindDistinct(work, /*with_values=*/true);
    work.place.store->Read(work.rows.Ids(), work.rows.Values());
  }
  bool needs_values = false;
  for (const Input& input : work.inputs) {
    const Bags& bags = input.bags;
    float* const to = outputs[input.output].mutable_data_ptr<float>() + input.column;
    const size_t stride = outputs[input.output].size(-1);
    const size_t filled = SumRows({input.rows.size(), work.width, work.rows.Values(), work.width,
                                   to, stride, input.rows.data(), bags.Places(), bags.Scales()},
                                  0);
    ZeroRows(to, filled, bags.rows, work.width, stride);
    needs_values |= bags.scales.defined() && bags.scales.requires_grad();
  }
  // The next table's rows can then have the same memory, which is in the cache.
  if (!needs_values) work.rows.values.reset();
}

// Its edges lead, for each table, to the anchor and then to the scales of each input.
class LookUpBackward : public torch::autograd::Node {
 public:
  explicit LookUpBackward(std::vector<Work> works) : works_(std::move(works)) {
    for (Work& work : works_) {
      work.place = {};
      add_next_edge(torch::autograd::impl::gradient_edge(work.anchor));
      for (Input& input : work.inputs) {
        at::Tensor& scales = input.bags.scales;
        add_next_edge(scales.defined() ? torch::autograd::impl::gradient_edge(scales)
                                       : torch::autograd::Edge());
        // The program may write to its own tensors before the backward pass.
        if (scales.defined()) scales = scales.detach().clone();
        input.bags.ids.reset();
      }
    }
  }

 protected:
  variable_list apply(variable_list&& given) override {
    TORCH_CHECK(!c10::GradMode::is_enabled(), "a table has no second derivative");
    variable_list gradients = std::move(given);
    for (at::Tensor& each : gradients) {
      if (each.defined()) each = each.to_dense().contiguous();
    }
    variable_list results(num_outputs());
    std::vector<const Work*> trained;
    size_t edge = 0;
    for (const Work& work : works_) {
      const auto has_gradient = [&](const Input& input) {
        return gradients[input.output].defined();
      };
      if (task_should_compute_output(edge++) && absl::c_any_of(work.inputs, has_gradient))
        trained.push_back(&work);
      for (const Input& input : work.inputs) {
        if (task_should_compute_output(edge) && has_gradient(input))
          results[edge] = ScalesGradient(work, input, gradients[input.output]);
        ++edge;
      }
    }
    std::vector<RowSet> sums(trained.size());
    ForEachInParallel(sums.size(),
                      [&](size_t i) { sums[i] = RowsGradient(*trained[i], gradients); });
    for (size_t i = 0; i < sums.size(); ++i) AddRowGradient(trained[i]->anchor, std::move(sums[i]));
    return results;
  }

 private:
  static RowSet RowsGradient(const Work& work, const variable_list& gradients) {
    RowSet sum = RowSet::For(work.rows.Ids(), static_cast<int64_t>(work.width));
    size_t filled = 0;
    for (const Input& input : work.inputs) {
      const at::Tensor& gradient = gradients[input.output];
      if (!gradient.defined()) continue;
      filled =
          SumRows({input.rows.size(), work.width, gradient.const_data_ptr<float>() + input.column,
                   static_cast<size_t>(gradient.size(-1)), sum.Values(), work.width,
                   input.bags.Places(), input.rows.data(), input.bags.Scales()},
                  filled);
    }
    ZeroRows(sum.Values(), filled, sum.Ids().size(), work.width, work.width);
    return sum;
  }

  static at::Tensor ScalesGradient(const Work& work, const Input& input,
                                   const at::Tensor& gradient) {
    at::Tensor result = at::empty(input.bags.scales.sizes(), at::kFloat);
    const uint32_t* const places = input.bags.Places();
    for (size_t i = 0; i < input.rows.size(); ++i) {
      const float* const row = work.rows.Values() + input.rows[i] * work.width;
      const float* const other = gradient.const_data_ptr<float>() + input.column +
                                 (places != nullptr ? places[i] : i) * gradient.size(-1);
      result.mutable_data_ptr<float>()[i] = std::inner_product(row, row + work.width, other, 0.0F);
    }
    return result;
  }

  std::vector<Work> works_;
};

bool RequiresGradient(const Work& work) {
  return work.anchor.requires_grad() || absl::c_any_of(work.inputs, [](const Input& input) {
           return input.bags.scales.defined() && input.bags.scales.requires_grad();
         });
}

}  // namespace

absl::StatusOr<std::vector<at::Tensor>> LookUp(absl::Span<const at::Tensor> anchors,
                                               absl::Span<const Feature> features,
                                               LookUpOptions options) {
  return CatchAsStatus([&]() -> absl::StatusOr<std::vector<at::Tensor>> {
    GRADWIRE_ASSIGN_OR_RETURN(std::vector<Work> works, Prepare(anchors, features));
    GRADWIRE_ASSIGN_OR_RETURN(std::vector<at::Tensor> outputs,
                              NewOutputs(works, options.concatenates));
    const bool records = c10::GradMode::is_enabled();
    GRADWIRE_RETURN_IF_ERROR(FetchRemote(works, records && options.training));
    ForEachInParallel(works.size(), [&](size_t i) { Pool(works[i], outputs); });
    if (records && absl::c_any_of(works, RequiresGradient))
      torch::autograd::set_history(outputs, std::make_shared<LookUpBackward>(std::move(works)));
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = outputs[i].to(features[i].ids.device());
    return outputs;
  });
}

absl::Status Prefetch(absl::Span<const at::Tensor> anchors, absl::Span<const Feature> features) {
  return CatchAsStatus([&]() -> absl::Status {
    const c10::NoGradGuard no_grad;
    GRADWIRE_ASSIGN_OR_RETURN(std::vector<Work> works, Prepare(anchors, features));
    for (Work& work : works) {
      if (!work.place.remote) continue;
      FindDistinct(work, /*with_values=*/false);
      work.place.remote->Prefetch(work.place.number, work.rows.Ids());
    }
    return absl::OkStatus();
  });
}

}  // namespace gradwire
