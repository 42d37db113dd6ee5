// How the rows of tables get to a job's shards, and what becomes of them when a worker leaves.

#ifndef GRADWIRE_CC_WORKER_TABLE_MOVES_H_
#define GRADWIRE_CC_WORKER_TABLE_MOVES_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "cc/checkpoint/row_files.h"
#include "cc/client/job_tables.h"
#include "cc/table/anchor.h"
#include "cc/worker/training.h"

namespace gradwire {

// Gives the shards the rows that these tables have in this process, with the optimizer's state if
// that is `owner`'s.
absl::Status UploadTables(Client& client, const Tables& tables, uint64_t owner);

// Gives them this worker's share of the rows in the checkpoint at `path`.
absl::Status RestoreTables(Training& training, Client& client, const std::string& path,
                           const Tables& tables, RowShare share);

// Has the tables free their own rows, and read the shards' until one of the next two is called.
void LendTables(const Tables& tables, const std::shared_ptr<JobTables>& job);

// For a worker that leaves in good order. Each table then loads its rows from the last checkpoint,
// when it is next used. With no such checkpoint the first worker takes them back, if they are few.
absl::Status TakeBackTables(Training& training, const Tables& tables, JobTables& job);

// Any table that still reads the shards' rows then has none, and says so.
void LoseTables(const Tables& tables, const JobTables& job);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_TABLE_MOVES_H_
