#include "cc/testing/fake_file_system.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_split.h"
#include "cc/base/status_macros.h"

namespace gradwire::testing {
namespace {

std::string Parent(const std::string& path) { return path.substr(0, path.rfind('/')); }
std::string Name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

// A file or a directory.
// NOLINTBEGIN(misc-no-recursion): it is a tree.
struct FakeFileSystem::Node {
  void LosePower(Survivors survivors) {
    bytes = synced_bytes;
    if (survivors == Survivors::kNothing) entries = synced_entries;
    for (const auto& [name, node] : entries) node->LosePower(survivors);
  }

  size_t BytesUsed() const {
    size_t used = bytes.size();
    for (const auto& [name, node] : entries) used += node->BytesUsed();
    return used;
  }

  std::string bytes;
  std::string synced_bytes;
  std::map<std::string, std::shared_ptr<Node>> entries;
  std::map<std::string, std::shared_ptr<Node>> synced_entries;
};
// NOLINTEND(misc-no-recursion)

class FakeFileSystem::File : public WritableFile, public ByteSource {
 public:
  File(FakeFileSystem& files, std::shared_ptr<Node> node) : files_(files), node_(std::move(node)) {}

  absl::Status Append(absl::string_view bytes) override {
    GRADWIRE_RETURN_IF_ERROR(files_.before_call());
    const size_t room = files_.capacity - std::min(files_.capacity, files_.BytesUsed());
    node_->bytes.append(bytes.substr(0, room));
    return bytes.size() <= room ? absl::OkStatus()
                                : absl::ResourceExhaustedError("the disk is full");
  }

  absl::Status Sync() override {
    GRADWIRE_RETURN_IF_ERROR(files_.before_call());
    node_->synced_bytes = node_->bytes;
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Read(char* buffer, size_t size) override {
    GRADWIRE_RETURN_IF_ERROR(files_.before_call());
    const size_t read = node_->bytes.copy(buffer, size, position_);
    position_ += read;
    return read;
  }

  std::optional<uint64_t> Remaining() const override { return node_->bytes.size() - position_; }

 private:
  FakeFileSystem& files_;
  const std::shared_ptr<Node> node_;
  size_t position_ = 0;
};

FakeFileSystem::FakeFileSystem() : root_(std::make_shared<Node>()) {}

void FakeFileSystem::LosePower(Survivors survivors) { root_->LosePower(survivors); }

size_t FakeFileSystem::BytesUsed() const { return root_->BytesUsed(); }

std::string& FakeFileSystem::Contents(const std::string& path) { return Find(path).value()->bytes; }

absl::StatusOr<std::shared_ptr<FakeFileSystem::Node>> FakeFileSystem::Find(const std::string& path,
                                                                           bool create) const {
  GRADWIRE_RETURN_IF_ERROR(before_call());
  std::shared_ptr<Node> node = root_;
  for (const absl::string_view part : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    const std::string name(part);
    if (create) node->entries.try_emplace(name, std::make_shared<Node>());
    if (node->entries.count(name) == 0) return absl::NotFoundError("cannot find " + path);
    node = std::shared_ptr(node->entries[name]);
  }
  return node;
}

absl::StatusOr<std::unique_ptr<WritableFile>> FakeFileSystem::Create(const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto parent, Find(Parent(path)));
  return std::make_unique<File>(*this, parent->entries[Name(path)] = std::make_shared<Node>());
}

absl::StatusOr<std::unique_ptr<ByteSource>> FakeFileSystem::Open(const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto node, Find(path));
  return std::make_unique<File>(*this, node);
}

absl::Status FakeFileSystem::Rename(const std::string& from, const std::string& to) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto node, Find(from));
  GRADWIRE_ASSIGN_OR_RETURN(const auto old_parent, Find(Parent(from)));
  GRADWIRE_ASSIGN_OR_RETURN(const auto new_parent, Find(Parent(to)));
  old_parent->entries.erase(Name(from));
  new_parent->entries[Name(to)] = node;
  return absl::OkStatus();
}

absl::Status FakeFileSystem::Link(const std::string& from, const std::string& to) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto node, Find(from));
  GRADWIRE_ASSIGN_OR_RETURN(const auto parent, Find(Parent(to)));
  parent->entries[Name(to)] = node;
  return absl::OkStatus();
}

absl::Status FakeFileSystem::Remove(const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto node, Find(path));
  GRADWIRE_ASSIGN_OR_RETURN(const auto parent, Find(Parent(path)));
  if (!node->entries.empty()) return absl::FailedPreconditionError(path + " is not empty");
  parent->entries.erase(Name(path));
  return absl::OkStatus();
}

absl::Status FakeFileSystem::CreateDirectory(const std::string& path) {
  return Find(path, /*create=*/true).status();
}

absl::StatusOr<std::vector<std::string>> FakeFileSystem::List(const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto node, Find(path));
  std::vector<std::string> names;
  names.reserve(node->entries.size());
  for (const auto& [name, entry] : node->entries) names.push_back(name);
  return names;
}

absl::Status FakeFileSystem::SyncDirectory(const std::string& path) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto node, Find(path));
  node->synced_entries = node->entries;
  return absl::OkStatus();
}

// Locks are tested on the real file system.
absl::StatusOr<std::unique_ptr<FileLock>> FakeFileSystem::Lock(const std::string& /*path*/) {
  GRADWIRE_RETURN_IF_ERROR(before_call());
  return std::make_unique<FileLock>();
}

}  // namespace gradwire::testing
