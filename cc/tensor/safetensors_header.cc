#include "cc/tensor/safetensors_header.h"

#include <google/protobuf/json/json.h>
#include <google/protobuf/struct.pb.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <utility>

#include "absl/base/casts.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

constexpr absl::string_view kMetadata = "__metadata__";

struct PlacedEntry {
  uint64_t begin = 0;
  SafetensorsEntry entry;
};

absl::StatusOr<std::string> Quote(const std::string& name) {
  GRADWIRE_RETURN_IF_ERROR(CheckTensorName(name));
  if (name == kMetadata) return Invalid("safetensors reserves this name");
  Value value;
  value.set_string_value(name);
  std::string json;
  GRADWIRE_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(value, &json));
  return json;
}

const Value& Field(const Value& object, const std::string& key) {
  const auto& fields = object.struct_value().fields();
  const auto found = fields.find(key);
  return found == fields.end() ? Value::default_instance() : found->second;
}

absl::StatusOr<std::vector<int64_t>> WholeNumbers(const Value& object, const std::string& key) {
  const Value& list = Field(object, key);
  if (!list.has_list_value()) return Invalid("it has no list \"", key, "\"");
  std::vector<int64_t> numbers;
  for (const Value& value : list.list_value().values()) {
    // Numbers arrive as doubles, which are exact below 2^53.
    const double number = value.number_value();
    if (!value.has_number_value() || number < 0 || number >= 0x1p53 ||
        number != std::floor(number)) {
      return Invalid("\"", key, "\" must hold whole numbers from 0 to below 2^53");
    }
    numbers.push_back(static_cast<int64_t>(number));
  }
  return numbers;
}

absl::StatusOr<PlacedEntry> ParseEntry(const std::string& name, const Value& object) {
  const Value& dtype = Field(object, "dtype");
  if (!dtype.has_string_value()) return Invalid("it has no string \"dtype\"");
  GRADWIRE_ASSIGN_OR_RETURN(const ElementType type,
                            ElementTypeFromSafetensors(dtype.string_value()));
  GRADWIRE_ASSIGN_OR_RETURN(const auto shape, WholeNumbers(object, "shape"));
  GRADWIRE_ASSIGN_OR_RETURN(TensorLayout layout, MakeLayout(type, shape));
  GRADWIRE_ASSIGN_OR_RETURN(const auto offsets, WholeNumbers(object, "data_offsets"));
  if (offsets.size() != 2) return Invalid("\"data_offsets\" must hold two numbers");
  if (offsets[1] - offsets[0] != static_cast<int64_t>(layout.bytes)) {
    return Invalid("its shape calls for ", layout.bytes, " bytes, but its offsets span ",
                   offsets[1] - offsets[0]);
  }
  return PlacedEntry{static_cast<uint64_t>(offsets[0]), {name, std::move(layout)}};
}

}  // namespace

absl::StatusOr<std::string> FormatSafetensorsHeader(const std::vector<SafetensorsEntry>& entries) {
  // Hugging Face's loaders look for this mark of PyTorch's conventions.
  std::string json = absl::StrCat("{\"", kMetadata, R"(":{"format":"pt"})");
  uint64_t offset = 0;
  for (const auto& [name, layout] : entries) {
    const absl::StatusOr<std::string> key = Quote(name);
    if (!key.ok()) return AboutTensor(name, key.status());
    absl::StrAppend(&json, ",", *key, R"(:{"dtype":")", layout.type.safetensors, R"(","shape":[)",
                    absl::StrJoin(layout.shape, ","), R"(],"data_offsets":[)", offset, ",",
                    offset + layout.bytes, "]}");
    offset += layout.bytes;
  }
  json += '}';
  json.resize((json.size() + 7) / 8 * 8, ' ');
  return json;
}

absl::Status WriteSafetensorsHeader(const std::vector<SafetensorsEntry>& entries, ByteSink& sink) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::string header, FormatSafetensorsHeader(entries));
  const auto size = absl::bit_cast<std::array<char, sizeof(uint64_t)>>(header.size());
  GRADWIRE_RETURN_IF_ERROR(sink.Append({size.data(), size.size()}));
  return sink.Append(header);
}

absl::StatusOr<std::vector<SafetensorsEntry>> ParseSafetensorsHeader(absl::string_view json) {
  Struct header;
  if (const absl::Status status = google::protobuf::json::JsonStringToMessage(json, &header);
      !status.ok()) {
    return Invalid("the safetensors header is not valid JSON: ",
                   absl::CHexEscape(status.message().substr(0, 256)));
  }
  std::vector<PlacedEntry> placed;
  for (const auto& [name, value] : header.fields()) {
    if (name == kMetadata) continue;
    absl::StatusOr<PlacedEntry> entry = ParseEntry(name, value);
    if (!entry.ok()) return AboutTensor(name, entry.status());
    placed.push_back(*std::move(entry));
  }
  std::sort(placed.begin(), placed.end(), [](const PlacedEntry& a, const PlacedEntry& b) {
    return std::tie(a.begin, a.entry.layout.bytes, a.entry.name) <
           std::tie(b.begin, b.entry.layout.bytes, b.entry.name);
  });
  std::vector<SafetensorsEntry> entries;
  uint64_t end = 0;
  for (auto& [begin, entry] : placed) {
    if (begin != end) {
      return AboutTensor(entry.name, Invalid("its data begins at ", begin,
                                             ", but the data before it ends at ", end));
    }
    end += entry.layout.bytes;
    entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace gradwire
