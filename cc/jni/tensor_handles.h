#ifndef GRADWIRE_CC_JNI_TENSOR_HANDLES_H_
#define GRADWIRE_CC_JNI_TENSOR_HANDLES_H_

// DJL's handle for an array is a pointer to an at::Tensor on the heap.

#include <ATen/core/Tensor.h>
#include <jni.h>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "cc/jni/jni_support.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire::jni {

inline std::vector<at::Tensor> ToTensors(JNIEnv* env, jlongArray handles) {
  std::vector<at::Tensor> tensors;
  for (const jlong handle : ToLongs(env, handles))
    tensors.push_back(FromHandle<at::Tensor>(handle));
  return tensors;
}

// The Java array that is given the handle owns it.
inline jlong NewHandle(at::Tensor tensor) { return ToHandle(new at::Tensor(std::move(tensor))); }

// Returns null, with a Java exception pending, if the JVM is out of memory.
inline jlongArray NewHandles(JNIEnv* env, const std::vector<at::Tensor>& tensors) {
  const auto size = static_cast<jsize>(tensors.size());
  jlongArray handles = env->NewLongArray(size);
  for (jsize i = 0; handles != nullptr && i < size; ++i) {
    const jlong handle = NewHandle(tensors[i]);
    env->SetLongArrayRegion(handles, i, 1, &handle);
  }
  return handles;
}

inline TensorMap ToTensorMap(JNIEnv* env, jobjectArray names, jlongArray handles) {
  const std::vector<at::Tensor> tensors = ToTensors(env, handles);
  TensorMap named;
  size_t next = 0;
  for (const std::string& name : ToStrings(env, names)) named[name] = tensors.at(next++);
  return named;
}

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_TENSOR_HANDLES_H_
