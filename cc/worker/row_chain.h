#ifndef GRADWIRE_CC_WORKER_ROW_CHAIN_H_
#define GRADWIRE_CC_WORKER_ROW_CHAIN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "proto/checkpoint.pb.h"

namespace gradwire {

// The checkpoint that a run has last written or resumed from, as far as its tables go. The next one
// shares its files of rows, and adds a layer with what has changed since.
struct RowChain {
  // Takes what it needs from a checkpoint's manifest.
  static RowChain Of(std::string path, const proto::Manifest& manifest);

  // That of its folder, which workers may have at different paths.
  std::string name() const { return path.substr(path.rfind('/') + 1); }

  // Whether the next checkpoint should build on it, and not start again with all the rows.
  bool IsWorthExtending() const;

  // The layer that would follow, and the step of each table that it would start after.
  uint32_t NextLayer() const;
  std::vector<uint32_t> Steps() const;

  // Empty if there is none.
  std::string path;
  // It has only the tables and their files.
  proto::Manifest manifest;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_ROW_CHAIN_H_
