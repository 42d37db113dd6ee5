#include "cc/base/text.h"

#include <cstdint>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/base/string_stream.h"

namespace gradwire {

absl::Status ReadLines(ByteSource& source,
                       absl::FunctionRef<absl::Status(absl::string_view line)> take,
                       const LineLimit& limit) {
  std::string line;
  uint64_t number = 1;
  bool after_return = false;
  const auto at_line = [&](const absl::Status& status) {
    return status.ok() ? status : Annotate(absl::StrCat("line ", number), status);
  };
  const auto end_line = [&] {
    if (absl::StrContains(line, '\0'))
      return at_line(Invalid("this is not UTF-8 text. Unpack the file, or save it as UTF-8"));
    // Files that were joined have a byte-order mark on later lines too.
    return at_line(take(absl::StripPrefix(line, "\xEF\xBB\xBF")));
  };
  std::string chunk(1 << 16, '\0');
  for (size_t size = chunk.size(); size == chunk.size();) {
    GRADWIRE_ASSIGN_OR_RETURN(size, source.Read(chunk.data(), chunk.size()));
    for (const char byte : absl::string_view(chunk.data(), size)) {
      if (std::exchange(after_return, byte == '\r') && byte == '\n') continue;
      if (byte == '\n' || byte == '\r') {
        GRADWIRE_RETURN_IF_ERROR(end_line());
        line.clear();
        ++number;
      } else if (line.size() == limit.bytes) {
        return at_line(absl::ResourceExhaustedError("it is too long for " + limit.name));
      } else {
        line.push_back(byte);
      }
    }
  }
  return line.empty() ? absl::OkStatus() : end_line();
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path, size_t most_bytes) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, FileSystem::Posix().Open(path));
  std::string saved(most_bytes + 1, '\0');
  GRADWIRE_ASSIGN_OR_RETURN(const size_t size, file->Read(saved.data(), saved.size()));
  if (size > most_bytes) return Invalid(path, " is larger than ", most_bytes, " bytes");
  StringSource source({saved.data(), size});
  std::string text;
  const auto keep = [&](absl::string_view line) {
    absl::StrAppend(&text, line, "\n");
    return absl::OkStatus();
  };
  GRADWIRE_RETURN_IF_ERROR(Annotate(path, ReadLines(source, keep)));
  return text;
}

}  // namespace gradwire
