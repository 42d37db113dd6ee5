#ifndef GRADWIRE_CC_JNI_BINDING_H_
#define GRADWIRE_CC_JNI_BINDING_H_

// Makes native methods of plain C++ functions. Their types give the conversions and the signature:
//
//   In C++                        In Java
//   std::string, a message        byte[]. Text is UTF-8, which JNI's own strings are not quite
//   std::vector<std::string>      byte[][]
//   at::Tensor, a vector of them  long, long[]. DJL's handle points to an at::Tensor on the heap
//   TensorMap                     NamedHandles
//   T&                            long: the handle that a std::unique_ptr<T> was returned as
//
// Numbers and JNI's own arrays stay as they are. An error, whether it is returned or thrown,
// becomes a GradwireException. A Java array owns the tensor whose handle it is given.

#include <ATen/core/Tensor.h>
#include <google/protobuf/message_lite.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/jni/jvm.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire::jni {

// The Java classes that a native method can take.
struct NamedHandles : _jobject {};
struct LongConsumer : _jobject {};

// The method that ends the life of a handle.
template <class T>
void Destroy(T& object) {
  delete &object;
}

std::vector<std::string> ToStrings(jobjectArray byte_arrays);

namespace internal {

std::string ToString(jbyteArray bytes);
std::vector<int64_t> ToLongs(jlongArray longs);
std::vector<at::Tensor> ToTensors(jlongArray handles);
TensorMap ToTensorMap(NamedHandles* named);

template <class T>
constexpr bool kIsMessage = std::is_base_of_v<google::protobuf::MessageLite, T>;

template <class T>
T Plain(std::conditional_t<kIsMessage<T>, jbyteArray, T> value) {
  if constexpr (kIsMessage<T>) {
    if (T message; message.ParseFromString(ToString(value))) return message;
    throw std::invalid_argument("Gradwire's jar does not match its native library");
  } else {
    return value;
  }
}

// The function that reads an argument of each type.
// clang-format off
template <class T> inline constexpr auto kReader = Plain<T>;
template <class T> inline constexpr auto kReader<T&> = FromHandle<T>;
template <class T> inline constexpr auto kReader<const T&> = kReader<T>;
template <> inline constexpr auto kReader<bool> = Plain<jboolean>;
template <> inline constexpr auto kReader<std::string> = ToString;
template <> inline constexpr auto kReader<std::vector<std::string>> = ToStrings;
template <> inline constexpr auto kReader<std::vector<int64_t>> = ToLongs;
template <> inline constexpr auto kReader<at::Tensor> = FromHandle<at::Tensor>;
template <> inline constexpr auto kReader<std::vector<at::Tensor>> = ToTensors;
template <> inline constexpr auto kReader<TensorMap> = ToTensorMap;

// How a signature spells each of JNI's types. The first is for void.
template <class T> inline constexpr const char* kCode = "V";
template <> inline constexpr const char* kCode<jboolean> = "Z";
template <> inline constexpr const char* kCode<jint> = "I";
template <> inline constexpr const char* kCode<jlong> = "J";
template <> inline constexpr const char* kCode<jdouble> = "D";
template <> inline constexpr const char* kCode<jbyteArray> = "[B";
template <> inline constexpr const char* kCode<jlongArray> = "[J";
template <> inline constexpr const char* kCode<jdoubleArray> = "[D";
template <> inline constexpr const char* kCode<jobjectArray> = "[[B";
template <> inline constexpr const char* kCode<NamedHandles*> = "Ldev/gradwire/internal/jni/NamedHandles;";
template <> inline constexpr const char* kCode<LongConsumer*> = "Ljava/util/function/LongConsumer;";
// clang-format on

// Each converts a result. An array is null, with a Java exception pending, for want of memory.
inline void ToJava(const absl::Status& status) { Throw(status); }
inline jboolean ToJava(bool value) { return value ? JNI_TRUE : JNI_FALSE; }
inline jbyteArray ToJava(const std::string& bytes) { return ToBytes(bytes); }
jlong ToJava(const at::Tensor& tensor);
jlongArray ToJava(const std::vector<at::Tensor>& tensors);

template <class T>
jlong ToJava(std::unique_ptr<T> object) {
  return reinterpret_cast<jlong>(object.release());
}

template <class T>
auto ToJava(const T& value) {
  if constexpr (kIsMessage<T>) return ToBytes(value.SerializeAsString());
  if constexpr (!kIsMessage<T>) return value;
}

template <class T>
auto ToJava(absl::StatusOr<T> result) {
  Throw(result.status());
  return result.ok() ? ToJava(*std::move(result)) : decltype(ToJava(*std::move(result)))();
}

template <class T, class Java>
Java SourceOf(T (*reader)(Java));

template <auto kBody, class Result, class... Arguments>
struct Bound {
  template <class T>
  using JavaOf = decltype(SourceOf(kReader<T>));
  using JavaResult = decltype(ToJava(
      std::declval<std::conditional_t<std::is_void_v<Result>, absl::Status, Result>>()));

  static JavaResult Call(JNIEnv* /*env*/, jclass /*type*/, JavaOf<Arguments>... arguments) {
    const absl::Cleanup flush = [] { FlushLog(); };
    try {
      if constexpr (std::is_void_v<Result>) return kBody(kReader<Arguments>(arguments)...);
      if constexpr (!std::is_void_v<Result>) return ToJava(kBody(kReader<Arguments>(arguments)...));
    } catch (...) {
      Throw(CurrentExceptionAsStatus());
      return JavaResult();
    }
  }

  static std::string Signature() {
    return absl::StrCat("(", kCode<JavaOf<Arguments>>..., ")", kCode<JavaResult>);
  }
};

template <auto kBody, class Result, class... Arguments>
Bound<kBody, Result, Arguments...> BoundOf(Result (*body)(Arguments...));

}  // namespace internal

// Describes a method of dev.gradwire.internal.jni.Native, for RegisterNatives.
template <auto kBody>
JNINativeMethod Method(const char* name) {
  using Bound = decltype(internal::BoundOf<kBody>(kBody));
  static std::string signature = Bound::Signature();
  return {const_cast<char*>(name), signature.data(), reinterpret_cast<void*>(Bound::Call)};
}

}  // namespace gradwire::jni

#endif  // GRADWIRE_CC_JNI_BINDING_H_
