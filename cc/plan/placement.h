#ifndef GRADWIRE_CC_PLAN_PLACEMENT_H_
#define GRADWIRE_CC_PLAN_PLACEMENT_H_

#include "proto/view.pb.h"

namespace gradwire {

// Changes the view's holders as Repaired describes, and moves as few shards as it can. Returns
// false, and changes nothing, if no host can hold one.
bool PlaceCopies(proto::View& view);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_PLACEMENT_H_
