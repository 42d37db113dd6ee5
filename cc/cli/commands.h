#ifndef GRADWIRE_CC_CLI_COMMANDS_H_
#define GRADWIRE_CC_CLI_COMMANDS_H_

#include <google/protobuf/util/json_util.h>

#include <string>

#include "cc/base/status_macros.h"
#include "cc/cli/command.h"

namespace gradwire {

// The subcommands of `gradwire`, each in a file of its own.
Command LaunchCommand();
Command ServeCommand();
Command StatusCommand();
Command TokenCommand();
Command InspectCommand();
Command CompareCommand();

// Returns a line of JSON, with every field under its name in the schema.
inline absl::StatusOr<std::string> ToJsonLine(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  GRADWIRE_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(message, &json, options));
  return json + '\n';
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_COMMANDS_H_
