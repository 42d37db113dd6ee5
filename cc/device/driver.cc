#include "cc/device/driver.h"

#include <c10/core/Stream.h>
#include <dlfcn.h>

#include <memory>
#include <stdexcept>
#include <type_traits>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/device/fence.h"

namespace gradwire {
namespace {

// DJL loads LibTorch's libraries privately, so they are asked for by name.
void* CudaSymbol(const char* name) {
  void* const library = absl::StartsWith(name, "cu")
                            ? dlopen("libcuda.so.1", RTLD_NOW)
                            : dlopen("libc10_cuda.so", RTLD_NOW | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

struct Registry {
  absl::Mutex mutex;
  std::map<c10::DeviceType, Driver::Symbols> symbols ABSL_GUARDED_BY(mutex) = {
      {c10::kCUDA, CudaSymbol}};
  std::map<c10::DeviceType, Driver*> drivers ABSL_GUARDED_BY(mutex);
};

Registry& TheRegistry() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

}  // namespace

// The driver's functions return 0 or the number of an error. Its handles are pointers.
struct Driver::Calls {
  absl::Status Check(const char* doing, int error) const {
    if (error == 0) return absl::OkStatus();
    const char* name = nullptr;
    error_name(error, &name);
    return absl::FailedPreconditionError(absl::StrCat(
        "the GPU's driver could not ", doing, ": ", name != nullptr ? name : "", " (", error, ")"));
  }

  // The program's own current context, if it has one, comes back afterwards.
  template <class Call>
  absl::Status InContext(void* context, const char* doing, Call call) const {
    GRADWIRE_RETURN_IF_ERROR(Check("enter the device's context", push_context(context)));
    const absl::Cleanup leave = [&] { pop_context(&context); };
    return Check(doing, call());
  }

  int (*init)(unsigned flags);
  int (*error_name)(int error, const char** name);
  int (*get_device)(int* device, int ordinal);
  int (*retain_primary_context)(void** context, int device);
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
  int (*load_module)(void** module, const void* image);
  int (*get_function)(void** function, void* module, const char* name);
  int (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** arguments, void** extra);
  // c10::cuda::CUDAStream::stream(). That class holds nothing but a c10::Stream.
  void* (*native_stream)(const c10::Stream* stream);
};

absl::StatusOr<Driver*> Driver::For(c10::DeviceType type) {
  Registry& registry = TheRegistry();
  const absl::MutexLock lock(&registry.mutex);
  const auto symbols = registry.symbols.find(type);
  if (symbols == registry.symbols.end())
    return absl::FailedPreconditionError("it is not an NVIDIA GPU");
  Driver*& driver = registry.drivers[type];
  if (driver == nullptr) {
    GRADWIRE_ASSIGN_OR_RETURN(driver, Open(symbols->second));
  }
  return driver;
}

void Driver::Register(c10::DeviceType type, Symbols symbols) {
  Registry& registry = TheRegistry();
  const absl::MutexLock lock(&registry.mutex);
  registry.symbols[type] = symbols;
  registry.drivers.erase(type);
}

absl::StatusOr<Driver*> Driver::Open(Symbols symbols) {
  auto calls = std::make_unique<Calls>();
  absl::Status status;
  const auto find = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(symbols(name));
    if (function != nullptr) return;
    status.Update(absl::FailedPreconditionError(
        absl::StrCat("neither libcuda.so.1 nor libc10_cuda.so has the function ", name)));
  };
  find(calls->init, "cuInit");
  find(calls->error_name, "cuGetErrorName");
  find(calls->get_device, "cuDeviceGet");
  find(calls->retain_primary_context, "cuDevicePrimaryCtxRetain");
  find(calls->push_context, "cuCtxPushCurrent_v2");
  find(calls->pop_context, "cuCtxPopCurrent_v2");
  find(calls->load_module, "cuModuleLoadData");
  find(calls->get_function, "cuModuleGetFunction");
  find(calls->launch, "cuLaunchKernel");
  find(calls->native_stream, "_ZNK3c104cuda10CUDAStream6streamEv");
  GRADWIRE_RETURN_IF_ERROR(status);
  GRADWIRE_RETURN_IF_ERROR(calls->Check("start", calls->init(0)));
  return new Driver(*calls.release());
}

absl::StatusOr<Driver::Kernel> Driver::Load(c10::Device device, const char* ptx,
                                            const std::string& entry) {
  const absl::MutexLock lock(&mutex_);
  std::pair<void*, void*>& loaded = modules_[{device.index(), ptx}];
  void*& context = loaded.first;
  void*& module = loaded.second;
  if (context == nullptr) {
    int handle = 0;
    GRADWIRE_RETURN_IF_ERROR(
        calls_.Check("find the device", calls_.get_device(&handle, device.index())));
    // The primary context is the one in which LibTorch has its memory and streams.
    GRADWIRE_RETURN_IF_ERROR(
        calls_.Check("open the device", calls_.retain_primary_context(&context, handle)));
  }
  if (module == nullptr) {
    GRADWIRE_RETURN_IF_ERROR(calls_.InContext(context, "compile the kernel",
                                              [&] { return calls_.load_module(&module, ptx); }));
  }
  Kernel kernel{context, nullptr};
  GRADWIRE_RETURN_IF_ERROR(calls_.InContext(context, "find the kernel", [&] {
    return calls_.get_function(&kernel.function, module, entry.c_str());
  }));
  return kernel;
}

void Driver::Launch(c10::Device device, Kernel kernel, uint32_t blocks, uint32_t threads,
                    void** arguments) const {
  const c10::Stream stream = CurrentStream(device);
  const absl::Status status = calls_.InContext(kernel.context, "launch the kernel", [&] {
    return calls_.launch(kernel.function, blocks, 1, 1, threads, 1, 1, /*shared_bytes=*/0,
                         calls_.native_stream(&stream), arguments, /*extra=*/nullptr);
  });
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace gradwire
