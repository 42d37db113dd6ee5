#ifndef GRADWIRE_CC_CLI_TOKEN_COMMAND_H_
#define GRADWIRE_CC_CLI_TOKEN_COMMAND_H_

#include "cc/cli/command.h"

namespace gradwire {

// `gradwire token`.
Command TokenCommand();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_TOKEN_COMMAND_H_
