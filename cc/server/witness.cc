#include "cc/server/witness.h"

#include <cstddef>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

// A job that is running asks several times in each timeout, so only finished ones are forgotten.
constexpr size_t kJobsKept = 4096;

}  // namespace

proto::View Witness::Decide(const proto::Proposal& proposal) {
  const absl::MutexLock lock(&mutex_);
  if (entries_.count(proposal.key()) == 0) {
    if (!proposal.has_next() || proposal.job() != 0) return {};
    if (entries_.size() == kJobsKept) {
      entries_.erase(absl::c_min_element(entries_, [](const auto& a, const auto& b) {
        return a.second.last_used < b.second.last_used;
      }));
    }
  }
  Entry& entry = entries_[proposal.key()];
  entry.last_used = ++uses_;
  if (proposal.has_next() && proposal.job() == entry.view.job() &&
      proposal.number() == entry.view.number())
    newest_ = entry.view = proposal.next();
  return entry.view;
}

proto::View Witness::Newest() const {
  const absl::MutexLock lock(&mutex_);
  return newest_;
}

}  // namespace gradwire
