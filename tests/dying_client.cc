// dying_client HOST:PORT ID STAGE: a federated client that adds its number to every weight. It
// sends itself SIGKILL in place of its answer to that stage of a secure round.

#include <csignal>
#include <cstdint>
#include <iostream>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/federated_client.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/federated_dial.h"

namespace gradwire {
namespace {

absl::Status Run(const std::string& address, int64_t id, int fatal_stage) {
  GRADWIRE_ASSIGN_OR_RETURN(const Security security, SecurityFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(const FederatedLink link, DialFederatedServer(address, security));
  const auto dying = [&](const proto::ClientRequest& request) {
    const proto::MaskingStep& answer =
        request.has_upload() ? request.upload().masking() : request.masking();
    if ((request.has_masking() || request.upload().last()) && answer.stage() == fatal_stage &&
        std::raise(SIGKILL) != 0)
      std::cerr << "it could not die\n";
    return link(request);
  };
  std::cout << "dialling\n" << std::flush;
  return FederatedClient(dying, {id}).Run([&](ClientTask& task) {
    for (auto& [name, weight] : task.weights) weight.add_(id);
    task.samples = 1;
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) {
  int64_t id = 0;
  int stage = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &id) || !absl::SimpleAtoi(argv[3], &stage)) return 2;
  const absl::Status status =
      gradwire::CatchAsStatus([&] { return gradwire::Run(argv[1], id, stage); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
