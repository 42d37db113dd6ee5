#include "cc/checkpoint/manifest.h"

#include <cstring>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire {
namespace {

constexpr absl::string_view kMagic = "GWCHECKP";

// Follows the magic. x86 is little-endian.
struct Header {
  uint32_t crc32c;
  uint32_t version;
};

template <class T>
absl::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

uint32_t Crc(uint32_t version, absl::string_view body) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::ComputeCrc32c(BytesOf(version)), body));
}

// A part's name becomes a file's, so it must not be able to leave the folder.
template <class Files>
absl::Status CheckNames(const Files& files) {
  for (const auto& file : files) {
    if (file.name().empty() || file.name().find_first_not_of(
                                   "abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos) {
      return Invalid(Quoted(file.name()), " is not a name for a part of a checkpoint");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckParts(const proto::Manifest& manifest) {
  GRADWIRE_RETURN_IF_ERROR(CheckNames(manifest.parts()));
  return CheckNames(manifest.row_files());
}

absl::StatusOr<proto::Manifest> ReadManifestFile(FileSystem& files, const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Open(path));
  const uint64_t size = file->Remaining().value_or(0);
  if (size > kMaxManifestBytes)
    return absl::DataLossError(absl::StrCat(path, " is too large for a manifest"));
  std::string bytes(size, '\0');
  GRADWIRE_ASSIGN_OR_RETURN(const size_t read, file->Read(bytes.data(), bytes.size()));
  bytes.resize(read);
  absl::StatusOr<proto::Manifest> manifest = DecodeManifest(bytes);
  if (!manifest.ok()) return Annotate(path, manifest.status());
  return manifest;
}

}  // namespace

absl::StatusOr<std::string> EncodeManifest(const proto::Manifest& manifest, uint32_t version) {
  GRADWIRE_RETURN_IF_ERROR(CheckParts(manifest));
  if (kMagic.size() + sizeof(Header) + manifest.ByteSizeLong() > kMaxManifestBytes) {
    return Invalid("the manifest would be over its limit of ", kMaxManifestBytes, " bytes");
  }
  const std::string body = manifest.SerializeAsString();
  return absl::StrCat(kMagic, BytesOf(Header{Crc(version, body), version}), body);
}

absl::StatusOr<proto::Manifest> DecodeManifest(absl::string_view bytes) {
  Header header{};
  if (bytes.size() < kMagic.size() + sizeof(header) || !absl::StartsWith(bytes, kMagic)) {
    return absl::DataLossError("it is cut short, or is not a checkpoint's manifest");
  }
  std::memcpy(&header, bytes.data() + kMagic.size(), sizeof(header));
  bytes.remove_prefix(kMagic.size() + sizeof(header));
  if (header.crc32c != Crc(header.version, bytes))
    return absl::DataLossError("it does not match its checksum");
  if (header.version > kCheckpointVersion) {
    return absl::UnimplementedError(absl::StrCat(
        "it has checkpoint format version ", header.version,
        ", and this Gradwire reads up to version ", kCheckpointVersion, ". Use a newer Gradwire"));
  }
  proto::Manifest manifest;
  if (header.version == 0 || !manifest.ParseFromString(bytes)) {
    return absl::DataLossError("it is not a valid manifest");
  }
  GRADWIRE_RETURN_IF_ERROR(CheckParts(manifest));
  return manifest;
}

absl::Status WriteManifest(FileSystem& files, const std::string& path,
                           const proto::Manifest& manifest) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::string bytes, EncodeManifest(manifest));
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Create(absl::StrCat(path, "/", kManifestFile)));
  GRADWIRE_RETURN_IF_ERROR(file->Append(bytes));
  GRADWIRE_RETURN_IF_ERROR(file->Sync());
  return files.SyncDirectory(path);
}

absl::StatusOr<proto::Manifest> ReadManifest(FileSystem& files, const std::string& path) {
  return ReadManifestFile(files, absl::StrCat(path, "/", kManifestFile));
}

}  // namespace gradwire
