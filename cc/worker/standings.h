#ifndef GRADWIRE_CC_WORKER_STANDINGS_H_
#define GRADWIRE_CC_WORKER_STANDINGS_H_

#include <cstdint>
#include <map>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/client.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Where each worker of a gathering stands, by its rank.
using Standings = std::map<uint32_t, proto::Standing>;

// Whether both have written to this tensor, and left the same values in it.
inline bool WroteAlike(const proto::Writes& a, const proto::Writes& b, uint32_t number) {
  return a.checksums().contains(number) && b.checksums().contains(number) &&
         a.checksums().at(number) == b.checksums().at(number);
}

// Returns the messages that the workers have brought to a gathering, by rank. One that cannot be
// read ends the client.
template <class Message>
absl::StatusOr<std::map<uint32_t, Message>> ParseAll(Client& client,
                                                     absl::Span<const proto::Contribution> all) {
  std::map<uint32_t, Message> messages;
  for (const proto::Contribution& each : all) {
    if (!messages[each.rank()].ParseFromString(each.payload()))
      return client.Fail(Invalid("worker ", each.rank(), " sent a bad report"));
  }
  return messages;
}

// Waits for the workers that `gather` names, or else for all, and returns what each has brought,
// this one included.
template <class Message>
absl::StatusOr<std::map<uint32_t, Message>> ShareWithAll(Client& client, absl::string_view purpose,
                                                         const Message& own,
                                                         proto::Gather gather = {}) {
  gather.set_purpose(purpose);
  gather.set_payload(own.SerializeAsString());
  GRADWIRE_ASSIGN_OR_RETURN(const auto all, client.Gather(std::move(gather)));
  return ParseAll<Message>(client, all);
}

// How each stage of a job's checkpoint went, by the worker's rank.
using CheckpointReports = std::map<uint32_t, proto::CheckpointReport>;

// Returns a report with the error of `status`, if it has one.
proto::CheckpointReport ReportOf(const absl::Status& status);

// Returns Aborted or FailedPrecondition for the first error that is not of damage, or else DataLoss
// for the first that is.
absl::Status FirstError(const CheckpointReports& reports);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_STANDINGS_H_
