#include "cc/jni/module_buffers.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/api/module.h>

#include "absl/strings/str_cat.h"
#include "cc/jni/jvm.h"

namespace gradwire::jni {
namespace {

bool StandsForNone(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kByte && tensor.sizes().equals({0});
}

bool IsShared(const at::Tensor& held_by_module) {
  return held_by_module.use_count() > 1 ||
         (held_by_module.has_storage() && held_by_module.storage().use_count() > 1);
}

// Returns the attribute, or an undefined tensor for None. It was `before` at any last call.
at::Tensor SafeToWrite(c10::ivalue::Object& object, size_t slot, const c10::TensorImpl* before) {
  if (!object.getSlot(slot).isTensor() || !object.getSlot(slot).toTensor().defined()) return {};
  const at::Tensor& held = object.getSlot(slot).toTensor();
  const c10::InferenceMode mode(held.is_inference());
  if (before != nullptr && before != held.unsafeGetTensorImpl() && IsShared(held)) {
    // To write to it would change the batch, a weight or another buffer.
    object.setSlot(slot, held.clone());
  } else if (before == nullptr && held.use_count() > 1 && !held.requires_grad()) {
    // Buffers that start as one tensor still share its memory, but can now be parted.
    object.setSlot(slot, held.detach());
  }
  return object.getSlot(slot).toTensor();
}

at::Tensor OrStandIn(const at::Tensor& buffer) {
  return buffer.defined() ? buffer : at::empty({0}, at::kByte);
}

}  // namespace

// A buffer that may be None.
struct ModuleBuffers::Optional {
  c10::intrusive_ptr<c10::ivalue::Object> module;
  size_t slot;
  at::Tensor value;
};

ModuleBuffers::ModuleBuffers() = default;
ModuleBuffers::~ModuleBuffers() = default;

void ModuleBuffers::Add(jlong module, const std::string& prefix, std::vector<ModelTensor>& model) {
  const c10::NoGradGuard no_grad;
  for (const auto& [path, part] : FromHandle<torch::jit::Module>(module).named_modules()) {
    const c10::intrusive_ptr<c10::ivalue::Object> object = part._ivalue();
    const c10::ClassTypePtr type = object->type();
    const std::string stem = absl::StrCat(prefix, path, path.empty() ? "" : ".");
    for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
      if (!type->is_buffer(slot)) continue;
      const Place place(object.get(), slot);
      const auto before = seen_.find(place);
      at::Tensor buffer = SafeToWrite(
          *object, slot, before == seen_.end() ? nullptr : before->second._unsafe_get_target());
      if (type->getAttribute(slot)->kind() == c10::TypeKind::OptionalType) {
        std::unique_ptr<Optional>& optional = optionals_[place];
        if (!optional)
          optional = std::make_unique<Optional>(Optional{object, slot, OrStandIn(buffer)});
        buffer = optional->value;
      }
      if (!buffer.defined()) continue;
      seen_.insert_or_assign(place, Seen(buffer.getIntrusivePtr()));
      model.push_back({stem + type->getAttributeName(slot),
                       {std::move(buffer)},
                       std::nullopt,
                       /*is_buffer=*/true});
    }
  }
}

void ModuleBuffers::Finish() {
  for (const auto& [place, optional] : std::exchange(optionals_, {})) {
    optional->module->setSlot(optional->slot, StandsForNone(optional->value)
                                                  ? c10::IValue()
                                                  : c10::IValue(optional->value));
  }
}

}  // namespace gradwire::jni
