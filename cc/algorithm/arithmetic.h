#ifndef GRADWIRE_CC_ALGORITHM_ARITHMETIC_H_
#define GRADWIRE_CC_ALGORITHM_ARITHMETIC_H_

#include <string>

#include "absl/status/status.h"
#include "cc/plan/plan.h"

namespace gradwire {

// Names whatever of this processor decides the bits of the plan's updates. It is empty if any
// processor gives the same.
std::string ArithmeticOf(const Plan& plan);

// Returns FailedPrecondition if a copy that is kept here would drift from one that is kept by a
// process with `other`.
absl::Status CheckSameArithmetic(const Plan& plan, const std::string& other);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_ARITHMETIC_H_
