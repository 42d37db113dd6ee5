#ifndef GRADWIRE_CC_CLI_INSPECT_COMMAND_H_
#define GRADWIRE_CC_CLI_INSPECT_COMMAND_H_

#include "cc/cli/command.h"

namespace gradwire {

// `gradwire inspect`.
Command InspectCommand();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_INSPECT_COMMAND_H_
