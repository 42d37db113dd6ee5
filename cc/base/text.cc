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
namespace {

constexpr size_t kChunk = 1 << 16;

// Calls `take` with one piece of the source after another.
absl::Status ReadChunks(ByteSource& source,
                        absl::FunctionRef<absl::Status(absl::string_view bytes)> take) {
  std::string chunk(kChunk, '\0');
  for (size_t size = kChunk; size == kChunk;) {
    GRADWIRE_ASSIGN_OR_RETURN(size, source.Read(chunk.data(), kChunk));
    GRADWIRE_RETURN_IF_ERROR(take({chunk.data(), size}));
  }
  return absl::OkStatus();
}

}  // namespace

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
  const auto split = [&](absl::string_view bytes) {
    for (const char byte : bytes) {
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
    return absl::OkStatus();
  };
  GRADWIRE_RETURN_IF_ERROR(ReadChunks(source, split));
  return line.empty() ? absl::OkStatus() : end_line();
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path, size_t most_bytes) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, FileSystem::Posix().Open(path));
  std::string saved;
  GRADWIRE_RETURN_IF_ERROR(ReadChunks(*file, [&](absl::string_view bytes) {
    absl::StrAppend(&saved, bytes);
    return saved.size() > most_bytes ? Invalid(path, " is larger than ", most_bytes, " bytes")
                                     : absl::OkStatus();
  }));
  StringSource source(saved);
  std::string text;
  const auto keep = [&](absl::string_view line) {
    absl::StrAppend(&text, line, "\n");
    return absl::OkStatus();
  };
  GRADWIRE_RETURN_IF_ERROR(Annotate(path, ReadLines(source, keep)));
  return text;
}

}  // namespace gradwire
