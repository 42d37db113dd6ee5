#ifndef GRADWIRE_CC_CLI_SERVE_COMMAND_H_
#define GRADWIRE_CC_CLI_SERVE_COMMAND_H_

#include "cc/cli/command.h"

namespace gradwire {

// `gradwire serve`.
Command ServeCommand();

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_SERVE_COMMAND_H_
