#include <cstdint>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "cc/base/byte_count.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/cli/commands.h"
#include "cc/plan/view.h"
#include "cc/rpc/address.h"
#include "cc/rpc/environment.h"
#include "cc/rpc/grpc_link.h"

namespace gradwire {
namespace {

std::string Bytes(uint64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

std::string FormatView(const proto::View& view) {
  std::string text =
      absl::StrFormat("\nView %d. Copies of each shard: %d. Processes lost: %d. Repairs: %d.\n",
                      view.number(), LeastCopies(view), view.losses(), view.repairs());
  for (const Host& host : view.hosts()) {
    std::vector<int> shards;
    for (int shard = 0; shard < view.shards_size(); ++shard) {
      if (Holds(view, host.id(), shard)) shards.push_back(shard);
    }
    absl::StrAppend(&text, "  ", absl::Utf8SafeCHexEscape(NameOf(host)), ": shards ",
                    shards.empty() ? "none" : absl::StrJoin(shards, ", "),
                    host.id() == view.coordinator() ? "; coordinates" : "",
                    host.is_leaving() ? "; is leaving" : "", "\n");
  }
  for (const proto::View::Change& each : view.changes())
    absl::StrAppend(&text, "  view ", each.view(), ": ", absl::Utf8SafeCHexEscape(each.what()),
                    "\n");
  return text;
}

std::string Format(const proto::JobStatus& status) {
  std::string text =
      absl::StrCat("State: ", absl::Utf8SafeCHexEscape(status.state()),
                   status.state() == "training" ? absl::StrCat(", at step ", status.steps()) : "",
                   "\nThis shard holds ", Bytes(status.shard_bytes()), ".\n");
  if (!status.last_end().empty())
    absl::StrAppend(&text, "The last job ended: ", absl::Utf8SafeCHexEscape(status.last_end()),
                    ".\n");
  if (status.has_view()) text += FormatView(status.view());
  if (status.workers().empty())
    return text + (status.shard_bytes() > 0 && !status.has_view()
                       ? "The job's first server knows its workers.\n"
                       : "");
  absl::StrAppendFormat(&text, "\n%6s  %-8s %8s %12s %10s %10s %10s %10s %7s  %s\n", "worker",
                        "state", "step", "last contact", "waited", "dense", "sent", "received",
                        "ratio", "waiting now");
  for (const proto::JobStatus::Worker& each : status.workers()) {
    const proto::Traffic& traffic = each.traffic();
    const auto moved = static_cast<double>(traffic.up() + traffic.down());
    absl::StrAppendFormat(
        &text, "%6d  %-8s %8d %12s %10s %10s %10s %10s %7s  %s\n", each.rank(),
        absl::Utf8SafeCHexEscape(each.state()), each.steps(),
        absl::StrFormat("%.1f s ago", each.silent_seconds()),
        absl::StrFormat("%.1f s", each.total_wait_seconds()), Bytes(traffic.dense()),
        Bytes(traffic.up()), Bytes(traffic.down()),
        traffic.dense() == 0
            ? "-"
            : absl::StrFormat("%.1f", 2 * static_cast<double>(traffic.dense()) / moved),
        each.waiting_in().empty() ? "-"
                                  : absl::StrFormat("%.1f s, %s", each.waiting_seconds(),
                                                    absl::Utf8SafeCHexEscape(each.waiting_in())));
  }
  return text;
}

absl::StatusOr<int> Run(const std::string& address, bool as_json) {
  constexpr absl::Duration kTimeout = absl::Seconds(30);
  GRADWIRE_ASSIGN_OR_RETURN(const Security security, SecurityFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(const Dialer dialer, Dialer::Create(security, kTimeout, kTimeout));
  absl::StatusOr<proto::JobStatus> status = dialer.FetchStatus(address);
  if (!status.ok()) return Annotate(address, status.status());
  // With two copies, any process of the job knows which one coordinates it now.
  if (const Host* coordinator = FindHost(status->view(), status->view().coordinator());
      coordinator != nullptr && status->state() != "training") {
    absl::StatusOr<proto::JobStatus> own = dialer.FetchStatus(coordinator->address());
    if (own.ok() && own->view().job() == status->view().job()) {
      own->set_shard_bytes(status->shard_bytes());
      status = std::move(own);
    }
  }
  GRADWIRE_ASSIGN_OR_RETURN(const std::string text,
                            as_json ? ToJsonLine(*status) : Format(*status));
  std::cout << text;
  return 0;
}

absl::StatusOr<Command::Action> Prepare(const Arguments& arguments) {
  if (arguments.positional().size() != 1)
    return Invalid("it takes one address, and got ", arguments.positional().size());
  GRADWIRE_ASSIGN_OR_RETURN(const Address address, Address::Parse(arguments.positional()[0]));
  return [=] { return Run(address.ToString(), arguments.Has("json")); };
}

}  // namespace

Command StatusCommand() {
  return {
      "status",
      "Shows how a job and its workers are doing.",
      "HOST:PORT [--json]",
      "Asks worker 0, or the job's first server, for the step, each worker's last contact and\n"
      "wait, and its bytes before compression (dense, in each direction) and after. It needs\n"
      "the job's token and TLS settings, in the same variables as a worker. With two copies, ask\n"
      "any process of the job or its witness: it also shows who holds each shard, and each loss.",
      {{"json", "", "Prints one line of JSON, as JobStatus in proto/status.proto describes."}},
      {"GRADWIRE_TOKEN_FILE=token gradwire status 10.0.0.5:29500"},
      Prepare};
}

}  // namespace gradwire
