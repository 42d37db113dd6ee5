#include "cc/federated/window.h"

#include <functional>
#include <utility>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

bool IsIdentity(const std::vector<int64_t>& positions, int64_t size) {
  for (size_t j = 0; j < positions.size(); ++j) {
    if (positions[j] != static_cast<int64_t>(j)) return false;
  }
  return static_cast<int64_t>(positions.size()) == size;
}

}  // namespace

Window::Window(std::vector<std::vector<int64_t>> positions, absl::Span<const int64_t> whole_shape) {
  // The last dimensions that are whole make one block.
  size_t block =
      absl::c_accumulate(whole_shape.subspan(positions.size()), int64_t{1}, std::multiplies());
  for (; !positions.empty() && IsIdentity(positions.back(), whole_shape[positions.size() - 1]);
       positions.pop_back())
    block *= positions.back().size();
  whole_ = positions.empty();
  const std::vector<int64_t> last = whole_ ? std::vector<int64_t>{0} : positions.back();
  for (size_t j = 0; j < last.size(); ++j) {
    if (last[j] < 0) continue;
    if (j == 0 || last[j - 1] < 0 || last[j] != last[j - 1] + 1)
      runs_.push_back({j * block, last[j] * block, 0});
    runs_.back().length += block;
  }
  size_ = row_size_ = last.size() * block;
  if (whole_) return;
  auto stride = static_cast<int64_t>(block) * whole_shape[positions.size() - 1];
  for (positions.pop_back(); !positions.empty(); positions.pop_back()) {
    for (int64_t& each : offsets_.emplace_back(std::move(positions.back()))) each *= stride;
    size_ *= offsets_.back().size();
    stride *= whole_shape[positions.size() - 1];
  }
}

void Window::Gather(Reals whole, size_t first, Reals local) const {
  ForEachRun(first, local.size(), [&](size_t place, size_t global, size_t length) {
    local.wide()
        ? void(std::copy_n(whole.doubles() + global, length, local.doubles() + (place - first)))
        : void(std::copy_n(whole.floats() + global, length, local.floats() + (place - first)));
  });
}

void Window::Scatter(Reals local, Reals whole) const {
  ForEachRun(0, size_, [&](size_t place, size_t global, size_t length) {
    CopyReals(local.Part(place, length), whole.Part(global, length));
  });
}

int64_t Window::RowStart(size_t row) const {
  int64_t start = 0;
  for (const std::vector<int64_t>& offsets : offsets_) {
    const int64_t offset = offsets[row % offsets.size()];
    if (offset < 0) return -1;
    start += offset;
    row /= offsets.size();
  }
  return start;
}

SubModel::SubModel(const ModelLayout& layout, const Schedule& schedule, int64_t round,
                   int64_t client, double rate, bool permute)
    : layout_(layout), schedule_(schedule), round_(round), rate_(rate) {
  for (const ModelLayout::Group& group : layout.groups) {
    if (group.kind == ModelLayout::Kind::SCALED &&
        (group.Kept(rate) < group.size || permute ||
         schedule.settings().scheme() == proto::Federation::REFERENCE)) {
      by_group_.push_back(
          schedule.Positions(round, client, by_group_.size(), group.size, group.Kept(rate)));
    } else {
      by_group_.emplace_back();
    }
  }
}

bool SubModel::IsWhole(const ModelLayout::Dimension& dimension, bool has_labels) const {
  return absl::c_all_of(dimension, [&](const ModelLayout::Product& product) {
    return absl::c_all_of(product, [&](size_t group) {
      return by_group_[group].empty() &&
             (!has_labels || layout_.groups[group].kind != ModelLayout::Kind::LABELS);
    });
  });
}

Window SubModel::Of(const ModelLayout::Tensor& tensor, absl::Span<const int64_t> labels) const {
  std::vector<std::vector<int64_t>> positions;
  absl::Span<const ModelLayout::Dimension> listed = tensor.dimensions;
  while (!listed.empty() && IsWhole(listed.back(), !labels.empty())) listed.remove_suffix(1);
  for (const ModelLayout::Dimension& dimension : listed) {
    std::vector<int64_t>& joined = positions.emplace_back();
    int64_t start = 0;
    for (const ModelLayout::Product& product : dimension) {
      for (const int64_t each : Positions(product, labels))
        joined.push_back(each < 0 ? each : start + each);
      start += absl::c_accumulate(product, int64_t{1}, [&](int64_t size, size_t group) {
        return size * layout_.groups[group].size;
      });
    }
  }
  return {std::move(positions), layout_.Shape(tensor, 1)};
}

std::vector<int64_t> SubModel::Positions(const ModelLayout::Product& product,
                                         absl::Span<const int64_t> labels) const {
  const auto is = [&](size_t factor, auto kind) {
    return layout_.groups[product[factor]].kind == kind;
  };
  if (schedule_.settings().scheme() == proto::Federation::REFERENCE && product.size() == 2 &&
      is(0, ModelLayout::Kind::FIXED) && is(1, ModelLayout::Kind::SCALED)) {
    const ModelLayout::Group& head = layout_.groups[product[1]];
    const int64_t size = layout_.groups[product[0]].size * head.size;
    std::vector<int64_t> crossing;
    for (int64_t start = 0; start < size; start += head.size) {
      for (int64_t j = 0; j < head.Kept(rate_); ++j)
        crossing.push_back((start + j + size - schedule_.Shift(round_, size)) % size);
    }
    return crossing;
  }
  std::vector<int64_t> positions = {0};
  for (size_t factor = 0; factor < product.size(); ++factor) {
    const bool masked = !labels.empty() && is(factor, ModelLayout::Kind::LABELS);
    std::vector<int64_t> own = by_group_[product[factor]];
    if (own.empty())
      absl::c_iota(own = std::vector<int64_t>(layout_.groups[product[factor]].size), 0);
    std::vector<int64_t> longer;
    for (const int64_t outer : positions) {
      for (const int64_t inner : own) {
        longer.push_back(outer < 0 || (masked && !absl::c_binary_search(labels, inner))
                             ? -1
                             : outer * layout_.groups[product[factor]].size + inner);
      }
    }
    positions = std::move(longer);
  }
  return positions;
}

}  // namespace gradwire
