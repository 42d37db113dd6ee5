// The entry points of Gradwire's GPU kernels. The build compiles this file to PTX, with Clang and
// with none of CUDA's own headers or libraries.

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

// The project's headers then need no marks of their own. The others must come before this.
#pragma clang force_cuda_host_device begin
#include "cc/device/kernel.h"
#include "cc/optim/catalog.h"
#include "cc/optim/gpu_update.h"

namespace gradwire::kernel {

struct GpuBlock {
  template <class Function>
  void Each(Function function) const {
    function(__nvvm_read_ptx_sreg_tid_x());
  }

  void Synchronize() const { __syncthreads(); }

  // Address space 1 is the device's memory, which has loads of its own.
  template <class T>
  static T* At(Address address) {
    return (T*)reinterpret_cast<__attribute__((address_space(1))) T*>(address);
  }

  double* shared = nullptr;
  uint32_t index = __nvvm_read_ptx_sreg_ctaid_x();
};

#pragma clang force_cuda_host_device end

// Three blocks at a time keep enough loads in flight, and leave each thread 80 registers.
#define GRADWIRE_KERNEL extern "C" __attribute__((global, launch_bounds(kThreads, 3))) void

GRADWIRE_KERNEL SquareTiles(Table table, Address by_tile) {
  __attribute__((shared)) double sums[kThreads];
  SquareTiles(GpuBlock{sums}, table, by_tile);
}

GRADWIRE_KERNEL SumTiles(Table table, Address by_tile, Address by_row) {
  __attribute__((shared)) double sums[kThreads];
  SumTiles(GpuBlock{sums}, table, by_tile, by_row);
}

}  // namespace gradwire::kernel

#define GRADWIRE_EACH_FORMULA(Algorithm)                                           \
  namespace gradwire::kernel {                                                     \
  GRADWIRE_KERNEL Update##Algorithm(Table table, Step step, Algorithm algorithm) { \
    Update(GpuBlock(), table, step, algorithm);                                    \
  }                                                                                \
  }

#include "cc/optim/each_formula.h"
