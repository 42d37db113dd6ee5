// A federated client in C++, for `gradwire serve --federated`. In place of training it adds 1
// to every weight, which makes what the server must end with easy to check.

#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "cc/base/status_macros.h"
#include "cc/gradwire.h"

namespace {

constexpr std::string_view kHelp =
    "Usage: federated_client HOST:PORT ID\n\n"
    "Takes part in a federated server's rounds, and adds 1 to every weight.\n\n"
    "Example:\n  tools/bazel run //cc/examples:federated_client -- 127.0.0.1:29500 0\n";

absl::Status Run(const std::string& address, int64_t id) {
  GRADWIRE_ASSIGN_OR_RETURN(const gradwire::Security security, gradwire::SecurityFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(gradwire::FederatedLink link,
                            gradwire::DialFederatedServer(address, security));
  return gradwire::FederatedClient(std::move(link), {id}).Run([](gradwire::ClientTask& task) {
    std::cout << "round " << task.assignment.ticket().round() << " at the rate "
              << task.assignment.rate() << '\n'
              << std::flush;
    for (auto& [name, weight] : task.weights) weight = weight.add(1);
    task.samples = 1;
    return absl::OkStatus();
  });
}

}  // namespace

int main(int argc, char** argv) try {
  int64_t id = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[2], &id)) {
    const bool asked = argc > 1 && std::string_view(argv[1]) == "--help";
    (asked ? std::cout : std::cerr) << kHelp;
    return asked ? 0 : 2;
  }
  const absl::Status status = Run(argv[1], id);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
