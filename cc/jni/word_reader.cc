#include "cc/jni/word_reader.h"

#include "absl/base/prefetch.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/module_buffers.h"

namespace gradwire::jni {

void WordReader::Start(JNIEnv* env, jlongArray words, jint length) {
  words_.resize(length);
  env->GetLongArrayRegion(words, 0, length, words_.data());
  // Most words are handles, and prefetching any other does no harm.
  for (const jlong word : words_) absl::PrefetchToLocalCache(&FromHandle<char>(word));
  next_ = 0;
  tensors_.reserve(length);  // So that the spans stay valid.
}

void WordReader::Finish() {
  tensors_.clear();
  buffers_.clear();
}

TensorSpan WordReader::Tensors() {
  const jlong count = Word();
  for (jlong i = 0; i < count; ++i) tensors_.push_back(FromHandle<at::Tensor>(Word()));
  return TensorSpan(tensors_).last(count);
}

TensorSpan WordReader::Buffers() {
  const TensorSpan arrays = Tensors();
  buffers_.assign(arrays.begin(), arrays.end());
  for (jlong modules = Word(); modules > 0; --modules) {
    for (const auto& [name, buffer] : ModuleBuffers(Word())) buffers_.push_back(buffer);
  }
  return buffers_;
}

}  // namespace gradwire::jni
