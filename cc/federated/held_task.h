#ifndef GRADWIRE_CC_FEDERATED_HELD_TASK_H_
#define GRADWIRE_CC_FEDERATED_HELD_TASK_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/federated/client_calls.h"
#include "cc/federated/client_memory.h"
#include "cc/federated/client_task.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/schedule.h"
#include "cc/federated/window.h"
#include "cc/privacy/masker.h"
#include "cc/tensor/tensor_map.h"
#include "proto/compressed.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// A client's own copy of its task, as that came. From it and the trained weights it makes the
// reply. Not safe for concurrent use.
class HeldTask {
 public:
  struct Reply {
    std::vector<proto::Segment> segments;
    proto::ClientRequest::Upload ending;
    // For the client's memory, if the server accepts.
    std::vector<ClientMemory::Slice> to_keep;
  };

  // Downloads the sub-model, and fills in `task`.
  static absl::StatusOr<std::unique_ptr<HeldTask>> Fetch(const ClientCalls& calls,
                                                         const proto::Assignment& assignment,
                                                         const ClientMemory& memory,
                                                         ClientTask& task);

  const proto::Assignment& assignment() const { return assignment_; }

  // For a plain round, and for a secure one. PermissionDenied says why the second gives no reply.
  absl::StatusOr<Reply> Encode(const ClientTask& task, const ClientMemory& memory) const;
  absl::StatusOr<Reply> Hide(const ClientTask& task, Masker& masker) const;

  void Remember(const Reply& reply, ClientMemory& memory) const;

 private:
  HeldTask(proto::Assignment assignment, ModelLayout layout, Schedule placement, int64_t client);

  absl::StatusOr<TensorMap> Changes(const ClientTask& task) const;
  absl::StatusOr<Reply> WithLocalTensors(const ClientTask& task) const;
  std::string Premise() const;

  const proto::Assignment assignment_;
  const ModelLayout layout_;
  const Schedule placement_;
  const SubModel part_;
  // What goes up again.
  TensorMap received_;
  std::string premise_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_HELD_TASK_H_
