#ifndef GRADWIRE_CC_TENSOR_BYTES_FIELD_H_
#define GRADWIRE_CC_TENSOR_BYTES_FIELD_H_

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <cstdint>
#include <string>

namespace gradwire {

// Returns what Protobuf writes before the `size` bytes of field `number`. With
// it, a tensor's data joins a serialized message without passing through one.
inline std::string BytesFieldPrefix(uint32_t number, uint64_t size) {
  constexpr uint32_t kLengthDelimited = 2;
  std::string prefix;
  {
    google::protobuf::io::StringOutputStream stream(&prefix);
    google::protobuf::io::CodedOutputStream out(&stream);
    out.WriteTag(number << 3 | kLengthDelimited);
    out.WriteVarint64(size);
  }
  return prefix;
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_BYTES_FIELD_H_
