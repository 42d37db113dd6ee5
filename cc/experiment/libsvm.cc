#include "cc/experiment/libsvm.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/spec_words.h"

namespace gradwire {
namespace {

constexpr size_t kChunk = 1 << 16;
// A line may have so many bytes for each feature allowed, and one chunk more.
constexpr uint64_t kBytesForFeature = 64;

std::optional<double> Number(absl::string_view text) {
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) return std::nullopt;
  return value;
}

absl::Status NotANumber(absl::string_view what, absl::string_view text) {
  return Invalid(what, " ", Quoted(text), " is not a finite number",
                 absl::StrContains(text, ',')
                     ? ". Decimals take a point, and spaces separate the fields"
                     : "");
}

class Reader {
 public:
  Reader(Labels labels, const PointLimits& limits) : labels_(labels), limits_(limits) {}

  // Takes the next bytes of the file, which may end anywhere.
  absl::Status Add(absl::string_view bytes) {
    for (const char byte : bytes) {
      const bool after_return = std::exchange(after_return_, byte == '\r');
      if (byte == '\n' && after_return) continue;
      if (byte == '\n' || byte == '\r') {
        GRADWIRE_RETURN_IF_ERROR(EndLine());
      } else if (byte == '\0') {
        return AtLine(Invalid("this is not UTF-8 text. Unpack the file, or save it as UTF-8"));
      } else {
        line_.push_back(byte);
      }
    }
    if (line_.size() > kChunk &&
        (line_.size() - kChunk) / kBytesForFeature > static_cast<uint64_t>(limits_.max_features)) {
      return AtLine(absl::ResourceExhaustedError(absl::StrCat(
          "it is too long for the limit of ", limits_.max_features, " features (--max_features)")));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Points> Finish() {
    GRADWIRE_RETURN_IF_ERROR(EndLine());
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

  absl::Status AtLine(const absl::Status& status) const {
    return status.ok() ? status : Annotate(absl::StrCat("line ", line_number_), status);
  }

  absl::Status EndLine() {
    // Files that were joined have a byte-order mark on later lines too.
    const absl::string_view line = absl::StripPrefix(line_, "\xEF\xBB\xBF");
    const std::vector<absl::string_view> fields =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (!fields.empty()) GRADWIRE_RETURN_IF_ERROR(AtLine(AddPoint(fields)));
    line_.clear();
    ++line_number_;
    return absl::OkStatus();
  }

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
    const std::optional<double> label = Number(field);
    if (!label) return NotANumber("the label", field);
    points_.labels.push_back(*label);
    if (labels_ != Labels::kTwoClasses || absl::c_linear_search(classes_, *label))
      return absl::OkStatus();
    if (classes_.size() == 2) {
      return Invalid("the label ", *label, " is a third class, after ", classes_[0], " and ",
                     classes_[1], ". To fit numbers, use --problem least_squares");
    }
    classes_.push_back(*label);
    return absl::OkStatus();
  }

  absl::Status AddPair(absl::string_view field) {
    const size_t colon = field.find(':');
    if (colon == absl::string_view::npos) return Invalid(Quoted(field), " is not INDEX:VALUE");
    uint32_t index = 0;
    if (!absl::SimpleAtoi(field.substr(0, colon), &index))
      return Invalid("the index in ", Quoted(field), " is not a whole number from 0 to 2^32 - 1");
    const std::optional<double> value = Number(field.substr(colon + 1));
    if (!value) return NotANumber("the value in", field);
    first_index_ = std::min<uint64_t>(first_index_, index);
    last_index_ = std::max<uint64_t>(last_index_, index);
    indices_.push_back(index);
    entries_.push_back({points_.size() - 1, index, *value});
    return absl::OkStatus();
  }

  const Labels labels_;
  const PointLimits limits_;

  std::string line_;
  uint64_t line_number_ = 1;
  bool after_return_ = false;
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
  std::string chunk(kChunk, '\0');
  for (bool first = true;; first = false) {
    GRADWIRE_ASSIGN_OR_RETURN(const size_t size, source.Read(chunk.data(), chunk.size()));
    const absl::string_view bytes(chunk.data(), size);
    // The LIBSVM site serves most of its files in one of these forms.
    if (first && (absl::StartsWith(bytes, "BZh") || absl::StartsWith(bytes, "\3757zXZ")))
      return Invalid("it is compressed. Unpack it first, with bunzip2 or unxz");
    GRADWIRE_RETURN_IF_ERROR(reader.Add(bytes));
    if (size < chunk.size()) return reader.Finish();
  }
}

}  // namespace gradwire
