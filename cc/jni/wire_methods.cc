#include "cc/jni/wire_methods.h"

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/base/atomic_file.h"
#include "cc/base/byte_stream.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/jni/djl_types.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/message_arguments.h"
#include "cc/jni/tensor_handles.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/safetensors.h"
#include "cc/tensor/tensor_file.h"
#include "cc/tensor/tensor_layout.h"
#include "cc/tensor/tensor_map.h"
#include "cc/tensor/tensor_message.h"
#include "proto/tensor.pb.h"

namespace gradwire::jni {
namespace {

// What DJL gives a string array for a handle.
constexpr jlong kNoTensor = -1;

jbyteArray Serialize(JNIEnv* env, jclass /*type*/, jlong handle, jint stored_as) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
    at::Tensor tensor = FromHandle<at::Tensor>(handle);
    if (stored_as != proto::ELEMENT_TYPE_UNSPECIFIED) {
      GRADWIRE_ASSIGN_OR_RETURN(const ElementType type,
                                ElementTypeFromWire(static_cast<proto::ElementType>(stored_as)));
      GRADWIRE_ASSIGN_OR_RETURN(tensor, NarrowFromDjl(tensor, type.scalar));
    }
    GRADWIRE_ASSIGN_OR_RETURN(const size_t size, SerializedSize(tensor));
    jbyteArray message = env->NewByteArray(static_cast<jsize>(size));
    if (message == nullptr) return absl::ResourceExhaustedError("out of Java heap");
    GRADWIRE_RETURN_IF_ERROR(SerializeTensorTo(tensor, PinnedBytes(env, message, 0).span()));
    return message;
  });
}

jlong Deserialize(JNIEnv* env, jclass /*type*/, jbyteArray bytes, jlongArray limit_words) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    const ReadLimits limits = ToLimits(env, limit_words);
    const PinnedBytes pinned(env, bytes, JNI_ABORT);
    GRADWIRE_ASSIGN_OR_RETURN(const proto::Tensor message, ParseTensorMessage(pinned.view()));
    if (message.type() == proto::ELEMENT_TYPE_STRING) return kNoTensor;
    GRADWIRE_ASSIGN_OR_RETURN(at::Tensor tensor, TensorFromMessage(message, limits));
    GRADWIRE_ASSIGN_OR_RETURN(tensor, WidenForDjl(tensor));
    return NewHandle(std::move(tensor));
  });
}

void WriteTensors(JNIEnv* env, jclass /*type*/, jbyteArray path, jboolean safetensors,
                  jobjectArray names, jlongArray handles) {
  CallOrThrow(env, [&]() -> absl::Status {
    TensorMap tensors;
    const std::vector<at::Tensor> values = ToTensors(env, handles);
    for (const std::string& name : ToStrings(env, names)) {
      if (!tensors.emplace(name, values.at(tensors.size())).second) {
        return AboutTensor(name, Invalid("two arrays have this name"));
      }
    }
    return WriteAtomically(FileSystem::Posix(), ToString(env, path), [&](ByteSink& sink) {
      return safetensors != JNI_FALSE ? WriteSafetensors(tensors, sink)
                                      : WriteTensorFile(tensors, sink);
    });
  });
}

jlong ReadTensors(JNIEnv* env, jclass /*type*/, jbyteArray path, jboolean safetensors,
                  jlongArray limit_words) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    const std::string file_name = ToString(env, path);
    const ReadLimits limits = ToLimits(env, limit_words);
    GRADWIRE_ASSIGN_OR_RETURN(const auto file, FileSystem::Posix().Open(file_name));
    absl::StatusOr<TensorMap> tensors =
        safetensors != JNI_FALSE ? ReadSafetensors(*file, limits) : ReadTensorFile(*file, limits);
    if (!tensors.ok()) return Annotate(file_name, tensors.status());
    for (auto& [name, tensor] : *tensors) {
      absl::StatusOr<at::Tensor> wide = WidenForDjl(tensor);
      if (!wide.ok()) return Annotate(file_name, AboutTensor(name, wide.status()));
      tensor = *std::move(wide);
    }
    return ToHandle(new TensorMap(*std::move(tensors)));
  });
}

jbyteArray FirstTensorName(JNIEnv* env, jclass /*type*/, jlong handle) {
  const auto& tensors = FromHandle<TensorMap>(handle);
  return tensors.empty() ? nullptr : ToBytes(env, tensors.begin()->first);
}

jlong TakeFirstTensor(JNIEnv* env, jclass /*type*/, jlong handle) {
  return ValueOrThrow<jlong>(env, [&] {
    auto& tensors = FromHandle<TensorMap>(handle);
    return NewHandle(std::move(tensors.extract(tensors.begin()).mapped()));
  });
}

void DestroyTensors(JNIEnv* /*env*/, jclass /*type*/, jlong handle) {
  delete &FromHandle<TensorMap>(handle);
}

}  // namespace

std::vector<JNINativeMethod> WireMethods() {
  return {
      Method("serialize", "(JI)[B", Serialize),
      Method("deserialize", "([B[J)J", Deserialize),
      Method("writeTensors", "([BZ[[B[J)V", WriteTensors),
      Method("readTensors", "([BZ[J)J", ReadTensors),
      Method("firstTensorName", "(J)[B", FirstTensorName),
      Method("takeFirstTensor", "(J)J", TakeFirstTensor),
      Method("destroyTensors", "(J)V", DestroyTensors),
  };
}

}  // namespace gradwire::jni
