#include "cc/worker/row_chain.h"

#include <algorithm>
#include <utility>

namespace gradwire {
namespace {

// It bounds the files of a checkpoint.
constexpr uint32_t kMostLayers = 64;

}  // namespace

RowChain RowChain::Of(std::string path, const proto::Manifest& manifest) {
  RowChain chain{std::move(path)};
  *chain.manifest.mutable_run()->mutable_tables() = manifest.run().tables();
  *chain.manifest.mutable_row_files() = manifest.row_files();
  return chain;
}

bool RowChain::IsWorthExtending() const {
  uint64_t stored = 0;
  uint64_t living = 0;
  for (const proto::Manifest::RowFile& file : manifest.row_files()) stored += file.records();
  for (const proto::TableState& table : manifest.run().tables())
    living += table.rows() + table.counted();
  return !path.empty() && NextLayer() < kMostLayers && stored <= 2 * living;
}

uint32_t RowChain::NextLayer() const {
  uint32_t next = 0;
  for (const proto::Manifest::RowFile& file : manifest.row_files())
    next = std::max(next, file.layer() + 1);
  return next;
}

std::vector<uint32_t> RowChain::Steps() const {
  std::vector<uint32_t> steps;
  for (const proto::TableState& table : manifest.run().tables()) steps.push_back(table.steps());
  return steps;
}

}  // namespace gradwire
