#ifndef GRADWIRE_CC_DEVICE_DRIVER_H_
#define GRADWIRE_CC_DEVICE_DRIVER_H_

#include <c10/core/Device.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace gradwire {

// Runs PTX through NVIDIA's driver, which it finds at run time. So neither the build nor the user
// needs the CUDA toolkit. Safe for concurrent use.
class Driver {
 public:
  // A loaded kernel, for one device. It lasts as long as the process.
  struct Kernel {
    void* context;
    void* function;
  };

  // Returns the function that has this name in the driver or in LibTorch's CUDA build, or null.
  using Symbols = void* (*)(const char* name);

  // Returns FailedPrecondition, with the cause, if such devices have no driver here.
  static absl::StatusOr<Driver*> For(c10::DeviceType type);

  // Gives another type of device a driver, as the simulated backend does.
  static void Register(c10::DeviceType type, Symbols symbols);

  // Returns an entry of `ptx`, which must last as long as the process. The first call for a device
  // has the driver compile the text.
  absl::StatusOr<Kernel> Load(c10::Device device, const char* ptx, const std::string& entry);

  // Starts a kernel on the current stream of `device`. Throws if the driver refuses.
  void Launch(c10::Device device, Kernel kernel, uint32_t blocks, uint32_t threads,
              void** arguments) const;

 private:
  struct Calls;

  explicit Driver(const Calls& calls) : calls_(calls) {}

  static absl::StatusOr<Driver*> Open(Symbols symbols);

  const Calls& calls_;
  absl::Mutex mutex_;
  // The context and the module.
  std::map<std::pair<c10::DeviceIndex, const char*>, std::pair<void*, void*>> modules_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_DEVICE_DRIVER_H_
