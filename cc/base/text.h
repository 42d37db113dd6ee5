#ifndef GRADWIRE_CC_BASE_TEXT_H_
#define GRADWIRE_CC_BASE_TEXT_H_

#include <cstddef>
#include <limits>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/byte_stream.h"

// The one place where bytes that a user has saved become text.
namespace gradwire {

// The longest line that a reader takes.
struct LineLimit {
  size_t bytes = std::numeric_limits<size_t>::max();
  // Ends the message "it is too long for ...".
  std::string name;
};

// Gives `take` each line of UTF-8 text, without its LF, CRLF or CR and without any byte-order
// mark. It stops at the first error, and puts "line N: " before it. Binary data and UTF-16 are
// InvalidArgument, and a line past the `limit` is ResourceExhausted.
absl::Status ReadLines(ByteSource& source,
                       absl::FunctionRef<absl::Status(absl::string_view line)> take,
                       const LineLimit& limit = {});

// Returns a file's lines as ReadLines gives them, each with an LF. Every error names the path.
absl::StatusOr<std::string> ReadTextFile(const std::string& path, size_t most_bytes);

}  // namespace gradwire

#endif  // GRADWIRE_CC_BASE_TEXT_H_
