#include "cc/jni/binding.h"

namespace gradwire::jni {

std::vector<std::string> ToStrings(jobjectArray byte_arrays) {
  std::vector<std::string> strings(Jni()->GetArrayLength(byte_arrays));
  jsize next = 0;
  for (std::string& each : strings) {
    jobject bytes = Jni()->GetObjectArrayElement(byte_arrays, next++);
    each = internal::ToString(static_cast<jbyteArray>(bytes));
    Jni()->DeleteLocalRef(bytes);
  }
  return strings;
}

namespace internal {

std::string ToString(jbyteArray bytes) {
  const jsize size = Jni()->GetArrayLength(bytes);
  std::string result(size, '\0');
  Jni()->GetByteArrayRegion(bytes, 0, size, reinterpret_cast<jbyte*>(result.data()));
  return result;
}

std::vector<int64_t> ToLongs(jlongArray longs) {
  const jsize size = Jni()->GetArrayLength(longs);
  std::vector<int64_t> result(size);
  Jni()->GetLongArrayRegion(longs, 0, size, result.data());
  return result;
}

std::vector<at::Tensor> ToTensors(jlongArray handles) {
  std::vector<at::Tensor> tensors;
  for (const jlong handle : ToLongs(handles)) tensors.push_back(FromHandle<at::Tensor>(handle));
  return tensors;
}

TensorMap ToTensorMap(NamedHandles* named) {
  const auto field = [named, env = Jni()](const char* name, const char* code) {
    return env->GetObjectField(named, env->GetFieldID(env->GetObjectClass(named), name, code));
  };
  const std::vector<at::Tensor> tensors =
      ToTensors(static_cast<jlongArray>(field("handles", "[J")));
  TensorMap map;
  for (const std::string& name : ToStrings(static_cast<jobjectArray>(field("utf8Names", "[[B"))))
    map.emplace(name, tensors.at(map.size()));
  return map;
}

jlong ToJava(const at::Tensor& tensor) { return ToJava(std::make_unique<at::Tensor>(tensor)); }

jlongArray ToJava(const std::vector<at::Tensor>& tensors) {
  const auto size = static_cast<jsize>(tensors.size());
  jlongArray handles = Jni()->NewLongArray(size);
  for (jsize i = 0; handles != nullptr && i < size; ++i) {
    const jlong handle = ToJava(tensors[i]);
    Jni()->SetLongArrayRegion(handles, i, 1, &handle);
  }
  return handles;
}

}  // namespace internal
}  // namespace gradwire::jni
