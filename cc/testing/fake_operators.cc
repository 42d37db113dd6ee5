
#include "cc/testing/fake_operators.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/ForeachUtils.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "cc/device/fence.h"
#include "cc/testing/fake_timeline.h"

namespace gradwire::testing {
namespace {

using Work = Timeline::Work;

// LibTorch's registries hold plain functions, so the backend's state is global.
c10::DeviceType fake_type;

// The copies that take an operator to the CPU and back are not the program's.
thread_local bool is_simulating = false;

void FreePinned(void* memory) { c10::free_cpu(memory); }

struct PinnedAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, FreePinned, at::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

c10::DispatchKey FakeKey() {
  return c10::computeDispatchKey(at::kFloat, at::kStrided, c10::Device(fake_type, 0));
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
  return at::from_blob(Timeline::OnHost(tensor.data_ptr()), tensor.sizes(), tensor.strides(),
                       at::TensorOptions(tensor.dtype()));
}

void Synchronize(c10::Stream stream) { Timeline::Get().Wait(Timeline::Get().Record(stream)); }

// As on CUDA, a copy between devices runs on the source's stream, and is ordered with the target's.
at::Tensor& Copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (to.numel() == 0) return to;
  OnHost(to).copy_(OnHost(from));
  if (is_simulating) return to;
  Timeline& timeline = Timeline::Get();
  const c10::Stream stream = CurrentStream(from.is_cpu() ? to.device() : from.device());
  const auto bytes = static_cast<int64_t>(to.nbytes());
  if (to.device() == from.device()) {
    timeline.Give(stream, Work::kLaunch, 1, {from.data_ptr()}, {to.data_ptr()});
  } else if (!to.is_cpu() && !from.is_cpu()) {
    const c10::Stream target = CurrentStream(to.device());
    timeline.HoldBack(stream, timeline.Record(target));
    timeline.Give(stream, Work::kCopyBetween, bytes, {from.data_ptr()}, {to.data_ptr()});
    timeline.HoldBack(target, timeline.Record(stream));
  } else {
    to.is_cpu() ? timeline.Give(stream, Work::kCopyToHost, bytes, {from.data_ptr()}, {})
                : timeline.Give(stream, Work::kCopyFromHost, bytes, {}, {to.data_ptr()});
    const at::Tensor& host = to.is_cpu() ? to : from;
    const bool is_pinned = host.storage().data_ptr().get_deleter() == FreePinned &&
                           to.dtype() == from.dtype() && host.is_non_overlapping_and_dense();
    if (!is_pinned) timeline.Note(&DeviceCounts::pageable_copies);
    if (!is_pinned || !non_blocking) {
      Synchronize(stream);
    } else if (to.is_cpu()) {
      timeline.DeliverLater(stream, to, to.clone());
    }
  }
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

// The tensors of one call.
struct Arguments {
  void Add(const c10::IValue& value, bool is_written) {
    if (value.isTensor()) Add(value.toTensor(), is_written);
    if (!value.isTensorList()) return;
    const std::vector<at::Tensor> list = value.toTensorVector();
    for (const at::Tensor& tensor : list) Add(tensor, is_written);
    if (!list.empty()) lists.push_back(list);
  }

  void Add(const at::Tensor& tensor, bool is_written) {
    if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0)) return;
    if (!device) device = tensor.device();
    TORCH_CHECK(*device == tensor.device(),
                "Expected all tensors to be on the same device, but found ", *device, " and ",
                tensor.device());
    (is_written ? writes : reads).push_back(tensor.numel() > 0 ? tensor.data_ptr() : nullptr);
  }

  std::optional<c10::Device> device;
  std::vector<std::vector<at::Tensor>> lists;
  std::vector<const void*> reads;
  std::vector<const void*> writes;
};

int64_t LaunchesOf(const std::string& name, const std::vector<std::vector<at::Tensor>>& lists) {
  std::vector<at::TensorList> spans(lists.begin(), lists.end());
  if (absl::StartsWith(name, "aten::_fused_")) {
    // Adam's last list is of its counts.
    if (absl::StrContains(name, "adam")) spans.pop_back();
    TORCH_CHECK(at::native::check_fast_path_restrictions(spans), name,
                " needs tensors that are alike");
  }
  if (!absl::StartsWith(name, "aten::_foreach_")) return 1;
  const bool is_fast =
      at::native::_check_tensors_share_device_and_dtype(spans, name == "aten::_foreach_copy_") &&
      at::native::_check_tensors_share_sizes_and_strides(spans);
  return is_fast ? 1 : static_cast<int64_t>(spans[0].size());
}

// Runs any other operator on the host, if all its tensors are on one device.
void Simulate(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  // They must outlive the call to the Timeline.
  const std::vector<c10::IValue> given = torch::jit::last(*stack, schema.arguments().size()).vec();
  Arguments arguments;
  for (size_t i = 0; i < given.size(); ++i) {
    const c10::AliasInfo* alias = schema.arguments()[i].alias_info();
    arguments.Add(given[i], alias != nullptr && alias->isWrite());
  }
  if (is_simulating || !arguments.device) {
    at::native::cpu_fallback(op, stack);
    return;
  }
  const c10::Stream stream = CurrentStream(*arguments.device);
  Timeline::Get().Give(stream, Work::kLaunch, LaunchesOf(schema.name(), arguments.lists),
                       arguments.reads, arguments.writes);
  is_simulating = true;
  const absl::Cleanup done = [] { is_simulating = false; };
  at::native::cpu_fallback(op, stack);
  Arguments results;
  bool is_for_host = schema.name() == "aten::nonzero" || schema.name() == "aten::masked_select";
  for (const c10::IValue& result : torch::jit::last(*stack, schema.returns().size())) {
    results.Add(result, /*is_written=*/true);
    is_for_host |= !result.isTensor() && !result.isTensorList();
  }
  Timeline::Get().Give(stream, Work::kLaunch, 0, {}, results.writes);
  if (is_for_host) Synchronize(stream);
}

}  // namespace

// The registrations last as long as the process.
void RegisterFakeOperators(c10::DeviceType type) {
  fake_type = type;
  static auto* const kernels =
      new torch::Library(torch::Library::IMPL, "aten", FakeKey(), __FILE__, __LINE__);
  kernels->impl("empty.memory_format", Empty);
  kernels->impl("empty_strided", EmptyStrided);
  kernels->impl("copy_", Copy);
  kernels->impl("_copy_from_and_resize", CopyAndResize);
  kernels->impl("as_strided", AsStrided);
  kernels->impl("view", at::native::view);
  kernels->impl("_reshape_alias", at::native::_reshape_alias);
  // These would otherwise become loops before they reach a backend.
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!absl::StartsWith(op.name, "aten::_foreach_")) continue;
    const std::string name = op.overload_name.empty() ? op.name : op.name + "." + op.overload_name;
    kernels->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&Simulate>());
  }
  static auto* const rest =
      new torch::Library(torch::Library::IMPL, "_", FakeKey(), __FILE__, __LINE__);
  rest->fallback(torch::CppFunction::makeFromBoxedFunction<&Simulate>());
}

c10::Allocator* FakePinnedAllocator() {
  static absl::NoDestructor<PinnedAllocator> allocator;
  return allocator.get();
}

}  // namespace gradwire::testing
