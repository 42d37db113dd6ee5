#include "cc/experiment/libsvm.h"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/base/text.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

// A line may have so many bytes for each feature allowed, and so many more.
constexpr size_t kBytesForFeature = 64;
constexpr size_t kSpareBytes = 1 << 16;

class Reader {
 public:
  Reader(Labels labels, const PointLimits& limits) : labels_(labels), limits_(limits) {}

  absl::Status AddLine(absl::string_view line) {
    // The LIBSVM site serves most of its files in this form.
    if (absl::StartsWith(line, "BZh"))
      return Invalid("it is compressed. Unpack the file first, with bunzip2");
    const std::vector<absl::string_view> fields =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    return fields.empty() ? absl::OkStatus() : AddPoint(fields);
  }

  absl::StatusOr<Points> Finish() {
    if (points_.size() == 0) return Invalid("it holds no points");
    if (entries_.empty()) return Invalid("it holds labels, but no INDEX:VALUE pairs");
    if (labels_ == Labels::kTwoClasses) {
      if (classes_.size() < 2)
        return Invalid("every label is ", classes_[0], ", and logistic regression needs two");
      const double higher = std::max(classes_[0], classes_[1]);
      for (double& label : points_.labels) label = label == higher ? 1 : -1;
    }
    points_.features = Features();
    points_.values.resize(points_.size() * points_.features);
    for (const auto& [row, index, value] : entries_)
      points_.values[row * points_.features + index - first_index_] = value;
    return std::move(points_);
  }

 private:
  struct Entry {
    size_t row;
    uint32_t index;
    double value;
  };

  uint64_t Features() const { return last_index_ + 1 - first_index_; }

  absl::Status AddPoint(absl::Span<const absl::string_view> fields) {
    GRADWIRE_RETURN_IF_ERROR(AddLabel(fields[0]));
    indices_.clear();
    for (const absl::string_view field : fields.subspan(1)) {
      if (!absl::StartsWith(field, "qid:")) GRADWIRE_RETURN_IF_ERROR(AddPair(field));
    }
    absl::c_sort(indices_);
    if (const auto twice = absl::c_adjacent_find(indices_); twice != indices_.end())
      return Invalid("the index ", *twice, " comes twice");
    return limits_.Check(points_.size(), Features());
  }

  absl::Status AddLabel(absl::string_view field) {
    if (absl::StrContains(field, ':'))
      return Invalid("it must begin with a label and a space, but begins with ", Quoted(field));
    GRADWIRE_ASSIGN_OR_RETURN(const double label, ParseNumber("the label", field));
    points_.labels.push_back(label);
    if (labels_ != Labels::kTwoClasses || absl::c_linear_search(classes_, label))
      return absl::OkStatus();
    if (classes_.size() == 2) {
      return Invalid("the label ", label, " is a third class, after ", classes_[0], " and ",
                     classes_[1], ". To fit numbers, use --problem least_squares");
    }
    classes_.push_back(label);
    return absl::OkStatus();
  }

  absl::Status AddPair(absl::string_view field) {
    const size_t colon = field.find(':');
    if (colon == absl::string_view::npos) return Invalid(Quoted(field), " is not INDEX:VALUE");
    uint32_t index = 0;
    if (!absl::SimpleAtoi(field.substr(0, colon), &index))
      return Invalid("the index in ", Quoted(field), " is not a whole number from 0 to 2^32 - 1");
    const absl::StatusOr<double> value = ParseNumber("the value", field.substr(colon + 1));
    if (!value.ok()) return Annotate(Quoted(field), value.status());
    first_index_ = std::min<uint64_t>(first_index_, index);
    last_index_ = std::max<uint64_t>(last_index_, index);
    indices_.push_back(index);
    entries_.push_back({points_.size() - 1, index, *value});
    return absl::OkStatus();
  }

  const Labels labels_;
  const PointLimits limits_;

  std::vector<uint32_t> indices_;

  Points points_;
  std::deque<Entry> entries_;
  std::vector<double> classes_;
  uint64_t first_index_ = 1;
  uint64_t last_index_ = 0;
};

}  // namespace

absl::StatusOr<Points> ReadLibsvm(ByteSource& source, Labels labels, const PointLimits& limits) {
  Reader reader(labels, limits);
  // No index is larger, whatever the limit.
  const size_t features = std::min<size_t>(limits.max_features, size_t{1} << 32);
  GRADWIRE_RETURN_IF_ERROR(ReadLines(
      source, [&](absl::string_view line) { return reader.AddLine(line); },
      {kSpareBytes + kBytesForFeature * features,
       absl::StrCat("the limit of ", limits.max_features, " features (--max_features)")}));
  return reader.Finish();
}

}  // namespace gradwire
