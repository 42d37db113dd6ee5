#include "cc/checkpoint/row_files.h"

#include <array>

#include "absl/algorithm/container.h"
#include "absl/base/casts.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/manifest.h"
#include "cc/checkpoint/streams.h"
#include "cc/table/table_proto.h"
#include "cc/tensor/reals.h"

namespace gradwire {
namespace {

using RowFile = proto::Manifest::RowFile;
using Size = std::array<char, sizeof(uint32_t)>;

// A block is about a MiB, or one row.
constexpr uint32_t kMostBlockBytes = 16 << 20;

std::string PathOf(const std::string& checkpoint, const RowFile& file) {
  return absl::StrCat(checkpoint, "/", file.name(), ".rows");
}

bool AreFinite(const google::protobuf::RepeatedField<float>& values) {
  return AreFinite(Reals(const_cast<float*>(values.data()), values.size()));
}

absl::Status WriteBlock(const std::string& block, ByteSink& sink) {
  const auto size = absl::bit_cast<Size>(static_cast<uint32_t>(block.size()));
  GRADWIRE_RETURN_IF_ERROR(sink.Append({size.data(), size.size()}));
  return sink.Append(block);
}

absl::Status ReadBlocks(ByteSource& source,
                        absl::FunctionRef<absl::Status(const std::string&)> take) {
  for (std::string block;;) {
    Size size{};
    GRADWIRE_ASSIGN_OR_RETURN(size_t read, source.Read(size.data(), size.size()));
    if (read < size.size() || absl::bit_cast<uint32_t>(size) > kMostBlockBytes) break;
    block.resize(absl::bit_cast<uint32_t>(size));
    if (block.empty() && source.Remaining().value_or(0) == 0) return absl::OkStatus();
    GRADWIRE_ASSIGN_OR_RETURN(read, source.Read(block.data(), block.size()));
    if (block.empty() || read < block.size()) break;
    GRADWIRE_RETURN_IF_ERROR(take(block));
  }
  return absl::DataLossError("it is cut short, or is not a file of rows");
}

absl::Status ForEachBlock(FileSystem& files, const std::string& path,
                          const proto::Manifest& manifest, RowShare share,
                          absl::FunctionRef<absl::Status(const std::string&)> take) {
  for (int i = share.reader; i < manifest.row_files_size(); i += share.readers) {
    const std::string file_path = PathOf(path, manifest.row_files(i));
    GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Open(file_path));
    SummingSource source(*file);
    GRADWIRE_RETURN_IF_ERROR(Annotate(file_path, ReadBlocks(source, take)));
    if (static_cast<uint32_t>(source.crc) != manifest.row_files(i).crc32c())
      return absl::DataLossError(
          absl::StrCat(file_path, " is not the file that the manifest lists"));
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::TableState> FindSavedTable(const proto::RunState& run,
                                                 const std::string& name, const Table& table) {
  for (const proto::TableState& saved : run.tables()) {
    if (saved.parameter() != name) continue;
    GRADWIRE_RETURN_IF_ERROR(CheckSameRows(saved.spec(), table.options()));
    return saved;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the checkpoint was made for another model: it has no table ", Quoted(name)));
}

}  // namespace

absl::StatusOr<RowFile> WriteRowFile(FileSystem& files, const std::string& path, uint32_t layer,
                                     uint32_t writer, RowScan& scan) {
  RowFile written;
  written.set_name(absl::StrCat("layer-", layer, "-", writer));
  written.set_layer(layer);
  GRADWIRE_ASSIGN_OR_RETURN(const auto file, files.Create(PathOf(path, written)));
  SummingSink sink(*file);
  GRADWIRE_RETURN_IF_ERROR(scan.ForEach([&](const proto::Rows& rows) {
    if (!AreFinite(rows.values()) || !AreFinite(rows.state())) {
      return AboutTable(scan.tables().at(rows.table()).spec().name(),
                        absl::FailedPreconditionError(
                            "it holds a NaN or an infinity, so training has diverged, and the "
                            "earlier checkpoints are kept"));
    }
    written.set_records(written.records() + rows.ids_size() + rows.counted_ids_size());
    return WriteBlock(rows.SerializeAsString(), sink);
  }));
  GRADWIRE_RETURN_IF_ERROR(WriteBlock("", sink));
  GRADWIRE_RETURN_IF_ERROR(file->Sync());
  written.set_crc32c(static_cast<uint32_t>(sink.crc));
  return written;
}

absl::Status ShareRowFiles(FileSystem& files, const std::string& from, const std::string& to,
                           const proto::Manifest& manifest) {
  for (const RowFile& file : manifest.row_files())
    GRADWIRE_RETURN_IF_ERROR(LinkOrCopy(files, PathOf(from, file), PathOf(to, file)));
  return absl::OkStatus();
}

absl::Status VerifyRowFiles(FileSystem& files, const std::string& path,
                            const proto::Manifest& manifest, RowShare share) {
  return ForEachBlock(files, path, manifest, share,
                      [](const std::string& /*block*/) { return absl::OkStatus(); });
}

absl::Status ReadRowFiles(FileSystem& files, const std::string& path,
                          const proto::Manifest& manifest, RowShare share,
                          absl::FunctionRef<absl::Status(proto::Rows& rows)> take) {
  return ForEachBlock(files, path, manifest, share, [&](const std::string& block) {
    proto::Rows rows;
    if (!rows.ParseFromString(block) ||
        rows.table() >= static_cast<size_t>(manifest.run().tables_size()))
      return absl::DataLossError("it has a block that is of none of the checkpoint's tables");
    return take(rows);
  });
}

absl::Status CheckSameTables(const proto::RunState& run, const Tables& tables) {
  for (const auto& [name, table] : tables)
    GRADWIRE_RETURN_IF_ERROR(FindSavedTable(run, name, *table).status());
  const auto is_named = [](const proto::TableState& saved, const auto& own) {
    return saved.parameter() == own.first;
  };
  if (absl::c_equal(run.tables(), tables, is_named)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the checkpoint was made for another model, with more tables");
}

absl::Status LoadRowFiles(FileSystem& files, const std::string& path,
                          const proto::Manifest& manifest,
                          const std::vector<std::shared_ptr<RowStore>>& stores) {
  return ReadRowFiles(files, path, manifest, {}, [&](proto::Rows& rows) {
    RowStore* const store = stores.at(rows.table()).get();
    if (store == nullptr) return absl::OkStatus();
    if (store->State().state_kind() !=
        manifest.run().tables(static_cast<int>(rows.table())).state_kind())
      rows.clear_state();
    return store->Load(rows);
  });
}

absl::StatusOr<std::map<std::string, std::shared_ptr<RowStore>>> ReadTables(FileSystem& files,
                                                                            const std::string& path,
                                                                            const Tables& tables) {
  std::map<std::string, std::shared_ptr<RowStore>> by_name;
  if (tables.empty()) return by_name;
  GRADWIRE_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files, path));
  for (const auto& [name, table] : tables) {
    GRADWIRE_ASSIGN_OR_RETURN(const proto::TableState saved,
                              FindSavedTable(manifest.run(), name, *table));
    by_name[name] = std::make_shared<RowStore>(table->options(), saved);
  }
  std::vector<std::shared_ptr<RowStore>> stores;
  for (const proto::TableState& saved : manifest.run().tables())
    stores.push_back(by_name.count(saved.parameter()) > 0 ? by_name[saved.parameter()] : nullptr);
  GRADWIRE_RETURN_IF_ERROR(LoadRowFiles(files, path, manifest, stores));
  return by_name;
}

}  // namespace gradwire
