// With dropout, LibTorch's attention on the CPU makes and keeps several tensors that have a number
// for each query and key. This one works on a few queries of one head at a time, in the cache, and
// computes their shares again for the backward pass.

#include <ATen/ExpandUtils.h>
#include <ATen/Parallel.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/full.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "cc/engine/dropout.h"
#include "cc/engine/products.h"
#include "cc/engine/replacement.h"
#include "cc/kernels/activations.h"
#include "cc/kernels/drop.h"

namespace gradwire {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr size_t kQueriesAtOnce = 32 * kProductRows;

// Addresses a tensor whose axes are the batch, the head, the token and the channel.
class Heads {
 public:
  explicit Heads(const at::Tensor& tensor)
      : first_(ViewOf(tensor)),
        heads_(tensor.size(1)),
        batch_step_(tensor.stride(0)),
        head_step_(tensor.stride(1)) {}

  // `head` counts through the whole batch.
  MatrixView At(int64_t head, size_t token = 0) const {
    MatrixView view = first_.From(token, 0);
    view.data += head / heads_ * batch_step_ + head % heads_ * head_step_;
    return view;
  }

 private:
  MatrixView first_;
  int64_t heads_;
  int64_t batch_step_;
  int64_t head_step_;
};

// With `by_token`, a token's heads lie side by side, as a linear layer takes and gives them.
at::Tensor NewHeads(const at::Tensor& like, int64_t channels, bool by_token) {
  const int64_t heads = like.size(1);
  const int64_t tokens = like.size(2);
  return at::empty_strided({like.size(0), heads, tokens, channels},
                           {heads * tokens * channels, by_token ? channels : tokens * channels,
                            by_token ? heads * channels : channels, 1},
                           like.options());
}

bool IsByToken(const at::Tensor& heads) { return heads.stride(1) < heads.stride(2); }

struct Attention {
  at::Tensor Forward(bool by_token) const {
    const at::Tensor output = NewHeads(query, value.size(3), by_token);
    const Heads values(value);
    const Heads outputs(output);
    ForEachBlock([&](const Block& block) {
      Times(block.rows, value.size(3), keys(), View(block.kept), values.At(block.head),
            outputs.At(block.head, block.first));
    });
    return output;
  }

  variable_list Backward(const at::Tensor& gradient) const {
    variable_list results;
    for (const at::Tensor& each : {query, key, value})
      results.push_back(NewHeads(each, each.size(3), IsByToken(each)));
    const Heads given(gradient);
    const Heads queries(query);
    const Heads all_keys(key);
    const Heads values(value);
    const std::vector<Heads> of(results.begin(), results.end());
    const size_t width = query.size(3);
    ForEachBlock([&](const Block& block) {
      const auto& [head, first, rows, shares, kept, slopes] = block;
      Times(keys(), value.size(3), rows, View(kept).Transposed(), given.At(head, first),
            of[2].At(head), /*adds=*/first > 0);
      Times(rows, keys(), value.size(3), given.At(head, first), values.At(head).Transposed(),
            View(slopes));
      for (size_t at = 0; at < rows * keys(); at += keys())
        SoftmaxGradient(shares + at, kept + at, static_cast<float>(scale), keys(), slopes + at);
      Times(rows, width, keys(), View(slopes), all_keys.At(head), of[0].At(head, first));
      Times(keys(), width, rows, View(slopes).Transposed(), queries.At(head, first), of[1].At(head),
            /*adds=*/first > 0);
    });
    return results;
  }

  // The same by operators that autograd can follow, for derivatives of a higher order.
  variable_list TracedBackward(const at::Tensor& gradient) const {
    const at::Tensor scores = query.matmul(key.mT()).mul(scale);
    const at::Tensor shares = at::_safe_softmax(mask.defined() ? scores.add(mask) : scores, -1);
    const at::Tensor kept = Dropped(shares.contiguous(), dropout, seed);
    const at::Tensor own = gradient.matmul(value.mT()).mul(kept);
    const at::Tensor slopes = own.sub(shares.mul(own.sum(-1, /*keepdim=*/true))).mul(scale);
    return {slopes.matmul(key), slopes.mT().matmul(query), kept.mT().matmul(gradient)};
  }

  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  // Undefined, or what is added to the scores, in their shape and with its keys side by side.
  at::Tensor mask;
  double scale;
  double dropout;
  int64_t seed;

 private:
  // Some queries of one head, each with a row of numbers for the keys.
  struct Block {
    int64_t head;
    size_t first;
    size_t rows;
    float* shares;
    float* kept;
    float* spare;
  };

  size_t keys() const { return key.size(2); }
  MatrixView View(const float* block) const { return {block, keys(), 1}; }

  static void Times(size_t rows, size_t columns, size_t depth, MatrixView left, MatrixView right,
                    MatrixView out, bool adds = false) {
    Multiply({rows, columns, depth, left, right, const_cast<float*>(out.data), out.row_step,
              adds ? out : MatrixView{}, NarrowsOnCpu()});
  }

