#include "cc/server/spec_difference.h"

#include <google/protobuf/text_format.h>

#include <array>
#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/string_view.h"
#include "cc/codec/spec_words.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/element_type.h"

namespace gradwire {
namespace {

constexpr size_t kDifferencesShown = 5;

// Describes each setting and each tensor, by what a message should call it.
std::map<std::string, std::string> Itemize(const proto::JobSpec& spec) {
  std::map<std::string, std::string> items;
  for (const proto::JobSpec::Tensor& each : spec.tensors()) {
    const absl::StatusOr<ElementType> type = ElementTypeFromWire(each.type());
    items[absl::StrCat("tensor ", Quoted(each.name()))] = absl::StrCat(
        absl::AsciiStrToLower(proto::JobSpec::Tensor::Role_Name(each.role())), " ",
        type.ok() ? TypeName(type->scalar) : "?", " [", absl::StrJoin(each.shape(), ", "), "]");
  }
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  for (int i = 0; i < proto::JobSpec::descriptor()->field_count(); ++i) {
    const auto* field = proto::JobSpec::descriptor()->field(i);
    if (field->is_repeated() ||
        (field->has_presence() && !proto::JobSpec::GetReflection()->HasField(spec, field)))
      continue;
    printer.PrintFieldValueToString(spec, field, -1,
                                    &items[absl::StrCat("the setting ", field->name())]);
  }
  return items;
}

}  // namespace

std::string SpecDifference(const proto::JobSpec& first, uint32_t first_rank,
                           const proto::JobSpec& second, uint32_t second_rank) {
  if (first.SerializeAsString() == second.SerializeAsString()) return "";
  std::map<std::string, std::array<std::string, 2>> both;
  for (auto& [name, value] : Itemize(first)) both[name][0] = std::move(value);
  for (auto& [name, value] : Itemize(second)) both[name][1] = std::move(value);
  const auto shown = [](absl::string_view value) {
    return value.empty() ? "absent" : absl::StripAsciiWhitespace(value);
  };
  std::vector<std::string> differences;
  for (const auto& [name, values] : both) {
    if (values[0] == values[1]) continue;
    differences.push_back(absl::StrCat(name, " is ", shown(values[0]), " on worker ", first_rank,
                                       " and ", shown(values[1]), " on worker ", second_rank));
  }
  if (const size_t count = differences.size(); count > kDifferencesShown) {
    differences.resize(kDifferencesShown);
    differences.push_back(absl::StrCat("and ", count - kDifferencesShown, " more"));
  }
  return absl::StrJoin(differences, "; ");
}

}  // namespace gradwire
