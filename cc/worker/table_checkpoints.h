// The tables' part in the checkpoints of a run that is alone and does not compress.

#ifndef GRADWIRE_CC_WORKER_TABLE_CHECKPOINTS_H_
#define GRADWIRE_CC_WORKER_TABLE_CHECKPOINTS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/local/model_tensor.h"
#include "cc/table/anchor.h"
#include "cc/worker/training.h"

namespace gradwire {

// Returns InvalidArgument if one has two names.
absl::StatusOr<Tables> TablesOf(ModelSpan model);

// Does Training::StartWriting, with the rows that the model's tables have now.
absl::Status StartWritingAlone(Training& training, const Checkpoint& live, ModelSpan model);

// Reads the rows of the checkpoint at `path`, calls `resume` for all else, and if both succeed
// gives the tables those rows.
absl::Status ResumeWithTables(Training& training, const std::string& path, ModelSpan model,
                              absl::FunctionRef<absl::Status()> resume);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_TABLE_CHECKPOINTS_H_
