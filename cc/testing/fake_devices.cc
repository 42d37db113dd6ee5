#include "cc/testing/fake_devices.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <optional>
#include <vector>

namespace gradwire::testing {
namespace {

// LibTorch's registries hold plain functions, so the backend's state is global.
c10::DeviceType fake_type;
thread_local c10::DeviceIndex current_index = 0;

c10::Device CurrentDevice() { return {fake_type, current_index}; }

class Guard : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return fake_type; }
  c10::Device getDevice() const override { return CurrentDevice(); }
  c10::DeviceIndex deviceCount() const noexcept override { return kFakeDeviceCount; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_index = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device old = getDevice();
    setDevice(device);
    return old;
  }
  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};

class Allocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, c10::free_cpu, CurrentDevice()};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

class Hooks : public at::PrivateUse1HooksInterface {
 public:
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

c10::DispatchKey FakeKey() {
  return c10::computeDispatchKey(at::kFloat, at::kStrided, CurrentDevice());
}

at::Tensor EmptyStrided(at::IntArrayRef size, at::IntArrayRef stride,
                        std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                        std::optional<at::Device> device, std::optional<bool> /*pin*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, stride, c10::GetAllocator(fake_type),
                                           c10::DispatchKeySet(FakeKey()),
                                           type.value_or(at::kFloat));
}

at::Tensor Empty(at::IntArrayRef size, std::optional<at::ScalarType> type,
                 std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                 std::optional<bool> /*pin*/, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, c10::GetAllocator(fake_type),
                                   c10::DispatchKeySet(FakeKey()), type.value_or(at::kFloat),
                                   format);
}

at::Tensor AsStrided(const at::Tensor& self, at::IntArrayRef size, at::IntArrayRef stride,
                     std::optional<int64_t> offset) {
  at::Tensor view = at::native::_reshape_alias(self, size, stride);
  if (offset) view.unsafeGetTensorImpl()->set_storage_offset(*offset);
  return view;
}

at::Tensor OnHost(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       at::TensorOptions(tensor.dtype()));
}

at::Tensor& Copy(at::Tensor& to, const at::Tensor& from, bool /*non_blocking*/) {
  OnHost(to).copy_(OnHost(from));
  return to;
}

at::Tensor CopyAndResize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    to.unsafeGetTensorImpl()->shallow_copy_from(
        Empty(from.sizes(), to.scalar_type(), {}, to.device(), {}, {}).getIntrusivePtr());
  }
  OnHost(to).copy_(OnHost(from));
  return to;
}

// Runs any other operator on the host, if all its tensors are on one device.
void Fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  std::optional<c10::Device> device;
  const auto check = [&](const at::Tensor& tensor) {
    if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0)) return;
    if (!device) device = tensor.device();
    TORCH_CHECK(*device == tensor.device(),
                "Expected all tensors to be on the same device, but found ", *device, " and ",
                tensor.device(), " in ", op.schema().name());
  };
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (argument.isTensor()) check(argument.toTensor());
    if (!argument.isTensorList()) continue;
    for (const at::Tensor& tensor : argument.toTensorVector()) check(tensor);
  }
  at::native::cpu_fallback(op, stack);
}

}  // namespace

// The registrations last as long as the process.
void RegisterFakeDevices(c10::DeviceType type) {
  fake_type = type;
  const c10::impl::DeviceGuardImplRegistrar guard(type, new Guard);
  c10::SetAllocator(type, new Allocator);
  if (type == c10::kPrivateUse1) at::RegisterPrivateUse1HooksInterface(new Hooks);

  static auto* const kernels =
      new torch::Library(torch::Library::IMPL, "aten", FakeKey(), __FILE__, __LINE__);
  kernels->impl("empty.memory_format", Empty);
  kernels->impl("empty_strided", EmptyStrided);
  kernels->impl("copy_", Copy);
  kernels->impl("_copy_from_and_resize", CopyAndResize);
  kernels->impl("as_strided", AsStrided);
  kernels->impl("view", at::native::view);
  kernels->impl("_reshape_alias", at::native::_reshape_alias);

  static auto* const rest =
      new torch::Library(torch::Library::IMPL, "_", FakeKey(), __FILE__, __LINE__);
  rest->fallback(torch::CppFunction::makeFromBoxedFunction<&Fallback>());
}

c10::Device FakeDevice(int index) {
  [[maybe_unused]] static const bool registered = (RegisterFakeDevices(c10::kPrivateUse1), true);
  return {c10::kPrivateUse1, static_cast<c10::DeviceIndex>(index)};
}

}  // namespace gradwire::testing
