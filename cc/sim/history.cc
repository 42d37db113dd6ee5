#include "cc/sim/history.h"

#include <array>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gradwire::sim {

std::string Describe(const Call& call) {
  const std::string what = call.kind == Call::Kind::kStep
                               ? absl::StrFormat("step %d (ticket %d)", call.step_before + 1,
                                                 call.ticket)
                               : std::array{
                                     "Resume", "",     "AllGather", "SaveCheckpoint",
                                     "Finish", "Stop", "closing"}[static_cast<size_t>(call.kind)];
  return absl::StrFormat("%s of worker %d, begun at %.6f", what, call.rank,
                         absl::ToDoubleSeconds(call.start - absl::UnixEpoch()));
}

absl::Status Violation(const Call& call, const std::string& problem) {
  return absl::InternalError(absl::StrCat(Describe(call), ": ", problem));
}

}  // namespace gradwire::sim
