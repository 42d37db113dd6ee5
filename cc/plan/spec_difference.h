#ifndef GRADWIRE_CC_PLAN_SPEC_DIFFERENCE_H_
#define GRADWIRE_CC_PLAN_SPEC_DIFFERENCE_H_

#include <cstdint>
#include <string>

#include "proto/cluster.pb.h"

namespace gradwire {

// Says how two workers' specs differ, or returns "" if they do not.
std::string SpecDifference(const proto::JobSpec& first, uint32_t first_rank,
                           const proto::JobSpec& second, uint32_t second_rank);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_SPEC_DIFFERENCE_H_
