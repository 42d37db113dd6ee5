#ifndef GRADWIRE_CC_OPTIM_ROW_PASS_H_
#define GRADWIRE_CC_OPTIM_ROW_PASS_H_

#include <cstdint>
#include <vector>

#include "cc/optim/optimizer.h"
#include "cc/optim/parameter_state.h"
#include "cc/optim/update.h"

namespace gradwire {

// Updates some rows of whole matrices, each on its own device. It copies those rows out, has
// AtenPass update them, and gives them to every replica. Not safe for concurrent use.
class RowPass {
 public:
  void Reset() { items_.clear(); }

  // Adds an update that has `rows`. Its tensors and `state` must last until Run returns.
  void Add(const Update& update, const ParameterState& state) {
    items_.push_back({update, &state});
  }

  // Applies update number `count` to all that was added. Throws what ATen does.
  void Run(const Optimizer& optimizer, int64_t count) const;

 private:
  struct Item {
    Update update;
    const ParameterState* state;
  };

  std::vector<Item> items_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_ROW_PASS_H_
