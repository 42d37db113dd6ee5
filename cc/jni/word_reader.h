#ifndef GRADWIRE_CC_JNI_WORD_READER_H_
#define GRADWIRE_CC_JNI_WORD_READER_H_

#include <ATen/core/Tensor.h>
#include <jni.h>

#include <cstddef>
#include <string>
#include <vector>

#include "cc/jni/module_buffers.h"
#include "cc/local/model_tensor.h"
#include "cc/tensor/kinds.h"

namespace gradwire::jni {

// Reads what dev.gradwire.internal.jni.Words wrote. Reading the like again allocates nothing,
// unless it has buffers or a model. Reading past the end throws. Not safe for concurrent use.
class WordReader {
 public:
  void Start(jlongArray words, jint length);

  // Lets go of the tensors, which ends the life of every span.
  void Finish();

  bool AtEnd() const { return next_ == words_.size(); }
  jlong Word() { return words_.at(next_++); }

  // Reads a count, and that many tensor handles.
  TensorSpan Tensors();

  // Reads what dev.gradwire.internal.jni.ModelWords wrote for these names.
  std::vector<ModelTensor> Model(const std::vector<std::string>& names);

  // Reads what dev.gradwire.internal.jni.Buffers wrote. Only a module's buffers have names. Call it
  // once.
  ModelSpan Buffers();

 private:
  std::string Text();
  void AddArrays(std::string name, jlong id, bool is_buffer, std::vector<ModelTensor>& model);

  std::vector<jlong> words_;
  size_t next_ = 0;
  std::vector<at::Tensor> tensors_;
  std::vector<ModelTensor> buffers_;
  ModuleBuffers modules_;
};

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_WORD_READER_H_
