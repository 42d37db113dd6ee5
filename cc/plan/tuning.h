#ifndef GRADWIRE_CC_PLAN_TUNING_H_
#define GRADWIRE_CC_PLAN_TUNING_H_

// The rules by which an automatic compression chooses, which docs/slow-links.md explains. `bytes`
// are those of a push that is not compressed, and the measures those of the slowest worker.

#include <string>

#include "proto/cluster.pb.h"

namespace gradwire {

// Whether the job is to exchange gradients as they are, however short its batches.
bool IsFastLink(const proto::Measures& measures, double bytes);

// Returns the spec for any other link. It has local steps, if only one at a time.
std::string SpecForSlowLink(const proto::Measures& measures, double bytes);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_TUNING_H_
