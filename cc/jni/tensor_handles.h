#ifndef GRADWIRE_CC_JNI_TENSOR_HANDLES_H_
#define GRADWIRE_CC_JNI_TENSOR_HANDLES_H_

// DJL's handle for an array is a pointer to an at::Tensor on the heap.

#include <ATen/core/Tensor.h>
#include <jni.h>

#include <utility>
#include <vector>

#include "cc/jni/jni_support.h"

namespace gradwire::jni {

inline std::vector<at::Tensor> ToTensors(JNIEnv* env, jlongArray handles) {
  std::vector<at::Tensor> tensors;
  for (const jlong handle : ToLongs(env, handles))
    tensors.push_back(FromHandle<at::Tensor>(handle));
  return tensors;
}

// The Java array that is given the handle owns it.
inline jlong NewHandle(at::Tensor tensor) { return ToHandle(new at::Tensor(std::move(tensor))); }

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_TENSOR_HANDLES_H_
