#include "cc/federated/reply_bounds.h"

#include <algorithm>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {

bool IsVariance(const ModelLayout::Tensor& tensor) {
  const std::string name = absl::AsciiStrToLower(tensor.name);
  const absl::string_view stem = absl::StripSuffix(name, "iance");
  return tensor.role == ModelLayout::Role::STATISTIC && absl::EndsWith(stem, "var") &&
         !absl::EndsWith(stem, "covar");
}

absl::Status ReplyBounds::Judge(const Sizes& changes) {
  absl::Status verdict = Check(changes);
  if (!verdict.ok()) refused_.push_back(all_.size());
  all_.push_back(changes);
  return verdict;
}

bool ReplyBounds::EndRound() {
  Sizes column(all_.size());
  for (size_t number = 0; number < usual_.size() && column.size() >= fewest_replies_; ++number) {
    absl::c_transform(all_, column.begin(), [&](const Sizes& each) { return each[number]; });
    // The lower one, so that half of the clients cannot move it.
    const auto median = column.begin() + static_cast<std::ptrdiff_t>((column.size() - 1) / 2);
    absl::c_nth_element(column, median);
    usual_[number] = *median;
  }
  const bool fair = absl::c_none_of(refused_, [&](size_t i) { return Check(all_[i]).ok(); });
  ForgetRound();
  return fair;
}

void ReplyBounds::ForgetRound() {
  all_.clear();
  refused_.clear();
}

absl::Status ReplyBounds::Check(const Sizes& changes) const {
  // A client that may move a value by a multiple of itself can make it grow without end.
  const bool has_learned = absl::c_any_of(usual_, [](double each) { return each > 0; });
  for (size_t number = 0; number < changes.size(); ++number) {
    const ModelLayout::Tensor& tensor = layout_.tensors[number];
    double bound = (IsVariance(tensor) ? growth_ * growth_ : growth_) *
                   std::max(1.0, has_learned ? usual_[number] : values_[number]);
    if (tensor.role == ModelLayout::Role::STATISTIC) bound = std::max(bound, values_[number]);
    if (changes[number] <= bound) continue;
    return AboutTensor(tensor.name,
                       absl::FailedPreconditionError(absl::StrFormat(
                           "it changes by %.3g, and the model and the other clients make at most "
                           "%.3g plausible. Check this client, or raise the largest growth",
                           changes[number], bound)));
  }
  return absl::OkStatus();
}

}  // namespace gradwire
