#include "cc/table/table_options.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

constexpr int64_t kMostSteps = 1'000'000'000;

absl::Status Check(const TableOptions& table) {
  const auto is_plain = [](char each) {
    return absl::ascii_isalnum(each) || each == '_' || each == '-';
  };
  if (table.name.empty() || table.name.size() > 200 || !absl::c_all_of(table.name, is_plain))
    return Invalid("its name must be from 1 to 200 letters, digits, _ and -");
  if (table.width < 1 || table.width > 65536)
    return Invalid("its width must be from 1 to 65536, but is ", table.width);
  const bool has_scale = table.scale >= 0 && table.scale <= 1e30;
  if (!has_scale) return Invalid("its scale must be from 0 to 1e30, but is ", table.scale);
  if (table.admit_after < 1 || table.admit_after > kMostSteps)
    return Invalid("it can admit after 1 to ", kMostSteps, " steps, and not ", table.admit_after);
  if (table.evict_after < 0 || table.evict_after > kMostSteps)
    return Invalid("it can evict after 1 to ", kMostSteps, " steps, and not ", table.evict_after);
  // Each bucket must have room for a row with any optimizer's state.
  const int64_t least = std::max<int64_t>(1 << 20, 8192 * table.width);
  if (table.max_bytes != 0 && table.max_bytes < least)
    return Invalid("its memory limit must be at least ", least, " bytes, but is ", table.max_bytes);
  return absl::OkStatus();
}

}  // namespace

absl::Status TableOptions::Validate() const { return AboutTable(name, Check(*this)); }

absl::Status AboutTable(absl::string_view name, const absl::Status& status) {
  return status.ok() ? status : Annotate("table " + Quoted(name), status);
}

}  // namespace gradwire
