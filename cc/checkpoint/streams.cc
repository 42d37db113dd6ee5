#include "cc/checkpoint/streams.h"

namespace gradwire {

absl::Status LinkOrCopy(FileSystem& files, const std::string& from, const std::string& to) {
  if (files.Link(from, to).ok()) return absl::OkStatus();
  GRADWIRE_ASSIGN_OR_RETURN(const auto source, files.Open(from));
  GRADWIRE_ASSIGN_OR_RETURN(const auto copy, files.Create(to));
  std::string buffer(size_t{1} << 20, '\0');
  for (;;) {
    GRADWIRE_ASSIGN_OR_RETURN(const size_t read, source->Read(buffer.data(), buffer.size()));
    if (read == 0) return copy->Sync();
    GRADWIRE_RETURN_IF_ERROR(copy->Append({buffer.data(), read}));
  }
}

}  // namespace gradwire
