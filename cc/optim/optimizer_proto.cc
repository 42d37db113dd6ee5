#include "cc/optim/optimizer_proto.h"

#include <cstddef>
#include <optional>
#include <type_traits>
#include <variant>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace gradwire {
namespace {

using Algorithm = decltype(Optimizer::algorithm);
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

template <class Value>
constexpr bool kIsBool = std::is_same_v<Value, bool&>;

// An algorithm that the schema lacks has none, and fails optimizer_proto_test.
const FieldDescriptor* FieldOf(absl::string_view algorithm) {
  const auto& choices = *proto::OptimizerSpec::descriptor()->FindOneofByName("algorithm");
  for (int i = 0; i < choices.field_count(); ++i) {
    const FieldDescriptor* field = choices.field(i);
    if (absl::EqualsIgnoreCase(absl::StrReplaceAll(field->name(), {{"_", ""}}), algorithm))
      return field;
  }
  return nullptr;
}

template <class Chosen>
void Write(Chosen chosen, proto::OptimizerSpec& spec) {
  Message& to =
      *proto::OptimizerSpec::GetReflection()->MutableMessage(&spec, FieldOf(Chosen::kName));
  chosen.Settings([&](absl::string_view name, auto& value, auto... /*checks*/) {
    const FieldDescriptor* field = to.GetDescriptor()->FindFieldByName(name);
    if constexpr (kIsBool<decltype(value)>) {
      to.GetReflection()->SetBool(&to, field, value);
    } else {
      to.GetReflection()->SetDouble(&to, field, value);
    }
  });
}

// Tries the algorithms in turn, from number kIndex.
template <size_t kIndex = 0>
std::optional<Algorithm> Read(const proto::OptimizerSpec& spec) {
  if constexpr (kIndex == std::variant_size_v<Algorithm>) {
    return std::nullopt;
  } else {
    using Candidate = std::variant_alternative_t<kIndex, Algorithm>;
    const FieldDescriptor* choice = FieldOf(Candidate::kName);
    if (choice->number() != spec.algorithm_case()) return Read<kIndex + 1>(spec);
    const Message& from = proto::OptimizerSpec::GetReflection()->GetMessage(spec, choice);
    Candidate chosen;
    chosen.Settings([&](absl::string_view name, auto& value, auto... /*checks*/) {
      const FieldDescriptor* field = from.GetDescriptor()->FindFieldByName(name);
      if constexpr (kIsBool<decltype(value)>) {
        value = from.GetReflection()->GetBool(from, field);
      } else {
        value = from.GetReflection()->GetDouble(from, field);
      }
    });
    return chosen;
  }
}

}  // namespace

proto::OptimizerSpec OptimizerToProto(const Optimizer& optimizer) {
  proto::OptimizerSpec message;
  std::visit([&](const auto& chosen) { Write(chosen, message); }, optimizer.algorithm);
  message.set_rescale(optimizer.rescale);
  if (optimizer.clip) message.set_clip(*optimizer.clip);
  message.set_weight_decay(optimizer.weight_decay);
  message.set_begin_count(optimizer.begin_count);
  if (optimizer.moment_bits != Optimizer().moment_bits)
    message.set_moment_bits(optimizer.moment_bits);
  if (optimizer.ema_decay) message.set_ema_decay(*optimizer.ema_decay);
  message.set_sparse_rows(optimizer.sparse_rows);
  message.set_rowwise(optimizer.rowwise);
  return message;
}

absl::StatusOr<Optimizer> OptimizerFromProto(const proto::OptimizerSpec& message) {
  const std::optional<Algorithm> algorithm = Read(message);
  if (!algorithm)
    return Invalid("the optimizer's message names no algorithm that this version knows");
  Optimizer optimizer{*algorithm, message.weight_decay()};
  if (message.has_rescale()) optimizer.rescale = message.rescale();
  if (message.has_clip()) optimizer.clip = message.clip();
  optimizer.begin_count = message.begin_count();
  if (message.has_moment_bits()) optimizer.moment_bits = message.moment_bits();
  if (message.has_ema_decay()) optimizer.ema_decay = message.ema_decay();
  optimizer.sparse_rows = message.sparse_rows();
  optimizer.rowwise = message.rowwise();
  return optimizer;
}

}  // namespace gradwire
