#ifndef GRADWIRE_CC_EXPERIMENT_FOLDER_NAME_H_
#define GRADWIRE_CC_EXPERIMENT_FOLDER_NAME_H_

#include <string>

#include "cc/experiment/points.h"
#include "cc/experiment/settings.h"

namespace gradwire {

// Returns a name such as logistic_m0_lr0.1_sup1_sdwn1_b10_wd0_norm-2, with -full for
// full gradients. Other settings follow where they are not the default, and so does a
// checksum of the `points` of a file, so that different comparisons have different names.
std::string FolderName(const Settings& settings, const Points& points);

}  // namespace gradwire

#endif  // GRADWIRE_CC_EXPERIMENT_FOLDER_NAME_H_
