

#include "cc/base/atomic_file.h"
#include "cc/base/byte_stream.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/compressed_tensor.h"
#include "cc/codec/compression.h"
#include "cc/jni/binding.h"
#include "cc/jni/djl_types.h"
#include "cc/jni/methods.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/element_type.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/safetensors.h"
#include "cc/tensor/tensor_file.h"
#include "cc/tensor/tensor_layout.h"
#include "cc/tensor/tensor_message.h"
#include "proto/tensor.pb.h"

namespace gradwire::jni {
namespace {

// A Java array's own memory. No JNI call may be made while it is held.
class PinnedBytes {
 public:
  // `mode` is 0 to keep what is written, or JNI_ABORT.
  PinnedBytes(jbyteArray array, jint mode) : array_(array), mode_(mode) {
    if (data_ == nullptr) throw std::bad_alloc();
  }
  PinnedBytes(const PinnedBytes&) = delete;
  ~PinnedBytes() { env_->ReleasePrimitiveArrayCritical(array_, data_, mode_); }

  absl::Span<char> span() const { return {data_, size_}; }
  absl::string_view view() const { return {data_, size_}; }

 private:
  JNIEnv* const env_ = Jni();
  jbyteArray array_;
  const jint mode_;
  const size_t size_ = env_->GetArrayLength(array_);
  char* const data_ = static_cast<char*>(env_->GetPrimitiveArrayCritical(array_, nullptr));
};

// Reads dev.gradwire.ReadLimits.toWords.
ReadLimits ToLimits(const std::vector<int64_t>& words) {
  ReadLimits limits;
  if (words.at(0) >= 0) limits.max_bytes = words[0];
  if (words.at(1) >= 0) limits.max_tensors = words[1];
  if (words.at(2) >= 0) limits.max_header_bytes = words[2];
  return limits;
}

absl::StatusOr<jbyteArray> Serialize(at::Tensor tensor, jint stored_as) {
  if (stored_as != proto::ELEMENT_TYPE_UNSPECIFIED) {
    GRADWIRE_ASSIGN_OR_RETURN(const ElementType type,
                              ElementTypeFromWire(static_cast<proto::ElementType>(stored_as)));
    GRADWIRE_ASSIGN_OR_RETURN(tensor, NarrowFromDjl(tensor, type.scalar));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const size_t size, SerializedSize(tensor));
  jbyteArray message = Jni()->NewByteArray(static_cast<jsize>(size));
  if (message == nullptr) return message;
  GRADWIRE_RETURN_IF_ERROR(SerializeTensorTo(tensor, PinnedBytes(message, 0).span()));
  return message;
}

absl::StatusOr<jlong> Deserialize(jbyteArray bytes, const std::vector<int64_t>& limits) {
  const PinnedBytes pinned(bytes, JNI_ABORT);
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Tensor message, ParseTensorMessage(pinned.view()));
  // It is the handle that DJL gives a string array.
  if (message.type() == proto::ELEMENT_TYPE_STRING) return -1;
  GRADWIRE_ASSIGN_OR_RETURN(at::Tensor tensor, TensorFromMessage(message, ToLimits(limits)));
  GRADWIRE_ASSIGN_OR_RETURN(tensor, WidenForDjl(tensor));
  return internal::ToJava(tensor);
}

absl::StatusOr<std::string> CodecSpec(const std::string& spec) {
  const absl::StatusOr<CodecPtr> codec = ParseCodec(spec);
  if (!codec.ok()) return Annotate(absl::StrCat("codec ", Quoted(spec)), codec.status());
  return (*codec)->Spec();
}

absl::StatusOr<std::string> CompressionSpec(const std::string& spec) {
  GRADWIRE_ASSIGN_OR_RETURN(const Compression compression, Compression::Parse(spec));
  return compression.Spec();
}

absl::StatusOr<jbyteArray> EncodeArray(const std::string& spec, const at::Tensor& tensor,
                                       jlong seed, jlong residual) {
  GRADWIRE_ASSIGN_OR_RETURN(const CodecPtr codec, ParseCodec(spec));
  at::Tensor next = residual == 0 ? at::Tensor() : FromHandle<at::Tensor>(residual);
  GRADWIRE_ASSIGN_OR_RETURN(
      const proto::CompressedTensor message,
      CompressToMessage(*codec, tensor, seed, residual == 0 ? nullptr : &next));
  if (residual != 0 && FromHandle<at::Tensor>(residual).itemsize() < next.itemsize()) {
    return Invalid("the residual must be ", TypeName(next.scalar_type()),
                   ", or it would lose what it is meant to keep");
  }
  jbyteArray bytes = Jni()->NewByteArray(static_cast<jsize>(message.ByteSizeLong()));
  if (bytes == nullptr) return bytes;
  message.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(PinnedBytes(bytes, 0).span().data()));
  if (residual != 0) Overwrite(FromHandle<at::Tensor>(residual), next);
  return bytes;
}

absl::StatusOr<at::Tensor> DecodeArray(jbyteArray bytes, const std::vector<int64_t>& limits) {
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor tensor,
                            Decompress(PinnedBytes(bytes, JNI_ABORT).view(), ToLimits(limits)));
  return WidenForDjl(tensor);
}

absl::Status WriteTensors(const std::string& path, bool safetensors,
                          const std::vector<std::string>& names,
                          const std::vector<at::Tensor>& values) {
  TensorMap tensors;
  for (const std::string& name : names) {
    if (!tensors.emplace(name, values.at(tensors.size())).second)
      return AboutTensor(name, Invalid("two arrays have this name"));
  }
  return WriteAtomically(FileSystem::Posix(), path, [&](ByteSink& sink) {
    return safetensors ? WriteSafetensors(tensors, sink) : WriteTensorFile(tensors, sink);
  });
}

absl::StatusOr<std::unique_ptr<TensorMap>> ReadTensors(const std::string& path, bool safetensors,
                                                       const std::vector<int64_t>& limits) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, FileSystem::Posix().Open(path));
  absl::StatusOr<TensorMap> tensors = safetensors ? ReadSafetensors(*file, ToLimits(limits))
                                                  : ReadTensorFile(*file, ToLimits(limits));
  if (!tensors.ok()) return Annotate(path, tensors.status());
  for (auto& [name, tensor] : *tensors) {
    absl::StatusOr<at::Tensor> wide = WidenForDjl(tensor);
    if (!wide.ok()) return Annotate(path, AboutTensor(name, wide.status()));
    tensor = *std::move(wide);
  }
  return std::make_unique<TensorMap>(*std::move(tensors));
}

jbyteArray FirstTensorName(TensorMap& tensors) {
  return tensors.empty() ? nullptr : ToBytes(tensors.begin()->first);
}

at::Tensor TakeFirstTensor(TensorMap& tensors) { return tensors.extract(tensors.begin()).mapped(); }

}  // namespace

std::vector<JNINativeMethod> WireMethods() {
  return {
      Method<Serialize>("serialize"),
      Method<Deserialize>("deserialize"),
      Method<CodecSpec>("codecSpec"),
      Method<CompressionSpec>("compressionSpec"),
      Method<EncodeArray>("compress"),
      Method<DecodeArray>("decompress"),
      Method<WriteTensors>("writeTensors"),
      Method<ReadTensors>("readTensors"),
      Method<FirstTensorName>("firstTensorName"),
      Method<TakeFirstTensor>("takeFirstTensor"),
      Method<Destroy<TensorMap>>("destroyTensors"),
  };
}

}  // namespace gradwire::jni
