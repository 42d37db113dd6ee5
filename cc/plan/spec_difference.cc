#include "cc/plan/spec_difference.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/field_comparator.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <vector>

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
using google::protobuf::Message;
using google::protobuf::util::MessageDifferencer;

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

// Lists each field of the spec that has a difference anywhere within it.
class FieldLister : public MessageDifferencer::Reporter {
 public:
  using Path = std::vector<MessageDifferencer::SpecificField>;

  FieldLister(const proto::JobSpec& first, const proto::JobSpec& second, Items& items)
      : first_(first), second_(second), items_(items) {
    printer_.SetSingleLineMode(true);
  }

  void ReportAdded(const Message& /*a*/, const Message& /*b*/, const Path& path) override {
    List(path[0]);
  }
  void ReportDeleted(const Message& /*a*/, const Message& /*b*/, const Path& path) override {
    List(path[0]);
  }
  void ReportModified(const Message& /*a*/, const Message& /*b*/, const Path& path) override {
    List(path[0]);
  }

 private:
  void List(const MessageDifferencer::SpecificField& where) {
    if (where.field == nullptr) {
      items_["a setting that this server's release does not know"] = {Unknown(first_),
                                                                      Unknown(second_)};
      return;
    }
    const int index = where.field->is_repeated() ? std::max(where.index, where.new_index) : -1;
    items_[absl::StrCat("the setting ", where.field->name(),
                        index < 0 ? "" : absl::StrCat("[", index, "]"))] = {
        Value(first_, where.field, index), Value(second_, where.field, index)};
  }

  std::string Value(const proto::JobSpec& spec, const FieldDescriptor* field, int index) const {
    const google::protobuf::Reflection& fields = *proto::JobSpec::GetReflection();
    std::string text;
    if (field->is_repeated() ? index < fields.FieldSize(spec, field)
                             : !field->has_presence() || fields.HasField(spec, field)) {
      printer_.PrintFieldValueToString(spec, field, index, &text);
    }
    return text;
  }

  std::string Unknown(const proto::JobSpec& spec) const {
    std::string text;
    printer_.PrintUnknownFieldsToString(spec.unknown_fields(), &text);
    return text;
  }

  const proto::JobSpec& first_;
  const proto::JobSpec& second_;
  Items& items_;
  google::protobuf::TextFormat::Printer printer_;
};

}  // namespace

std::string SpecDifference(const proto::JobSpec& first, uint32_t first_rank,
                           const proto::JobSpec& second, uint32_t second_rank) {
  if (first.SerializeAsString() == second.SerializeAsString()) return "";
  Items items;
  ListTensors(first, 0, items);
  ListTensors(second, 1, items);
  for (auto each = items.begin(); each != items.end();)
    each = each->second[0] == each->second[1] ? items.erase(each) : std::next(each);

  google::protobuf::util::DefaultFieldComparator values;
  values.set_treat_nan_as_equal(true);
  FieldLister lister(first, second, items);
  MessageDifferencer differencer;
  differencer.set_field_comparator(&values);
  differencer.ReportDifferencesTo(&lister);
  // One tensor more would make all those after it differ, place by place.
  if (!items.empty()) {
    differencer.IgnoreField(
        proto::JobSpec::descriptor()->FindFieldByNumber(proto::JobSpec::kTensorsFieldNumber));
  }
  differencer.Compare(first, second);

  const auto shown = [](absl::string_view value) {
    return value.empty() ? "absent" : absl::StripAsciiWhitespace(value);
  };
  std::vector<std::string> differences;
  for (const auto& [name, both] : items) {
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
