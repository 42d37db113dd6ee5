#include "cc/checkpoint/checkpoint_files.h"

#include <cstddef>
#include <optional>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/manifest.h"
#include "cc/kernels/checksum.h"
#include "cc/tensor/tensor_file.h"

namespace gradwire {
namespace {

struct SummingSink : ByteSink {
  explicit SummingSink(ByteSink& to) : sink(to) {}

  absl::Status Append(absl::string_view bytes) override {
    crc = ExtendChecksum(crc, bytes);
    return sink.Append(bytes);
  }

  ByteSink& sink;
  absl::crc32c_t crc{0};
};

struct SummingSource : ByteSource {
  explicit SummingSource(ByteSource& from) : source(from) {}

  absl::StatusOr<size_t> Read(char* buffer, size_t size) override {
    GRADWIRE_ASSIGN_OR_RETURN(size, source.Read(buffer, size));
    crc = ExtendChecksum(crc, {buffer, size});
    used = true;
    return size;
  }

  std::optional<uint64_t> Remaining() const override { return source.Remaining(); }

  ByteSource& source;
  bool used = false;
  absl::crc32c_t crc{0};
};

absl::StatusOr<proto::Manifest> ReadManifest(FileSystem& files, const std::string& path) {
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

std::string PartPath(const std::string& path, const std::string& part) {
  return absl::StrCat(path, "/", part, ".tensors");
}

absl::Status WriteCheckpoint(FileSystem& files, const std::string& path,
                             const Checkpoint& checkpoint) {
  proto::Manifest manifest;
  *manifest.mutable_run() = checkpoint.run;
  for (const auto& [name, tensors] : checkpoint.parts) manifest.add_parts()->set_name(name);
  GRADWIRE_RETURN_IF_ERROR(EncodeManifest(manifest).status());  // Before a name is used.

  for (proto::Manifest::Part& part : *manifest.mutable_parts()) {
    GRADWIRE_ASSIGN_OR_RETURN(
        part, WritePart(files, path, part.name(), checkpoint.parts.at(part.name())));
  }
  return WriteManifest(files, path, manifest);
}

absl::StatusOr<proto::Manifest::Part> WritePart(FileSystem& files, const std::string& path,
                                                const std::string& name, const TensorMap& tensors) {
  return WritePart(files, path, name,
                   [&](ByteSink& sink) { return WriteTensorFile(tensors, sink); });
}

absl::StatusOr<proto::Manifest::Part> WritePart(
    FileSystem& files, const std::string& path, const std::string& name,
    absl::FunctionRef<absl::Status(ByteSink& sink)> write) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Create(PartPath(path, name)));
  SummingSink sink(*file);
  GRADWIRE_RETURN_IF_ERROR(write(sink));
  GRADWIRE_RETURN_IF_ERROR(file->Sync());
  proto::Manifest::Part part;
  part.set_name(name);
  part.set_crc32c(static_cast<uint32_t>(sink.crc));
  return part;
}

absl::Status WriteManifest(FileSystem& files, const std::string& path,
                           const proto::Manifest& manifest) {
  GRADWIRE_ASSIGN_OR_RETURN(const std::string bytes, EncodeManifest(manifest));
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Create(absl::StrCat(path, "/", kManifestFile)));
  GRADWIRE_RETURN_IF_ERROR(file->Append(bytes));
  GRADWIRE_RETURN_IF_ERROR(file->Sync());
  return files.SyncDirectory(path);
}

bool IsDamage(const absl::Status& status) {
  return !absl::IsUnimplemented(status) && !absl::IsPermissionDenied(status) &&
         !absl::IsResourceExhausted(status);
}

absl::StatusOr<proto::RunState> VisitCheckpoint(
    FileSystem& files, const std::string& path,
    absl::FunctionRef<absl::Status(const std::string& part, ByteSource& source)> read) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest,
                            ReadManifest(files, absl::StrCat(path, "/", kManifestFile)));
  for (const proto::Manifest::Part& part : manifest.parts()) {
    const std::string part_path = PartPath(path, part.name());
    GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Open(part_path));
    SummingSource source(*file);
    GRADWIRE_RETURN_IF_ERROR(Annotate(part_path, read(part.name(), source)));
    if (source.used && static_cast<uint32_t>(source.crc) != part.crc32c()) {
      return absl::DataLossError(
          absl::StrCat(part_path, " is not the file that the manifest lists"));
    }
  }
  return manifest.run();
}

absl::StatusOr<Checkpoint> ReadCheckpoint(FileSystem& files, const std::string& path) {
  Checkpoint checkpoint;
  const auto read = [&](const std::string& part, ByteSource& source) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(checkpoint.parts[part], ReadTensorFile(source, kOnlyTheFileLimits));
    return absl::OkStatus();
  };
  GRADWIRE_ASSIGN_OR_RETURN(checkpoint.run, VisitCheckpoint(files, path, read));
  return checkpoint;
}

}  // namespace gradwire
