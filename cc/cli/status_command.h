#ifndef GRADWIRE_CC_CLI_STATUS_COMMAND_H_
#define GRADWIRE_CC_CLI_STATUS_COMMAND_H_

#include "cc/cli/command.h"

namespace gradwire {

// `gradwire status`.
Command StatusCommand();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_STATUS_COMMAND_H_
