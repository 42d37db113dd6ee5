#include "cc/tensor/frames.h"

#include <array>
#include <cstddef>
#include <cstring>

#include "absl/base/casts.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/kernels/checksum.h"

namespace gradwire {
namespace {

constexpr uint32_t kMaxPayloadBytes = 4 << 20;
constexpr size_t kGatherBytes = 64 << 10;

std::string Word(uint32_t value) {
  const auto bytes = absl::bit_cast<std::array<char, sizeof value>>(value);
  return {bytes.begin(), bytes.end()};
}

absl::Status Truncated(uint64_t size) {
  return absl::DataLossError(absl::StrCat("the tensor file is truncated after ", size, " bytes"));
}

}  // namespace

FrameWriter::FrameWriter(ByteSink& sink, uint32_t version) : sink_(sink) {
  Buffer(kTensorFileMagic);
  Buffer(Word(version));
  BufferChecksum();
}

absl::Status FrameWriter::Write(std::initializer_list<absl::string_view> parts) {
  size_t size = 0;
  for (const absl::string_view part : parts) size += part.size();
  Buffer(Word(size));
  for (const absl::string_view part : parts) {
    if (part.size() < kGatherBytes) {
      Buffer(part);
      continue;
    }
    crc_ = ExtendChecksum(crc_, part);
    GRADWIRE_RETURN_IF_ERROR(Flush());
    GRADWIRE_RETURN_IF_ERROR(sink_.Append(part));
  }
  BufferChecksum();
  return pending_.size() < kGatherBytes ? absl::OkStatus() : Flush();
}

absl::Status FrameWriter::Flush() {
  absl::Status status = sink_.Append(pending_);
  pending_.clear();
  return status;
}

void FrameWriter::Buffer(absl::string_view bytes) {
  crc_ = ExtendChecksum(crc_, bytes);
  pending_.append(bytes);
}

void FrameWriter::BufferChecksum() { pending_.append(Word(static_cast<uint32_t>(crc_))); }

absl::Status FrameReader::ReadPreamble() {
  std::string magic(kTensorFileMagic.size(), '\0');
  GRADWIRE_ASSIGN_OR_RETURN(position_, source_.Read(magic.data(), magic.size()));
  magic.resize(position_);
  if (!absl::StartsWith(kTensorFileMagic, magic)) {
    return Invalid("this is not a tensor file: it does not begin with the magic bytes");
  }
  if (magic != kTensorFileMagic) return Truncated(position_);
  crc_ = absl::ComputeCrc32c(magic);
  GRADWIRE_ASSIGN_OR_RETURN(const uint32_t version, TakeWord());
  GRADWIRE_RETURN_IF_ERROR(VerifyChecksum());
  if (version == 0) return Invalid("there is no tensor file format version 0");
  if (version > kTensorFileVersion) {
    return absl::UnimplementedError(absl::StrCat("the tensor file has format version ", version,
                                                 ", and this Gradwire reads up to version ",
                                                 kTensorFileVersion, "; upgrade Gradwire"));
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::string_view> FrameReader::Read() {
  GRADWIRE_ASSIGN_OR_RETURN(const uint32_t size, TakeWord());
  if (size > kMaxPayloadBytes) {
    return absl::DataLossError(absl::StrCat("the tensor file is damaged: the frame at byte ",
                                            position_ - sizeof size, " claims ", size, " bytes"));
  }
  GRADWIRE_ASSIGN_OR_RETURN(const absl::string_view payload, Take(size, payload_));
  GRADWIRE_RETURN_IF_ERROR(VerifyChecksum());
  return payload;
}

absl::Status FrameReader::ExpectEnd() {
  char byte = 0;
  GRADWIRE_ASSIGN_OR_RETURN(const size_t got, source_.Read(&byte, 1));
  if (got == 0) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("the tensor file goes on after its end at byte ", position_));
}

absl::StatusOr<absl::string_view> FrameReader::Take(size_t size, std::string& buffer) {
  if (buffer.size() < size) buffer.resize(size);
  GRADWIRE_ASSIGN_OR_RETURN(const size_t got, source_.Read(buffer.data(), size));
  position_ += got;
  if (got < size) return Truncated(position_);
  const absl::string_view bytes(buffer.data(), size);
  crc_ = ExtendChecksum(crc_, bytes);
  return bytes;
}

absl::StatusOr<uint32_t> FrameReader::TakeWord() {
  uint32_t word = 0;
  std::string buffer;
  GRADWIRE_RETURN_IF_ERROR(Take(sizeof word, buffer).status());
  std::memcpy(&word, buffer.data(), sizeof word);
  return word;
}

absl::Status FrameReader::VerifyChecksum() {
  const absl::crc32c_t computed = crc_;
  GRADWIRE_ASSIGN_OR_RETURN(const uint32_t stored, TakeWord());
  // A CRC that took in its own value would be a constant, and forget all before it.
  crc_ = computed;
  if (absl::crc32c_t{stored} == computed) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the tensor file is damaged: the checksum at byte ",
                                          position_ - sizeof stored, " does not match"));
}

}  // namespace gradwire
