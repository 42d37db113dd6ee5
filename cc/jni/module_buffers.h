#ifndef GRADWIRE_CC_JNI_MODULE_BUFFERS_H_
#define GRADWIRE_CC_JNI_MODULE_BUFFERS_H_

#include <ATen/core/Tensor.h>
#include <jni.h>

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cc/local/model_tensor.h"

namespace gradwire::jni {

// The buffers of the TorchScript modules behind PtSymbolBlocks, of which DJL itself shows only the
// parameters. It hands out tensors that are safe to write to, though a forward pass may assign a
// buffer anything: its input, another buffer, or None. Not safe for concurrent use.
class ModuleBuffers {
 public:
  ModuleBuffers();
  ~ModuleBuffers();

  // Adds the module's buffers, each with `prefix` before its name. An empty tensor stands in for
  // one that is None.
  void Add(jlong module, const std::string& prefix, std::vector<ModelTensor>& model);

  // Gives the modules what has become of the stand-ins since, and lets go of them.
  void Finish();

 private:
  struct Optional;
  using Seen = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  // A module and the number of its attribute. One module can have several names.
  using Place = std::pair<const void*, size_t>;

  // The tensor that each had at the last call.
  std::map<Place, Seen> seen_;
  std::map<Place, std::unique_ptr<Optional>> optionals_;
};

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_MODULE_BUFFERS_H_
