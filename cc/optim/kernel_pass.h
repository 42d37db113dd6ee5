#ifndef GRADWIRE_CC_OPTIM_KERNEL_PASS_H_
#define GRADWIRE_CC_OPTIM_KERNEL_PASS_H_

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cc/device/driver.h"
#include "cc/device/kernel_table.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/update.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/square_sums.h"

namespace gradwire {

// Updates all the parameters of a device in one launch of Gradwire's own kernel, which sums the
// replicas, updates, writes every replica and clears. It has no temporaries, and never waits for a
// device. The variable GRADWIRE_GPU_KERNEL says whether it is used. Not safe for concurrent use.
class KernelPass {
 public:
  // For the algorithm of this optimizer.
  explicit KernelPass(const Optimizer& optimizer);

  // Whether the kernel is on, and can run `update`. The first call for a device loads it there, and
  // throws if the variable asks for what cannot be had.
  bool Takes(const Update& update);

  // Forgets what was added.
  void Reset();

  // Adds an update that Takes accepts, with a `state` and a `master` as in KernelTable. Its tensors
  // must stay as they are until Run returns. `position` stands for it in StartSquareSums.
  void Add(const Update& update, TensorSpan state, const at::Tensor& master, size_t position);

  // Starts to sum the squares of each parameter's gradient. Throws what ATen does.
  std::vector<SquareSums::Started> StartSquareSums();

  // Applies update number `count` to all that was added. Throws what ATen does.
  void Run(const Optimizer& optimizer, int64_t count, const Gate& gate);

 private:
  struct Card {
    template <class... Arguments>
    void Launch(Driver::Kernel kernel, uint32_t blocks, Arguments... arguments) const;

    at::Device device;
    // Null if ATen has the work of this device.
    Driver* driver = nullptr;
    Driver::Kernel update{};
    Driver::Kernel square_tiles{};
    Driver::Kernel sum_tiles{};
    KernelTable table;
    std::vector<size_t> positions;
  };

  Card& CardOf(at::Device device);
  absl::Status Load(Card& card) const;

  const std::string entry_;
  std::deque<Card> cards_;
  std::vector<c10::TensorImpl*> written_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_KERNEL_PASS_H_
