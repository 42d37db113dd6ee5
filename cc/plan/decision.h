#ifndef GRADWIRE_CC_PLAN_DECISION_H_
#define GRADWIRE_CC_PLAN_DECISION_H_

#include "cc/kernels/philox.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Has `decision` name one more push. They must come in the order of rank. The decision stays the
// same size while the ranks are consecutive, so a step of all the workers takes a few bytes.
inline void AddPush(const proto::PushId& push, proto::Decision& decision) {
  auto& runs = *decision.mutable_runs();
  if (runs.empty() || runs.rbegin()->end() != push.rank()) runs.Add()->set_begin(push.rank());
  runs.rbegin()->set_end(push.rank() + 1);
  decision.set_digest(decision.digest() + DeriveKey(push.rank(), push.member(), push.serial()));
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_DECISION_H_
