#ifndef GRADWIRE_CC_CLI_LAUNCH_COMMAND_H_
#define GRADWIRE_CC_CLI_LAUNCH_COMMAND_H_

#include "cc/cli/command.h"

namespace gradwire {

// `gradwire launch`.
Command LaunchCommand();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_LAUNCH_COMMAND_H_
