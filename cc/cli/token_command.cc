#include <cstdint>
#include <iostream>

#include "absl/status/statusor.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/cli/commands.h"
#include "cc/codec/spec_words.h"
#include "cc/rpc/client_token.h"
#include "cc/rpc/environment.h"

namespace gradwire {
namespace {

absl::StatusOr<Command::Action> Prepare(const Arguments& arguments) {
  if (arguments.positional().size() != 1) return Invalid("it takes one client's number");
  GRADWIRE_ASSIGN_OR_RETURN(const int64_t client,
                            ParseInteger("the client", arguments.positional()[0]));
  if (client < 0) return Invalid("clients are numbered from 0");
  return [client]() -> absl::StatusOr<int> {
    GRADWIRE_ASSIGN_OR_RETURN(const Security security, SecurityFromEnvironment());
    if (security.token.empty())
      return Invalid("it needs the server's token, in GRADWIRE_TOKEN or GRADWIRE_TOKEN_FILE");
    std::cout << ClientToken(security.token, client) << '\n';
    return 0;
  };
}

}  // namespace

Command TokenCommand() {
  return {
      "token",
      "Prints the token of one federated client.",
      "CLIENT",
      "Derives it from the server's own token, which is in GRADWIRE_TOKEN or GRADWIRE_TOKEN_FILE.\n"
      "With it a client can call that server, but only under its own number.",
      {},
      {"GRADWIRE_TOKEN_FILE=token gradwire token 7 > client-7.token"},
      Prepare};
}

}  // namespace gradwire
