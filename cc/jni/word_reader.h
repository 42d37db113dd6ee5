#ifndef GRADWIRE_CC_JNI_WORD_READER_H_
#define GRADWIRE_CC_JNI_WORD_READER_H_

#include <ATen/core/Tensor.h>
#include <jni.h>

#include <cstddef>
#include <vector>

#include "cc/tensor/kinds.h"

namespace gradwire::jni {

// Reads what dev.gradwire.Words wrote. Reading the like again allocates nothing,
// unless there are TorchScript modules. Reading past the end throws. Not safe for concurrent use.
class WordReader {
 public:
  void Start(JNIEnv* env, jlongArray words, jint length);

  // Lets go of the tensors, which ends the life of every span.
  void Finish();

  bool AtEnd() const { return next_ == words_.size(); }
  jlong Word() { return words_.at(next_++); }

  // Reads a count, and that many tensor handles.
  TensorSpan Tensors();

  // Reads tensors and then module handles, each with its count, and returns the
  // tensors with all the modules' buffers. Call it once.
  TensorSpan Buffers();

 private:
  std::vector<jlong> words_;
  size_t next_ = 0;
  std::vector<at::Tensor> tensors_;
  std::vector<at::Tensor> buffers_;
};

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_WORD_READER_H_
