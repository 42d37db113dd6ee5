#ifndef GRADWIRE_CC_PLAN_DEAL_H_
#define GRADWIRE_CC_PLAN_DEAL_H_

#include <cstdint>
#include <vector>

#include "cc/plan/plan.h"

namespace gradwire {

// Returns the shard of each part. Each shard has an even share of the bytes.
std::vector<uint32_t> DealParts(const Plan& plan);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_DEAL_H_
