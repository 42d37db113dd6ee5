
#include "cc/testing/fake_driver.h"

#include <c10/core/Stream.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/device/driver.h"
#include "cc/device/kernel.h"
#include "cc/kernels/flush_denormals.h"
#include "cc/optim/gpu_update.h"
#include "cc/optim/optimizer.h"
#include "cc/testing/fake_devices.h"

namespace gradwire::testing {
namespace {

using kernel::Address;

// The driver's own numbers.
constexpr int kInvalidValue = 1;
constexpr int kInvalidContext = 201;
constexpr int kNotFound = 500;

// A context is the place of its device in this.
std::array<char, kFakeDeviceCount> contexts;
thread_local char* current_context = nullptr;
// The addresses that the launch under way has used.
thread_local absl::flat_hash_set<Address>* touched = nullptr;

// Its threads take turns.
struct CpuBlock {
  template <class Function>
  void Each(Function function) const {
    for (uint32_t thread = 0; thread < kernel::kThreads; ++thread) function(thread);
  }

  void Synchronize() const {}

  template <class T>
  static T* At(Address address) {
    touched->insert(address);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return static_cast<T*>(Timeline::OnHost(reinterpret_cast<void*>(address)));
  }

  double* shared;
  uint32_t index;
};

using Body = void (*)(const CpuBlock& block, void** arguments);

template <class T>
const T& As(void* argument) {
  return *static_cast<T*>(argument);
}

std::map<std::string, Body>& Bodies() {
  static absl::NoDestructor<std::map<std::string, Body>> bodies({
      {"SquareTiles",
       [](const CpuBlock& block, void** given) {
         kernel::SquareTiles(block, As<kernel::Table>(given[0]), As<Address>(given[1]));
       }},
      {"SumTiles",
       [](const CpuBlock& block, void** given) {
         kernel::SumTiles(block, As<kernel::Table>(given[0]), As<Address>(given[1]),
                          As<Address>(given[2]));
       }},
  });
  return *bodies;
}

template <class... Algorithms>
void AddUpdates(const std::variant<Algorithms...>& /*any*/) {
  ((Bodies()[absl::StrCat("Update", Algorithms::kName)] =
        [](const CpuBlock& block, void** given) {
          kernel::Update(block, As<kernel::Table>(given[0]), As<kernel::Step>(given[1]),
                         As<Algorithms>(given[2]));
        }),
   ...);
}

int GetFunction(void** function, void* module, const char* name) {
  if (!absl::StrContains(static_cast<const char*>(module), absl::StrCat(".entry ", name, "(")))
    return kNotFound;
  *function = static_cast<void*>(&Bodies().at(name));
  return 0;
}

int Launch(void* function, unsigned blocks, unsigned /*grid_y*/, unsigned /*grid_z*/,
           unsigned threads, unsigned /*block_y*/, unsigned /*block_z*/, unsigned /*shared_bytes*/,
           void* handle, void** arguments, void** /*extra*/) {
  const auto stream = As<c10::Stream>(handle);
  if (current_context != &contexts[stream.device_index()]) return kInvalidContext;
  if (blocks == 0 || threads != kernel::kThreads) return kInvalidValue;
  const ScopedFlushDenormals flush;
  std::array<double, kernel::kThreads> shared{};
  absl::flat_hash_set<Address> used;
  touched = &used;
  for (uint32_t index = 0; index < blocks; ++index)
    As<Body>(function)({shared.data(), index}, arguments);
  touched = nullptr;
  std::vector<const void*> addresses;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  for (const Address address : used) addresses.push_back(reinterpret_cast<void*>(address));
  Timeline::Get().Give(stream, Timeline::Work::kLaunch, 1, {}, addresses);
  return 0;
}

void* Symbol(const char* name) {
  const auto of = [](auto* function) { return reinterpret_cast<void*>(function); };
  const std::map<std::string, void*> symbols = {
      {"cuInit", of(+[](unsigned /*flags*/) { return 0; })},
      {"cuGetErrorName", of(+[](int /*error*/, const char** text) {
         *text = "SIMULATED_ERROR";
         return 0;
       })},
      {"cuDeviceGet", of(+[](int* device, int ordinal) {
         *device = ordinal;
         return 0;
       })},
      {"cuDevicePrimaryCtxRetain", of(+[](void** context, int device) {
         *context = &contexts[device];
         return 0;
       })},
      {"cuCtxPushCurrent_v2", of(+[](void* context) {
         current_context = static_cast<char*>(context);
         return 0;
       })},
      {"cuCtxPopCurrent_v2", of(+[](void** context) {
         *context = std::exchange(current_context, nullptr);
         return 0;
       })},
      {"cuModuleLoadData", of(+[](void** module, const void* image) {
         *module = const_cast<void*>(image);
         return current_context == nullptr ? kInvalidContext : 0;
       })},
      {"cuModuleGetFunction", of(GetFunction)},
      {"cuLaunchKernel", of(Launch)},
      {"_ZNK3c104cuda10CUDAStream6streamEv",
       of(+[](const c10::Stream* stream) -> void* { return const_cast<c10::Stream*>(stream); })},
  };
  return symbols.at(name);
}

}  // namespace

void UseOwnKernel(bool on) {
  [[maybe_unused]] static const bool registered =
      (AddUpdates(AnyFormula()), Driver::Register(c10::kPrivateUse1, Symbol), true);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): a test calls this before it starts any thread.
  setenv("GRADWIRE_GPU_KERNEL", on ? "true" : "false", /*replace=*/1);
}

}  // namespace gradwire::testing
