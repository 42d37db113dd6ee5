#include "cc/testing/script.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <cstdint>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace gradwire::testing {
namespace {

struct Silence : google::protobuf::io::ErrorCollector {
  void RecordError(int /*line*/, int /*column*/, absl::string_view /*message*/) override {}
};

}  // namespace

std::vector<ScriptLine> LinesOf(absl::string_view script) {
  std::vector<ScriptLine> lines;
  for (const absl::string_view line : absl::StrSplit(script, '\n', absl::SkipEmpty())) {
    if (line[0] == '#') continue;
    const std::pair<absl::string_view, absl::string_view> halves =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    uint32_t millis = 0;
    lines.push_back(line[0] == '+' && absl::SimpleAtoi(halves.first, &millis)
                        ? ScriptLine{absl::Milliseconds(millis), halves.second}
                        : ScriptLine{absl::ZeroDuration(), line});
  }
  return lines;
}

bool ParseRequest(const ScriptLine& line, google::protobuf::Message& request) {
  Silence silence;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&silence);
  return parser.ParseFromString(line.request, &request) || request.ParseFromString(line.request);
}

}  // namespace gradwire::testing
