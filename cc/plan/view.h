#ifndef GRADWIRE_CC_PLAN_VIEW_H_
#define GRADWIRE_CC_PLAN_VIEW_H_

#include <cstdint>
#include <vector>

#include "cc/plan/plan.h"

namespace gradwire {

// Who holds each part of a job, as of one epoch. Unlike the Plan, it can change while the job runs.
struct View {
  // Returns the first view, in which each shard has an even share of the bytes.
  static View Deal(const Plan& plan);

  // It rises whenever the members change.
  uint32_t epoch = 0;
  // The shard of each part.
  std::vector<uint32_t> holders;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_VIEW_H_
