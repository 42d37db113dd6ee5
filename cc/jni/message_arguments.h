#ifndef GRADWIRE_CC_JNI_MESSAGE_ARGUMENTS_H_
#define GRADWIRE_CC_JNI_MESSAGE_ARGUMENTS_H_

#include <jni.h>

#include <cstddef>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/jni/jni_support.h"
#include "cc/tensor/read_limits.h"

namespace gradwire::jni {

// A Java array's own memory. No JNI call may be made while it is held.
class PinnedBytes {
 public:
  // `mode` is 0 to keep what is written, or JNI_ABORT.
  PinnedBytes(JNIEnv* env, jbyteArray array, jint mode)
      : env_(env),
        array_(array),
        mode_(mode),
        size_(env->GetArrayLength(array)),
        data_(static_cast<char*>(env->GetPrimitiveArrayCritical(array, nullptr))) {
    if (data_ == nullptr) throw std::bad_alloc();
  }
  ~PinnedBytes() { env_->ReleasePrimitiveArrayCritical(array_, data_, mode_); }

  PinnedBytes(const PinnedBytes&) = delete;
  PinnedBytes& operator=(const PinnedBytes&) = delete;

  absl::Span<char> span() const { return {data_, size_}; }
  absl::string_view view() const { return {data_, size_}; }

 private:
  JNIEnv* const env_;
  jbyteArray array_;
  const jint mode_;
  const size_t size_;
  char* const data_;
};

// Reads dev.gradwire.ReadLimits.toWords.
inline ReadLimits ToLimits(JNIEnv* env, jlongArray array) {
  const std::vector<jlong> words = ToLongs(env, array);
  ReadLimits limits;
  if (words.at(0) >= 0) limits.max_bytes = words[0];
  if (words.at(1) >= 0) limits.max_tensors = words[1];
  if (words.at(2) >= 0) limits.max_header_bytes = words[2];
  return limits;
}

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_MESSAGE_ARGUMENTS_H_
