#ifndef GRADWIRE_CC_CLI_COMMANDS_H_
#define GRADWIRE_CC_CLI_COMMANDS_H_

#include "cc/cli/command.h"

namespace gradwire {

// The subcommands of `gradwire`, each in a file of its own.
Command LaunchCommand();
Command ServeCommand();
Command StatusCommand();
Command TokenCommand();
Command InspectCommand();
Command CompareCommand();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_COMMANDS_H_
