#include "cc/cli/prefixed_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace gradwire {
namespace {

constexpr size_t kLongestLine = 1 << 16;

void Close(int& descriptor) {
  if (descriptor >= 0) close(std::exchange(descriptor, -1));
}

}  // namespace

PrefixedOutput::PrefixedOutput(std::string prefix, int stream)
    : prefix_(std::move(prefix)), stream_(stream) {
  if (pipe2(ends_.data(), O_CLOEXEC) == 0) fcntl(ends_[0], F_SETFL, O_NONBLOCK);
}

PrefixedOutput::~PrefixedOutput() {
  for (int& each : ends_) Close(each);
}

void PrefixedOutput::TakeOver() const { dup2(ends_[1], stream_); }

void PrefixedOutput::Listen() { Close(ends_[1]); }

bool PrefixedOutput::Forward() {
  std::array<char, kLongestLine> part;
  const ssize_t size = is_open() ? read(descriptor(), part.data(), part.size()) : -1;
  if (size < 0) return false;
  pending_.append(part.data(), size);
  Write(/*all=*/size == 0);
  if (size == 0) Close(ends_[0]);
  return true;
}

void PrefixedOutput::Drain() {
  while (Forward()) {
  }
  Write(/*all=*/true);
}

void PrefixedOutput::Write(bool all) {
  std::string text;
  absl::string_view rest = pending_;
  // A progress bar ends its lines with a carriage return alone.
  for (size_t end = 0; (end = rest.find_first_of("\r\n")) != absl::string_view::npos;
       rest.remove_prefix(end + 1)) {
    const bool bare = end == 0 && (rest[0] == '\r' || after_return_);
    absl::StrAppend(&text, bare ? "" : prefix_, rest.substr(0, end + 1));
    after_return_ = rest[end] == '\r';
  }
  if (!rest.empty() && (all || rest.size() >= kLongestLine))
    absl::StrAppend(&text, prefix_, std::exchange(rest, ""), "\n");
  pending_ = std::string(rest);
  // If the reader has gone, training goes on.
  ssize_t size = 0;
  for (rest = text; !rest.empty() && (size = write(stream_, rest.data(), rest.size())) > 0;)
    rest.remove_prefix(size);
}

}  // namespace gradwire
