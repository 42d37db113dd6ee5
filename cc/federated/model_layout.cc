#include "cc/federated/model_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

// So that no index or size overflows.
constexpr double kMostElements = 0x1p40;
constexpr int64_t kMostPositions = int64_t{1} << 31;
constexpr int kMostDimensions = 16;

using Numbers = std::map<std::string, size_t>;

bool IsName(absl::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) && absl::c_all_of(text, [](char each) {
    return absl::ascii_isalnum(each) || each == '_' || each == '.';
  });
}

absl::Status AddGroup(const proto::ModelSpec::Group& group, ModelLayout& layout, Numbers& numbers) {
  const int64_t multiple = group.multiple() == 0 ? 1 : group.multiple();
  if (!IsName(group.name()))
    return Invalid("a name has letters, digits, dots and underscores, and no digit first");
  if (!numbers.emplace(group.name(), layout.groups.size()).second)
    return Invalid("it is defined twice");
  if (!proto::ModelSpec::Group::Kind_IsValid(group.kind())) return Invalid("its kind is unknown");
  if (group.size() < 1 || group.size() > kMostPositions)
    return Invalid("its size must be from 1 to ", kMostPositions);
  if (multiple < 1 || group.size() % multiple != 0)
    return Invalid(multiple, " does not divide its size");
  layout.groups.push_back({group.name(), group.size(), group.kind(), multiple});
  return absl::OkStatus();
}

absl::StatusOr<size_t> FindFactor(const std::string& factor, ModelLayout& layout,
                                  Numbers& numbers) {
  if (const auto found = numbers.find(factor); found != numbers.end()) return found->second;
  int64_t size = 0;
  if (!absl::SimpleAtoi(factor, &size) || size < 1 || size > kMostPositions)
    return Invalid(Quoted(factor), " is neither a group nor a size");
  layout.groups.push_back({"", size, ModelLayout::Kind::FIXED, 1});
  return numbers[factor] = layout.groups.size() - 1;
}

absl::Status AddTensor(const proto::ModelSpec::Tensor& spec, ModelLayout& layout,
                       Numbers& numbers) {
  GRADWIRE_RETURN_IF_ERROR(CheckTensorName(spec.name()));
  if (!proto::ModelSpec::Tensor::Role_IsValid(spec.role())) return Invalid("its role is unknown");
  if (spec.dimensions_size() > kMostDimensions)
    return Invalid("it has more than ", kMostDimensions, " dimensions");
  ModelLayout::Tensor tensor{spec.name(), spec.role(), {}, spec.alias_of()};
  double elements = 1;
  for (const proto::ModelSpec::Dimension& dimension : spec.dimensions()) {
    ModelLayout::Dimension& parts = tensor.dimensions.emplace_back();
    double positions = 0;
    for (const proto::ModelSpec::Product& part : dimension.parts()) {
      ModelLayout::Product& product = parts.emplace_back();
      double size = 1;
      for (const std::string& factor : part.factors()) {
        GRADWIRE_ASSIGN_OR_RETURN(product.emplace_back(), FindFactor(factor, layout, numbers));
        size *= static_cast<double>(layout.groups[product.back()].size);
      }
      positions += size;
    }
    if (positions < 1 || positions > kMostPositions)
      return Invalid("a dimension must have from 1 to ", kMostPositions, " positions");
    elements *= positions;
  }
  if (elements > kMostElements) return Invalid("it has more than 2^40 elements");
  layout.tensors.push_back(std::move(tensor));
  return absl::OkStatus();
}

}  // namespace

int64_t KeptWidth(int64_t size, int64_t multiple, double rate) {
  // The convergents p / q of its continued fraction, until one is as near as a float would be.
  std::array<int64_t, 2> p = {0, 1};
  std::array<int64_t, 2> q = {1, 0};
  rate = std::max(rate, 0x1p-32);
  for (double rest = rate;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<int64_t>(rest);
    p = {p[1], whole * p[1] + p[0]};
    q = {q[1], whole * q[1] + q[0]};
    if (std::abs(static_cast<double>(p[1]) / static_cast<double>(q[1]) - rate) <= 1e-7 * rate)
      break;
  }
  return static_cast<int64_t>((absl::int128(size / multiple) * p[1] + q[1] - 1) / q[1]) * multiple;
}

absl::Status CheckRate(double rate) {
  return rate > 0 && rate <= 1 ? absl::OkStatus()
                               : Invalid("a rate must be above 0 and at most 1, but is ", rate);
}

absl::StatusOr<ModelLayout> ModelLayout::Of(proto::ModelSpec spec) {
  ModelLayout layout;
  Numbers numbers;
  for (const proto::ModelSpec::Group& each : spec.groups()) {
    GRADWIRE_RETURN_IF_ERROR(
        Annotate(absl::StrCat("group ", Quoted(each.name())), AddGroup(each, layout, numbers)));
  }
  std::map<std::string, Role::Role> roles;
  for (const proto::ModelSpec::Tensor& each : spec.tensors()) {
    GRADWIRE_RETURN_IF_ERROR(AboutTensor(each.name(), roles.emplace(each.name(), each.role()).second
                                                          ? AddTensor(each, layout, numbers)
                                                          : Invalid("it is listed twice")));
  }
  for (const Tensor& each : layout.tensors) {
    const auto target = roles.find(each.alias_of);
    if (each.role == Role::ALIAS &&
        (target == roles.end() || target->second == Role::ALIAS || target->second == Role::LOCAL)) {
      return AboutTensor(each.name, Invalid("it is an alias of ", Quoted(each.alias_of),
                                            ", which is not a tensor that is sent"));
    }
  }
  layout.spec = std::move(spec);
  return layout;
}

std::vector<int64_t> ModelLayout::Shape(const Tensor& tensor, double rate) const {
  std::vector<int64_t> shape;
  for (const Dimension& dimension : tensor.dimensions) {
    int64_t& positions = shape.emplace_back(0);
    for (const Product& product : dimension) {
      int64_t size = 1;
      for (const size_t group : product) size *= groups[group].Kept(rate);
      positions += size;
    }
  }
  return shape;
}

int64_t ModelLayout::Classes() const {
  int64_t classes = 0;
  for (const Group& each : groups)
    classes = std::max(classes, each.kind == Kind::LABELS ? each.size : 0);
  return classes;
}

absl::Status ModelLayout::CheckLabels(absl::Span<const int64_t> labels) const {
  const int64_t classes = Classes();
  if (classes == 0 ||
      absl::c_all_of(labels, [&](int64_t each) { return each >= 0 && each < classes; }))
    return absl::OkStatus();
  return Invalid("its labels must be from 0 to below ", classes);
}

size_t ModelLayout::Size(const Tensor& tensor, double rate) const {
  return absl::c_accumulate(Shape(tensor, rate), int64_t{1}, std::multiplies());
}

}  // namespace gradwire
