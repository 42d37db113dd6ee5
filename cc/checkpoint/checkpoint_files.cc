#include "cc/checkpoint/checkpoint_files.h"

#include <cstddef>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/manifest.h"
#include "cc/checkpoint/row_files.h"
#include "cc/checkpoint/streams.h"
#include "cc/tensor/tensor_file.h"

namespace gradwire {
namespace {

// Fails at the first byte that the source does not have.
struct ComparingSink : ByteSink {
  explicit ComparingSink(ByteSource& with) : source(with) {}

  absl::Status Append(absl::string_view bytes) override {
    buffer.resize(bytes.size());
    GRADWIRE_ASSIGN_OR_RETURN(const size_t read, source.Read(buffer.data(), buffer.size()));
    return read == bytes.size() && buffer == bytes ? absl::OkStatus() : absl::AbortedError("");
  }

  ByteSource& source;
  std::string buffer;
};

// Reading the old file shows both that the weights are the same and that it is not damaged.
absl::StatusOr<proto::Manifest::Part> ShareFrozen(FileSystem& files, const std::string& path,
                                                  const TensorMap& tensors,
                                                  const std::string& previous) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto old, files.Open(PartPath(previous, kFrozenPart)));
  ComparingSink comparing(*old);
  SummingSink sink(comparing);
  GRADWIRE_RETURN_IF_ERROR(WriteTensorFile(tensors, sink));
  if (old->Remaining() != 0) return absl::AbortedError("");
  GRADWIRE_RETURN_IF_ERROR(
      files.Link(PartPath(previous, kFrozenPart), PartPath(path, kFrozenPart)));
  proto::Manifest::Part part;
  part.set_name(kFrozenPart);
  part.set_crc32c(static_cast<uint32_t>(sink.crc));
  return part;
}

// Frozen weights get a part of their own, unless they are too few to matter.
std::map<std::string, TensorMap> StoredParts(const Checkpoint& checkpoint) {
  constexpr size_t kLeastFrozenBytes = 1 << 20;
  std::map<std::string, TensorMap> parts = checkpoint.parts;
  const auto model = parts.find(kModelPart);
  if (model == parts.end()) return parts;
  TensorMap frozen;
  size_t bytes = 0;
  for (const std::string& name : checkpoint.frozen) {
    if (auto tensor = model->second.extract(name)) {
      bytes += tensor.mapped().nbytes();
      frozen.insert(std::move(tensor));
    }
  }
  parts[bytes >= kLeastFrozenBytes ? kFrozenPart : kModelPart].merge(frozen);
  return parts;
}

}  // namespace

std::string PartPath(const std::string& path, const std::string& part) {
  return absl::StrCat(path, "/", part, ".tensors");
}

absl::Status WriteCheckpoint(FileSystem& files, const std::string& path,
                             const Checkpoint& checkpoint, const std::string& previous,
                             const RowWriter& rows) {
  proto::Manifest manifest;
  *manifest.mutable_run() = checkpoint.run;
  for (const auto& [name, tensors] : checkpoint.parts) manifest.add_parts()->set_name(name);
  GRADWIRE_RETURN_IF_ERROR(EncodeManifest(manifest).status());  // Before a name is used.
  GRADWIRE_ASSIGN_OR_RETURN(const auto parts, WriteParts(files, path, checkpoint, previous));
  manifest.mutable_parts()->Assign(parts.begin(), parts.end());
  if (rows) GRADWIRE_RETURN_IF_ERROR(rows(path, manifest));
  return WriteManifest(files, path, manifest);
}

absl::StatusOr<std::vector<proto::Manifest::Part>> WriteParts(FileSystem& files,
                                                              const std::string& path,
                                                              const Checkpoint& checkpoint,
                                                              const std::string& previous) {
  std::vector<proto::Manifest::Part> written;
  for (const auto& part : StoredParts(checkpoint)) {
    absl::StatusOr<proto::Manifest::Part> done;
    if (part.first == kFrozenPart && !previous.empty())
      done = ShareFrozen(files, path, part.second, previous);
    if (!done.ok()) {
      done = WritePart(files, path, part.first,
                       [&](ByteSink& sink) { return WriteTensorFile(part.second, sink); });
    }
    GRADWIRE_ASSIGN_OR_RETURN(written.emplace_back(), std::move(done));
  }
  return written;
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

absl::Status CopyCheckpoint(FileSystem& files, const std::string& from, const std::string& to,
                            const proto::Manifest& manifest) {
  for (const proto::Manifest::Part& part : manifest.parts())
    GRADWIRE_RETURN_IF_ERROR(
        LinkOrCopy(files, PartPath(from, part.name()), PartPath(to, part.name())));
  GRADWIRE_RETURN_IF_ERROR(ShareRowFiles(files, from, to, manifest));
  return WriteManifest(files, to, manifest);
}

bool IsOutOfReach(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsUnauthenticated(status);
}

bool IsDamage(const absl::Status& status) {
  return !absl::IsUnimplemented(status) && !absl::IsPermissionDenied(status) &&
         !absl::IsResourceExhausted(status) && !IsOutOfReach(status);
}

absl::StatusOr<proto::RunState> VisitCheckpoint(
    FileSystem& files, const std::string& path,
    absl::FunctionRef<absl::Status(const std::string& part, ByteSource& source)> read) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files, path));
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

absl::Status VerifyRows(FileSystem& files, const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files, path));
  return VerifyRowFiles(files, path, manifest);
}

absl::StatusOr<Checkpoint> ReadCheckpoint(FileSystem& files, const std::string& path) {
  Checkpoint checkpoint;
  const auto read = [&](const std::string& part, ByteSource& source) -> absl::Status {
    GRADWIRE_ASSIGN_OR_RETURN(TensorMap tensors, ReadTensorFile(source, kOnlyTheFileLimits));
    checkpoint.parts[PartInMemory(part)].merge(tensors);
    return absl::OkStatus();
  };
  GRADWIRE_ASSIGN_OR_RETURN(checkpoint.run, VisitCheckpoint(files, path, read));
  GRADWIRE_RETURN_IF_ERROR(VerifyRows(files, path));
  checkpoint.path = path;
  return checkpoint;
}

}  // namespace gradwire
