#include "cc/plan/view.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cc/plan/placement.h"

namespace gradwire {
namespace {

constexpr int kChangesKept = 16;
// More than a store can have decided that none of the members has heard of.
constexpr uint64_t kLeap = 1000;

void Advance(proto::View& view, const std::vector<std::string>& clauses, uint64_t by = 1) {
  view.set_number(view.number() + by);
  if (view.changes_size() == kChangesKept) view.mutable_changes()->erase(view.changes().begin());
  proto::View::Change& change = *view.add_changes();
  change.set_view(view.number());
  std::string what = absl::StrCat(absl::StrJoin(clauses, ", and "), ".");
  what[0] = absl::ascii_toupper(what[0]);
  change.set_what(std::move(what));
}

void Add(const Host& host, proto::View& view) {
  *view.add_hosts() = host;
  view.set_last_member(std::max(view.last_member(), host.member()));
  absl::c_stable_sort(*view.mutable_hosts(), [](const Host& a, const Host& b) {
    return std::pair(IsWorker(a), a.number()) < std::pair(IsWorker(b), b.number());
  });
}

// Gives the next view another coordinator, if this one's has gone or is going.
void Appoint(proto::View& view, std::vector<std::string>& clauses) {
  const Host* present = FindHost(view, view.coordinator());
  if (present != nullptr && !present->is_leaving()) return;
  const Host& heir = *absl::c_min_element(view.hosts(), [&](const Host& a, const Host& b) {
    return std::pair(!HoldsAny(view, a.id()), a.is_leaving()) <
           std::pair(!HoldsAny(view, b.id()), b.is_leaving());
  });
  if (&heir == present) return;
  view.set_coordinator(heir.id());
  view.set_reign(view.number() + 1);
  clauses.push_back(absl::StrCat(NameOf(heir), " coordinates"));
}

std::string NameShards(const std::vector<int>& shards) {
  constexpr size_t kShown = 16;
  return shards.size() > kShown
             ? absl::StrCat(shards.size(), " shards")
             : absl::StrCat(shards.size() == 1 ? "shard " : "shards ", absl::StrJoin(shards, ", "));
}

// The losses that together have taken a shard are among these.
std::string RecentChanges(const proto::View& view) {
  std::string text;
  for (int i = std::max(0, view.changes_size() - 3); i < view.changes_size(); ++i)
    absl::StrAppend(&text, " View ", view.changes(i).view(), ": ", view.changes(i).what());
  return text;
}

}  // namespace

std::string NameOf(const Host& host) {
  return absl::StrCat(IsWorker(host) ? "worker " : "server ", host.number(), " at ",
                      host.address());
}

Host HostOfWorker(uint32_t rank, uint32_t member, const proto::Join& join) {
  Host host;
  host.set_id(join.token());
  host.set_address(join.address());
  host.set_number(rank);
  host.set_member(member);
  return host;
}

Host HostOfServer(uint32_t place, const std::string& address, uint64_t view) {
  Host host;
  host.set_id(view << 32 | place);
  host.set_address(address);
  host.set_number(place);
  return host;
}

const Host* FindHost(const proto::View& view, uint64_t id) {
  const auto found =
      absl::c_find_if(view.hosts(), [&](const Host& each) { return each.id() == id; });
  return found == view.hosts().end() ? nullptr : &*found;
}

bool Holds(const proto::View& view, uint64_t host, uint32_t shard) {
  return shard < static_cast<uint32_t>(view.shards_size()) &&
         absl::c_linear_search(view.shards(static_cast<int>(shard)).hosts(), host);
}

bool HoldsAny(const proto::View& view, uint64_t host) {
  return absl::c_any_of(view.shards(), [&](const proto::View::Holders& holders) {
    return absl::c_linear_search(holders.hosts(), host);
  });
}

int LeastCopies(const proto::View& view) {
  int least = view.shards().empty() ? 0 : view.shards(0).hosts_size();
  for (const proto::View::Holders& each : view.shards()) least = std::min(least, each.hosts_size());
  return least;
}

bool IsWhole(const proto::View& view, uint32_t shards) {
  std::set<uint64_t> ids;
  for (const Host& each : view.hosts()) ids.insert(each.id());
  const auto is_there = [&](uint64_t id) { return ids.count(id) > 0; };
  return static_cast<uint32_t>(view.shards_size()) == shards && is_there(view.coordinator()) &&
         absl::c_all_of(view.shards(), [&](const proto::View::Holders& holders) {
           return !holders.hosts().empty() && absl::c_all_of(holders.hosts(), is_there);
         });
}

proto::View FirstView(uint64_t job, const std::vector<Host>& hosts, uint32_t shards,
                      bool two_copies) {
  proto::View view;
  view.set_job(job);
  view.mutable_hosts()->Assign(hosts.begin(), hosts.end());
  view.set_coordinator(hosts.at(0).id());
  for (uint32_t shard = 0; shard < shards; ++shard)
    view.add_shards()->add_hosts(hosts.at(shard).id());
  if (!two_copies) return view;
  for (const Host& each : hosts) view.set_last_member(std::max(view.last_member(), each.member()));
  PlaceCopies(view);
  Advance(view, {"the job has started"});
  view.set_reign(view.number());
  return view;
}

proto::Proposal ProposalOf(const proto::View& stored, proto::View next) {
  proto::Proposal proposal;
  *proposal.mutable_next() = std::move(next);
  proposal.set_job(stored.job());
  proposal.set_number(stored.number());
  return proposal;
}

proto::View With(proto::View view, const Host& worker) {
  // Nobody would find the last owner of its address dead, now that the port answers again.
  std::map<uint64_t, std::string> gone;
  for (const Host& each : view.hosts()) {
    if (IsWorker(each) && each.address() == worker.address()) gone[each.id()] = "has died";
  }
  if (!gone.empty()) view = Without(std::move(view), gone);
  Add(worker, view);
  Advance(view, {absl::StrCat(NameOf(worker), " has joined")});
  return view;
}

proto::View Without(proto::View view, const std::map<uint64_t, std::string>& gone) {
  const auto is_gone = [&](uint64_t id) { return gone.count(id) > 0; };
  std::vector<std::string> clauses;
  for (const Host& each : std::exchange(*view.mutable_hosts(), {})) {
    if (!is_gone(each.id())) {
      *view.add_hosts() = each;
      continue;
    }
    clauses.push_back(
        absl::StrCat(NameOf(each), " ", each.is_leaving() ? "has left" : gone.at(each.id())));
    view.set_losses(view.losses() + (each.is_leaving() ? 0 : 1));
  }
  std::vector<int> lost;
  for (int shard = 0; shard < view.shards_size(); ++shard) {
    auto& holders = *view.mutable_shards(shard)->mutable_hosts();
    holders.erase(std::remove_if(holders.begin(), holders.end(), is_gone), holders.end());
    if (holders.empty()) lost.push_back(shard);
  }
  if (lost.empty()) Appoint(view, clauses);
  Advance(view, clauses);
  if (lost.empty()) return view;
  view.set_end(absl::StrCat("every copy of ", NameShards(lost),
                            " is lost, so the job cannot go on.", RecentChanges(view),
                            " A restart resumes from the last checkpoint"));
  return view;
}

proto::View Repaired(const proto::View& view, const std::set<uint64_t>& leaving,
                     const std::vector<Host>& spares) {
  proto::View next = view;
  std::vector<std::string> clauses;
  for (Host& each : *next.mutable_hosts()) {
    if (leaving.count(each.id()) == 0 || each.is_leaving()) continue;
    each.set_is_leaving(true);
    clauses.push_back(absl::StrCat(NameOf(each), " is leaving"));
  }
  for (const Host& each : spares) {
    Add(each, next);
    clauses.push_back(absl::StrCat(NameOf(each), " is back"));
  }
  if (!PlaceCopies(next)) return view;
  std::vector<int> copied;
  for (int shard = 0; shard < next.shards_size(); ++shard) {
    if (!absl::c_all_of(next.shards(shard).hosts(),
                        [&](uint64_t id) { return Holds(view, id, shard); }))
      copied.push_back(shard);
  }
  if (!copied.empty()) {
    clauses.push_back(
        absl::StrCat(NameShards(copied), copied.size() == 1 ? " is" : " are", " copied"));
    next.set_repairs(next.repairs() + 1);
  }
  if (clauses.empty()) return view;
  Appoint(next, clauses);
  Advance(next, clauses);
  return next;
}

proto::View Reseeded(proto::View view) {
  Advance(view, {"the store has been restarted, and is given the view again"}, kLeap);
  view.set_reign(view.number());
  return view;
}

}  // namespace gradwire