  // A head's blocks come in order, on one thread.
  void ForEachBlock(absl::FunctionRef<void(const Block&)> visit) const {
    const Heads queries(query);
    const Heads all_keys(key);
    const std::optional<Heads> masks = mask.defined() ? std::optional(Heads(mask)) : std::nullopt;
    const size_t tokens = query.size(2);
    const size_t room = std::min(tokens, kQueriesAtOnce) * keys();
    at::parallel_for(0, query.size(0) * query.size(1), 1, [&](int64_t begin, int64_t end) {
      const at::DataPtr memory = c10::GetCPUAllocator()->allocate(3 * room * sizeof(float));
      auto* const shares = static_cast<float*>(memory.get());
      float* const kept = dropout > 0 ? shares + room : shares;
      for (int64_t head = begin; head < end; ++head) {
        for (size_t first = 0; first < tokens; first += kQueriesAtOnce) {
          const size_t rows = std::min(kQueriesAtOnce, tokens - first);
          Times(rows, keys(), query.size(3), queries.At(head, first),
                all_keys.At(head).Transposed(), View(shares));
          for (size_t row = 0; row < rows; ++row) {
            Softmax(shares + row * keys(), static_cast<float>(scale),
                    masks ? masks->At(head, first + row).data : nullptr, keys());
          }
          if (dropout > 0)
            Drop(shares, dropout, seed, (head * tokens + first) * keys(), rows * keys(), kept);
          visit({head, first, rows, shares, kept, shares + 2 * room});
        }
      }
    });
  }
};

struct Attending : torch::autograd::Function<Attending> {
  // NOLINTNEXTLINE(readability-identifier-naming)
  static at::Tensor forward(AutogradContext* context, const at::Tensor& query,
                            const at::Tensor& key, const at::Tensor& value, const Attention* all,
                            bool by_token) {
    context->save_for_backward({query, key, value, all->mask});
    context->saved_data = {{"scale", all->scale}, {"dropout", all->dropout}, {"seed", all->seed}};
    return all->Forward(by_token);
  }

  // NOLINTNEXTLINE(readability-identifier-naming)
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list tensors = context->get_saved_variables();
    auto& saved = context->saved_data;
    const Attention all{tensors[0],
                        tensors[1],
                        tensors[2],
                        tensors[3],
                        saved["scale"].toDouble(),
                        saved["dropout"].toDouble(),
                        saved["seed"].toInt()};
    const at::Tensor given = gradients[0].to_dense();
    variable_list results = at::GradMode::is_enabled() || !MayReplace(given)
                                ? all.TracedBackward(given)
                                : all.Backward(given);
    results.resize(5);
    return results;
  }
};

bool Fit(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) {
  const auto is_usual = [&](const at::Tensor& each) {
    return MayReplace(each) && each.dim() == 4 && each.size(0) == query.size(0) &&
           each.size(1) == query.size(1);
  };
  return is_usual(query) && is_usual(key) && is_usual(value) && key.size(2) == value.size(2) &&
         key.size(3) == query.size(3) && std::min(query.size(2), key.size(2)) >= kShortestSide;
}

bool Fits(const at::Tensor& mask, at::IntArrayRef scores) {
  const bool is_boolean = mask.scalar_type() == at::kBool && mask.is_cpu() &&
                          mask.layout() == at::kStrided && !mask.is_nested();
  return (is_boolean || MayReplace(mask)) && !mask.requires_grad() && mask.dim() >= 2 &&
         at::is_expandable_to(mask.sizes(), scores);
}

at::Tensor Addend(const at::Tensor& mask, at::IntArrayRef scores) {
  const at::Tensor numbers =
      mask.scalar_type() == at::kBool
          ? at::full(mask.sizes(), -INFINITY, at::kFloat).masked_fill_(mask, 0)
          : mask;
  const at::Tensor whole = numbers.expand(scores);
  return whole.stride(3) == 1 ? whole : whole.contiguous();
}

at::Tensor Attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                  const std::optional<at::Tensor>& given_mask, double dropout, bool is_causal,
                  std::optional<double> scale, bool groups_queries) {
  const auto original = [&] {
    return at::native::scaled_dot_product_attention(query, key, value, given_mask, dropout,
                                                    is_causal, scale, groups_queries);
  };

  const bool is_share = dropout >= 0 && dropout < 1;
  if (!is_share || !Fit(query, key, value)) return original();
  const bool moves = MayChangeLayout(query);
  // With no dropout LibTorch has a fused kernel too, whose layout a program may count on. It
  // skips what a causal mask hides, and shares one head among threads.
  const bool is_faster =
      HasOwnProducts() && !is_causal && query.size(0) * query.size(1) >= at::get_num_threads();
  if (dropout == 0 && !(moves && is_faster)) return original();
  const std::vector<int64_t> scores = {query.size(0), query.size(1), query.size(2), key.size(2)};
  at::Tensor mask = given_mask.value_or(at::Tensor());
  if (mask.defined() && (is_causal || !Fits(mask, scores))) return original();
  if (is_causal) mask = at::full({scores[2], scores[3]}, true, at::kBool).tril_();
  const Attention all{query,
                      key,
                      value,
                      mask.defined() ? Addend(mask, scores) : mask,
                      scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3)))),
                      dropout,
                      dropout > 0 ? DrawDropoutKey() : 0};
  return Attending::apply(query, key, value, &all, moves && IsByToken(query));
}

}  // namespace

void ReplaceAttention(torch::Library& library) {
  library.impl("scaled_dot_product_attention", TORCH_FN(Attend));
}

}  // namespace gradwire
