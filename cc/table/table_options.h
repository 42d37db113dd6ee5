#ifndef GRADWIRE_CC_TABLE_TABLE_OPTIONS_H_
#define GRADWIRE_CC_TABLE_TABLE_OPTIONS_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gradwire {

// The settings of one embedding table. docs/tables.md says more of each.
struct TableOptions {
  // Returns InvalidArgument, naming the table and the setting, if one is out of range.
  absl::Status Validate() const;

  // Letters, digits, _ and -.
  std::string name;
  // The numbers in a row, from 1 to 65,536.
  int64_t width = 0;
  // A row starts uniform between -scale and scale, as the seed, the name and its id decide.
  uint64_t seed = 0;
  double scale = 0.05;
  // An id gets its row in the step in which it has been seen so often. A step counts it once.
  int64_t admit_after = 1;
  // A row or a count is forgotten after so many steps without its id, or never if this is 0.
  int64_t evict_after = 0;
  // Bounds the memory of the rows, their state and their index, on all shards together, unless it
  // is 0. An id for which there is no room keeps its starting value.
  int64_t max_bytes = 0;
};

// Returns `status` with the name of the table that it is about.
absl::Status AboutTable(absl::string_view name, const absl::Status& status);

}  // namespace gradwire

#endif  // GRADWIRE_CC_TABLE_TABLE_OPTIONS_H_
