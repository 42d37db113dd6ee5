#include "cc/base/errors.h"

#include <c10/util/Exception.h>

#include <cstddef>
#include <exception>
#include <new>
#include <system_error>

#include "absl/strings/escaping.h"

namespace gradwire {

std::string Quoted(absl::string_view text) {
  constexpr size_t kLongest = 120;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...\"" : "\"");
}

absl::Status Annotate(absl::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

absl::Status AboutParameter(absl::string_view name, const absl::Status& status) {
  if (status.ok()) return status;
  return Annotate(absl::StrCat("parameter \"", name, "\""), status);
}

absl::Status CurrentExceptionAsStatus() {
  try {
    throw;
  } catch (const c10::OutOfMemoryError& error) {
    return absl::ResourceExhaustedError(error.what_without_backtrace());
  } catch (const c10::Error& error) {
    return absl::InternalError(absl::StrCat("LibTorch: ", error.what_without_backtrace()));
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of native memory");
  } catch (const std::system_error& error) {
    // This is all that std::thread and std::async say.
    if (error.code() != std::errc::resource_unavailable_try_again)
      return absl::InternalError(error.what());
    return absl::ResourceExhaustedError(
        "cannot start a thread: the process is at its limit of threads or of memory. See ulimit -u "
        "and -v, and any container's limits");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  } catch (...) {
    return absl::UnknownError("an exception that is not a std::exception");
  }
}

}  // namespace gradwire
