#ifndef GRADWIRE_CC_WORKER_JOINT_WRITE_H_
#define GRADWIRE_CC_WORKER_JOINT_WRITE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/checkpoint/checkpoint_folder.h"
#include "cc/client/client.h"
#include "cc/table/row_scan.h"
#include "cc/worker/row_chain.h"
#include "cc/worker/run_options.h"
#include "cc/worker/shard_snapshot.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// One worker's part in writing a job's checkpoint, for its BackgroundWriter to run. The leader
// makes the folder, each writes its own parts there, and the leader publishes it.
struct JointWrite {
  // Waits for the other `members`. If `status` or any worker's write is an error, nothing is
  // published and all return an error. It is Aborted if a worker was lost.
  absl::Status operator()(const Checkpoint& snapshot, absl::Status status);

  CheckpointOptions options;
  std::shared_ptr<CheckpointFolder> folder;
  std::shared_ptr<Client> client;
  uint32_t rank;
  uint32_t leader = 0;
  bool in_step = true;
  proto::Gather members;
  // The shards whose parts this worker writes.
  std::vector<ShardSnapshot> shards;
  // Their rows, if the job has tables: all, or what has changed since `base`.
  std::map<uint32_t, std::shared_ptr<RowScan>> rows;
  RowChain base;
  // It is set once the checkpoint has been published.
  std::shared_ptr<RowChain> chain;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_JOINT_WRITE_H_
