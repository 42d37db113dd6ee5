#include "cc/plan/spec_difference.h"

#include <google/protobuf/text_format.h>

#include <array>
#include <cstddef>
#include <map>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/element_type.h"

namespace gradwire {
namespace {

using google::protobuf::FieldDescriptor;

constexpr size_t kDifferencesShown = 5;

// What each of the two workers has, by what a message should call it.
using Items = std::map<std::string, std::array<std::string, 2>>;

void ListTensors(const proto::JobSpec& spec, size_t side, Items& items) {
  for (const proto::JobSpec::Tensor& each : spec.tensors()) {
    const absl::StatusOr<ElementType> type = ElementTypeFromWire(each.type());
    items[absl::StrCat("tensor ", Quoted(each.name()))][side] = absl::StrCat(
        absl::AsciiStrToLower(proto::JobSpec::Tensor::Role_Name(each.role())), " ",
        type.ok() ? TypeName(type->scalar) : "?", " [", absl::StrJoin(each.shape(), ", "), "]");
  }
}

// Lists every field as text, in which what this release does not know shows too.
void ListSettings(const proto::JobSpec& spec, bool with_tensors, size_t side, Items& items) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  const auto list = [&](const FieldDescriptor* field, int index) {
    std::string& text = items[absl::StrCat("the setting ", field->name(),
                                           index < 0 ? "" : absl::StrCat("[", index, "]"))][side];
    printer.PrintFieldValueToString(spec, field, index, &text);
    if (text.empty()) text = "empty";
  };
  const google::protobuf::Reflection& fields = *proto::JobSpec::GetReflection();
  for (int i = 0; i < proto::JobSpec::descriptor()->field_count(); ++i) {
    const FieldDescriptor* field = proto::JobSpec::descriptor()->field(i);
    if (field->number() == proto::JobSpec::kTensorsFieldNumber && !with_tensors) continue;
    if (field->is_repeated()) {
      for (int index = 0; index < fields.FieldSize(spec, field); ++index) list(field, index);
    } else if (!field->has_presence() || fields.HasField(spec, field)) {
      list(field, -1);
    }
  }
  printer.PrintUnknownFieldsToString(
      spec.unknown_fields(), &items["a setting that this server's release does not know"][side]);
}

}  // namespace

std::string SpecDifference(const proto::JobSpec& first, uint32_t first_rank,
                           const proto::JobSpec& second, uint32_t second_rank) {
  if (first.SerializeAsString() == second.SerializeAsString()) return "";
  Items items;
  ListTensors(first, 0, items);
  ListTensors(second, 1, items);
  // One tensor more would make all those after it differ, place by place.
  const bool same_tensors =
      absl::c_all_of(items, [](const auto& each) { return each.second[0] == each.second[1]; });
  ListSettings(first, same_tensors, 0, items);
  ListSettings(second, same_tensors, 1, items);

  const auto shown = [](absl::string_view value) {
    return value.empty() ? "absent" : absl::StripAsciiWhitespace(value);
  };
  std::vector<std::string> differences;
  for (const auto& [name, both] : items) {
    if (both[0] == both[1]) continue;
    differences.push_back(absl::StrCat(name, " is ", shown(both[0]), " on worker ", first_rank,
                                       " and ", shown(both[1]), " on worker ", second_rank));
  }
  if (const size_t count = differences.size(); count > kDifferencesShown) {
    differences.resize(kDifferencesShown);
    differences.push_back(absl::StrCat("and ", count - kDifferencesShown, " more"));
  }
  return absl::StrJoin(differences, "; ");
}

}  // namespace gradwire
