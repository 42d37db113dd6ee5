#ifndef GRADWIRE_CC_CLIENT_EARLY_PUSH_H_
#define GRADWIRE_CC_CLIENT_EARLY_PUSH_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cc/algorithm/worker_end.h"
#include "cc/client/client.h"
#include "cc/local/model_tensor.h"
#include "proto/cluster.pb.h"
#include "proto/compressed.pb.h"

namespace gradwire {

// Begins a step's push during its backward pass, as each gradient is finished. It sends copies, and
// the step compares those with the gradients that it is given. If any differs, the step makes a new
// push, and nothing goes early until a step has found its gradients unchanged again.
//
// Autograd's threads call into it at any time. Its own functions are for one thread.
class EarlyPush {
 public:
  // What the shards have, by the tensor's number.
  using Sent = std::map<uint32_t, std::vector<proto::Segment>>;

  // Both must outlive this.
  EarlyPush(Client& client, absl::Span<const std::unique_ptr<WorkerEnd>> ends);
  ~EarlyPush();

  // While it is held, it leaves the ends alone.
  void Hold(bool held);

  // Has the next backward pass begin this push, for a step at `position`. `model` is in the order
  // of the plan.
  void Expect(ModelSpan model, const proto::PushId& id, const proto::Position& position);
  // Gives that push up.
  void Drop();

  // Waits until the shards have what was sent, and returns it. It returns nothing unless that is
  // what the ends would make now, of what `gradient_of` gives. They may then Advance.
  absl::StatusOr<Sent> Take(const proto::Position& position,
                            absl::FunctionRef<at::Tensor(uint32_t number)> gradient_of);

 private:
  class Hook;
  struct State;

  Client& client_;
  const std::shared_ptr<State> state_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_EARLY_PUSH_H_
