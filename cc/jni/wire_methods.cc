#include <ATen/core/Tensor.h>

#include <cstddef>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/atomic_file.h"
#include "cc/base/byte_stream.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/compressed_tensor.h"
#include "cc/codec/compression.h"
#include "cc/jni/djl_types.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/message_arguments.h"
#include "cc/jni/methods.h"
#include "cc/jni/tensor_handles.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/kinds.h"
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

absl::StatusOr<jbyteArray> Serialize(JNIEnv* env, jlong handle, jint stored_as) {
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
}

absl::StatusOr<jlong> Deserialize(JNIEnv* env, jbyteArray bytes, jlongArray limit_words) {
  const ReadLimits limits = ToLimits(env, limit_words);
  const PinnedBytes pinned(env, bytes, JNI_ABORT);
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Tensor message, ParseTensorMessage(pinned.view()));
  if (message.type() == proto::ELEMENT_TYPE_STRING) return kNoTensor;
  GRADWIRE_ASSIGN_OR_RETURN(at::Tensor tensor, TensorFromMessage(message, limits));
  GRADWIRE_ASSIGN_OR_RETURN(tensor, WidenForDjl(tensor));
  return NewHandle(std::move(tensor));
}

absl::StatusOr<jbyteArray> CodecSpec(JNIEnv* env, jbyteArray text) {
  const std::string spec = ToString(env, text);
  const absl::StatusOr<CodecPtr> codec = ParseCodec(spec);
  if (!codec.ok()) return Annotate(absl::StrCat("codec ", Quoted(spec)), codec.status());
  return ToBytes(env, (*codec)->Spec());
}

absl::StatusOr<jbyteArray> CompressionSpec(JNIEnv* env, jbyteArray text) {
  GRADWIRE_ASSIGN_OR_RETURN(const Compression compression, Compression::Parse(ToString(env, text)));
  return ToBytes(env, compression.Spec());
}

absl::StatusOr<jbyteArray> EncodeArray(JNIEnv* env, jbyteArray spec, jlong tensor, jlong seed,
                                       jlong residual) {
  GRADWIRE_ASSIGN_OR_RETURN(const CodecPtr codec, ParseCodec(ToString(env, spec)));
  at::Tensor next = residual == 0 ? at::Tensor() : FromHandle<at::Tensor>(residual);
  GRADWIRE_ASSIGN_OR_RETURN(const proto::CompressedTensor message,
                            CompressToMessage(*codec, FromHandle<at::Tensor>(tensor), seed,
                                              residual == 0 ? nullptr : &next));
  if (residual != 0 && FromHandle<at::Tensor>(residual).itemsize() < next.itemsize()) {
    return Invalid("the residual must be ", TypeName(next.scalar_type()),
                   ", or it would lose what it is meant to keep");
  }
  jbyteArray bytes = env->NewByteArray(static_cast<jsize>(message.ByteSizeLong()));
  if (bytes == nullptr) return bytes;
  message.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(PinnedBytes(env, bytes, 0).span().data()));
  if (residual != 0) Overwrite(FromHandle<at::Tensor>(residual), next);
  return bytes;
}

absl::StatusOr<jlong> DecodeArray(JNIEnv* env, jbyteArray bytes, jlongArray limit_words) {
  const ReadLimits limits = ToLimits(env, limit_words);
  const PinnedBytes pinned(env, bytes, JNI_ABORT);
  GRADWIRE_ASSIGN_OR_RETURN(at::Tensor tensor, Decompress(pinned.view(), limits));
  GRADWIRE_ASSIGN_OR_RETURN(tensor, WidenForDjl(tensor));
  return NewHandle(std::move(tensor));
}

absl::Status WriteTensors(JNIEnv* env, jbyteArray path, jboolean safetensors, jobjectArray names,
                          jlongArray handles) {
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
}

absl::StatusOr<jlong> ReadTensors(JNIEnv* env, jbyteArray path, jboolean safetensors,
                                  jlongArray limit_words) {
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
}

jbyteArray FirstTensorName(JNIEnv* env, jclass /*type*/, jlong handle) {
  const auto& tensors = FromHandle<TensorMap>(handle);
  return tensors.empty() ? nullptr : ToBytes(env, tensors.begin()->first);
}

absl::StatusOr<jlong> TakeFirstTensor(JNIEnv* /*env*/, jlong handle) {
  auto& tensors = FromHandle<TensorMap>(handle);
  return NewHandle(std::move(tensors.extract(tensors.begin()).mapped()));
}

}  // namespace

std::vector<JNINativeMethod> WireMethods() {
  return {
      Method("serialize", "(JI)[B", Guarded<Serialize>::Call),
      Method("deserialize", "([B[J)J", Guarded<Deserialize>::Call),
      Method("codecSpec", "([B)[B", Guarded<CodecSpec>::Call),
      Method("compressionSpec", "([B)[B", Guarded<CompressionSpec>::Call),
      Method("compress", "([BJJJ)[B", Guarded<EncodeArray>::Call),
      Method("decompress", "([B[J)J", Guarded<DecodeArray>::Call),
      Method("writeTensors", "([BZ[[B[J)V", Guarded<WriteTensors>::Call),
      Method("readTensors", "([BZ[J)J", Guarded<ReadTensors>::Call),
      Method("firstTensorName", "(J)[B", FirstTensorName),
      Method("takeFirstTensor", "(J)J", Guarded<TakeFirstTensor>::Call),
      Method("destroyTensors", "(J)V", Destroy<TensorMap>),
  };
}

}  // namespace gradwire::jni
