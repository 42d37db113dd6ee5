#ifndef GRADWIRE_CC_OPTIM_GPU_UPDATE_H_
#define GRADWIRE_CC_OPTIM_GPU_UPDATE_H_

#include <cstddef>
#include <optional>
#include <tuple>
#include <utility>

#include "cc/device/kernel.h"
#include "cc/device/kernel_layout.h"
#include "cc/optim/formula.h"

namespace gradwire::kernel {

// The body of an algorithm's kernel, with a block for each tile; see device/kernel.h.
template <class Block, class Algorithm>
void Update(const Block& block, const Table& table, const Step& given, const Algorithm& algorithm) {
  const Tile<Block> tile(block, table);
  const bool skip = given.skip != 0 && *Block::template At<const float>(given.skip) != 0;
  const double rescale =
      given.rescale * (given.factor != 0 ? *Block::template At<const double>(given.factor) : 1);
  const StepSettings step{
      __builtin_isnan(tile.row.rate) != 0 ? given.rate : tile.row.rate,
      given.correction,
      given.epsilon_scale,
      rescale == 1 ? std::nullopt : std::optional(rescale),
      given.clip < 0 ? std::nullopt : std::optional(given.clip),
      given.weight_decay == 0 ? std::nullopt : std::optional(given.weight_decay)};
  algorithm.Formula([&](auto names, const auto& update) {
    UpdateTile(
        block, tile, skip, [&](auto&... values) { update(step, values...); },
        std::make_index_sequence<std::tuple_size_v<decltype(names)>>());
  });
}

}  // namespace gradwire::kernel

#endif  // GRADWIRE_CC_OPTIM_GPU_UPDATE_H_
