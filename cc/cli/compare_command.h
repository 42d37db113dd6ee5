#ifndef GRADWIRE_CC_CLI_COMPARE_COMMAND_H_
#define GRADWIRE_CC_CLI_COMPARE_COMMAND_H_

#include "cc/cli/command.h"

namespace gradwire {

// `gradwire compare`.
Command CompareCommand();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_COMPARE_COMMAND_H_
