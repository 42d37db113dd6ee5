#include "cc/federated/spec_text.h"

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/base/string_stream.h"
#include "cc/base/text.h"
#include "cc/codec/spec_words.h"
#include "cc/federated/model_layout.h"

namespace gradwire {
namespace {

using Spec = proto::ModelSpec;

constexpr size_t kLongestText = 16 << 20;
constexpr absl::string_view kMarks = "[],+*";

// In the order of the schema's numbers.
constexpr std::array<absl::string_view, 3> kKinds = {"scaled", "fixed", "labels"};
constexpr std::array<absl::string_view, 8> kStatements = {
    "parameter", "statistic", "counter", "local", "frozen", "alias", "group", "full_width_calls"};

bool EndsWord(char each) {
  return absl::ascii_isspace(each) || each == '#' || each == '"' || absl::StrContains(kMarks, each);
}

std::string NameText(const std::string& name) {
  const bool bare = !name.empty() && absl::c_none_of(name, EndsWord) &&
                    absl::c_none_of(name, absl::ascii_iscntrl);
  return bare ? name : absl::StrCat("\"", absl::Utf8SafeCEscape(name), "\"");
}

// The words and marks of one line.
class Line {
 public:
  explicit Line(absl::string_view text) : rest_(text) {}

  bool AtEnd() {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return rest_.empty() || rest_[0] == '#';
  }

  bool Take(absl::string_view mark) { return !AtEnd() && absl::ConsumePrefix(&rest_, mark); }

  absl::StatusOr<std::string> Word(absl::string_view what) {
    if (Take("\"")) {
      size_t end = 0;
      while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
      std::string word;
      if (end >= rest_.size() || !absl::CUnescape(rest_.substr(0, end), &word))
        return Invalid("a quoted name is not closed, or has a bad escape");
      rest_.remove_prefix(end + 1);
      return word;
    }
    std::string word(rest_.begin(), absl::c_find_if(rest_, EndsWord));
    if (word.empty()) return Expected(what);
    rest_.remove_prefix(word.size());
    return word;
  }

  absl::StatusOr<int64_t> Number(absl::string_view what) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string word, Word(what));
    return ParseInteger(what, word);
  }

  absl::StatusOr<size_t> Choice(absl::string_view what,
                                absl::Span<const absl::string_view> choices) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string word, Word(what));
    return ParseChoice(what, absl::AsciiStrToLower(word), choices);
  }

  absl::Status Expected(absl::string_view what) {
    return Invalid("expected ", what, ", but found ", AtEnd() ? "the line's end" : Quoted(rest_));
  }

 private:
  absl::string_view rest_;
};

absl::Status ReadGroup(Line& line, Spec::Group& group) {
  GRADWIRE_ASSIGN_OR_RETURN(*group.mutable_name(), line.Word("a name"));
  GRADWIRE_ASSIGN_OR_RETURN(const int64_t size, line.Number("a size"));
  GRADWIRE_ASSIGN_OR_RETURN(const size_t kind, line.Choice("a kind", kKinds));
  group.set_size(size);
  group.set_kind(static_cast<Spec::Group::Kind>(kind));
  if (!line.Take("multiple")) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(const int64_t multiple, line.Number("a multiple"));
  group.set_multiple(multiple);
  return absl::OkStatus();
}

absl::Status ReadTensor(Line& line, Spec::Tensor& tensor) {
  GRADWIRE_ASSIGN_OR_RETURN(*tensor.mutable_name(), line.Word("a name"));
  if (tensor.role() == Spec::Tensor::ALIAS) {
    GRADWIRE_ASSIGN_OR_RETURN(*tensor.mutable_alias_of(), line.Word("the other tensor's name"));
    return absl::OkStatus();
  }
  if (!line.Take("[")) return line.Expected("[");
  if (line.Take("]")) return absl::OkStatus();
  do {
    Spec::Dimension& dimension = *tensor.add_dimensions();
    do {
      Spec::Product& product = *dimension.add_parts();
      do {
        GRADWIRE_ASSIGN_OR_RETURN(*product.add_factors(), line.Word("a group or a size"));
      } while (line.Take("*"));
    } while (line.Take("+"));
  } while (line.Take(","));
  return line.Take("]") ? absl::OkStatus() : line.Expected("one of * + , ]");
}

absl::Status ReadLine(Line line, Spec& spec) {
  if (line.AtEnd()) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(const size_t statement, line.Choice("a statement", kStatements));
  if (kStatements[statement] == "group") {
    GRADWIRE_RETURN_IF_ERROR(ReadGroup(line, *spec.add_groups()));
  } else if (kStatements[statement] == "full_width_calls") {
    while (!line.AtEnd()) {
      GRADWIRE_ASSIGN_OR_RETURN(const int64_t call, line.Number("a call's number"));
      spec.add_full_width_calls(call);
    }
  } else {
    Spec::Tensor& tensor = *spec.add_tensors();
    tensor.set_role(static_cast<Spec::Tensor::Role>(statement));
    GRADWIRE_RETURN_IF_ERROR(ReadTensor(line, tensor));
  }
  return line.AtEnd() ? absl::OkStatus() : line.Expected("the line's end");
}

}  // namespace

absl::StatusOr<proto::ModelSpec> ParseModelSpec(absl::string_view text) {
  if (text.size() > kLongestText)
    return Invalid("a model spec has at most ", kLongestText, " bytes");
  StringSource source(text);
  Spec spec;
  GRADWIRE_RETURN_IF_ERROR(
      ReadLines(source, [&](absl::string_view line) { return ReadLine(Line(line), spec); }));
  GRADWIRE_RETURN_IF_ERROR(ModelLayout::Of(spec).status());
  return spec;
}

std::string ModelSpecText(const proto::ModelSpec& spec) {
  std::string text;
  for (const Spec::Group& each : spec.groups()) {
    absl::StrAppend(&text, "group ", each.name(), " ", each.size(), " ", kKinds.at(each.kind()),
                    each.multiple() > 1 ? absl::StrCat(" multiple ", each.multiple()) : "", "\n");
  }
  const auto product = [](std::string* out, const Spec::Product& each) {
    *out += absl::StrJoin(each.factors(), "*");
  };
  const auto dimension = [&](std::string* out, const Spec::Dimension& each) {
    *out += absl::StrJoin(each.parts(), " + ", product);
  };
  for (const Spec::Tensor& each : spec.tensors()) {
    absl::StrAppend(&text, kStatements.at(each.role()), " ", NameText(each.name()), " ",
                    each.role() == Spec::Tensor::ALIAS
                        ? NameText(each.alias_of())
                        : absl::StrCat("[", absl::StrJoin(each.dimensions(), ", ", dimension), "]"),
                    "\n");
  }
  if (!spec.full_width_calls().empty())
    absl::StrAppend(&text, "full_width_calls ", absl::StrJoin(spec.full_width_calls(), " "), "\n");
  return text;
}

}  // namespace gradwire
