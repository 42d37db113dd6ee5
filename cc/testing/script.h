#ifndef GRADWIRE_CC_TESTING_SCRIPT_H_
#define GRADWIRE_CC_TESTING_SCRIPT_H_

#include <google/protobuf/message.h>

#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace gradwire::testing {

// The input of a service's fuzzer is a script, with a request on each line:
//
//   # A comment.
//   rank: 1 heartbeat {}
//   +500 rank: 0 heartbeat {}
//
// A request is in Protobuf's text format, or else in its wire format, so that a mutation can reach
// a field that no seed names. "+500" lets so many milliseconds pass first. A line that is neither
// is left out, and spoils no other.
struct ScriptLine {
  absl::Duration pause;
  absl::string_view request;
};

// Returns the lines that are not comments, which refer to `script`.
std::vector<ScriptLine> LinesOf(absl::string_view script);

bool ParseRequest(const ScriptLine& line, google::protobuf::Message& request);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_SCRIPT_H_
