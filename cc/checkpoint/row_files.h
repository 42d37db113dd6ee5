// The files in which checkpoints keep the rows of tables. Each function needs a few MiB beyond the
// rows themselves, and its errors name the file.

#ifndef GRADWIRE_CC_CHECKPOINT_ROW_FILES_H_
#define GRADWIRE_CC_CHECKPOINT_ROW_FILES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cc/base/file_system.h"
#include "cc/table/anchor.h"
#include "cc/table/row_scan.h"
#include "cc/table/row_store.h"
#include "proto/checkpoint.pb.h"

namespace gradwire {

// One of so many readers, among which a checkpoint's files are dealt out.
struct RowShare {
  int reader = 0;
  int readers = 1;
};

// Writes and syncs one writer's file of a layer, in the checkpoint at `path`. It refuses rows that
// hold a NaN or an infinity.
absl::StatusOr<proto::Manifest::RowFile> WriteRowFile(FileSystem& files, const std::string& path,
                                                      uint32_t layer, uint32_t writer,
                                                      RowScan& scan);

// Gives the checkpoint at `to` the files of rows that the manifest of the one at `from` lists. They
// share them where they can.
absl::Status ShareRowFiles(FileSystem& files, const std::string& from, const std::string& to,
                           const proto::Manifest& manifest);

// Returns DataLoss for a file that is not as the manifest says.
absl::Status VerifyRowFiles(FileSystem& files, const std::string& path,
                            const proto::Manifest& manifest, RowShare share = {});

// Gives `take` each block, which is of one of the manifest's tables. It then fails as the last
// does.
absl::Status ReadRowFiles(FileSystem& files, const std::string& path,
                          const proto::Manifest& manifest, RowShare share,
                          absl::FunctionRef<absl::Status(proto::Rows& rows)> take);

// Returns FailedPrecondition unless the checkpoint has just these tables.
absl::Status CheckSameTables(const proto::RunState& run, const Tables& tables);

// Loads the stores that are not null, which are in the order of the manifest's tables. Each gets
// the optimizer's state only if it keeps the same kind.
absl::Status LoadRowFiles(FileSystem& files, const std::string& path,
                          const proto::Manifest& manifest,
                          const std::vector<std::shared_ptr<RowStore>>& stores);

// Returns new stores with the rows of some tables, by their names there, and no optimizer state.
absl::StatusOr<std::map<std::string, std::shared_ptr<RowStore>>> ReadTables(FileSystem& files,
                                                                            const std::string& path,
                                                                            const Tables& tables);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CHECKPOINT_ROW_FILES_H_
