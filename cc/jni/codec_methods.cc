#include "cc/jni/codec_methods.h"

#include <ATen/core/Tensor.h>

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/compressed_tensor.h"
#include "cc/codec/compression.h"
#include "cc/codec/spec_words.h"
#include "cc/jni/djl_types.h"
#include "cc/jni/jni_support.h"
#include "cc/jni/message_arguments.h"
#include "cc/jni/tensor_handles.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/kinds.h"
#include "cc/tensor/read_limits.h"

namespace gradwire::jni {
namespace {

jbyteArray CodecSpec(JNIEnv* env, jclass /*type*/, jbyteArray text) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
    const std::string spec = ToString(env, text);
    const absl::StatusOr<CodecPtr> codec = ParseCodec(spec);
    if (!codec.ok()) return Annotate(absl::StrCat("codec ", Quoted(spec)), codec.status());
    return ToBytes(env, (*codec)->Spec());
  });
}

jbyteArray CompressionSpec(JNIEnv* env, jclass /*type*/, jbyteArray text) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
    GRADWIRE_ASSIGN_OR_RETURN(const Compression compression,
                              Compression::Parse(ToString(env, text)));
    return ToBytes(env, compression.Spec());
  });
}

jbyteArray EncodeArray(JNIEnv* env, jclass /*type*/, jbyteArray spec, jlong tensor, jlong seed,
                       jlong residual) {
  return ValueOrThrow<jbyteArray>(env, [&]() -> absl::StatusOr<jbyteArray> {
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
  });
}

jlong DecodeArray(JNIEnv* env, jclass /*type*/, jbyteArray bytes, jlongArray limit_words) {
  return ValueOrThrow<jlong>(env, [&]() -> absl::StatusOr<jlong> {
    const ReadLimits limits = ToLimits(env, limit_words);
    const PinnedBytes pinned(env, bytes, JNI_ABORT);
    GRADWIRE_ASSIGN_OR_RETURN(at::Tensor tensor, Decompress(pinned.view(), limits));
    GRADWIRE_ASSIGN_OR_RETURN(tensor, WidenForDjl(tensor));
    return NewHandle(std::move(tensor));
  });
}

}  // namespace

std::vector<JNINativeMethod> CodecMethods() {
  return {
      Method("codecSpec", "([B)[B", CodecSpec),
      Method("compressionSpec", "([B)[B", CompressionSpec),
      Method("compress", "([BJJJ)[B", EncodeArray),
      Method("decompress", "([B[J)J", DecodeArray),
  };
}

}  // namespace gradwire::jni
