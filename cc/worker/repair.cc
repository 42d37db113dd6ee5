#include "cc/worker/repair.h"

#include <cstdint>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/shard_calls.h"
#include "cc/client/steward.h"
#include "cc/plan/view.h"

namespace gradwire {
namespace {

// A server is added only if all can reach it.
proto::Wishes Together(const Standings& all) {
  proto::Wishes together;
  for (const uint32_t place : all.begin()->second.wishes().spare()) {
    if (absl::c_all_of(all, [&](const auto& each) {
          return absl::c_linear_search(each.second.wishes().spare(), place);
        }))
      together.add_spare(place);
  }
  for (const auto& [rank, each] : all) {
    together.mutable_stopping()->MergeFrom(each.wishes().stopping());
    together.set_store_is_empty(together.store_is_empty() || each.wishes().store_is_empty());
  }
  return together;
}

// The shard's state as it is between two steps, from a holder to another host.
class Copy {
 public:
  Copy(Exchange& exchange, const proto::View& view, uint32_t shard, const Host& to)
      : client_(exchange.client()),
        tables_(exchange.tables()),
        view_(view),
        shard_(shard),
        to_(to) {}

  absl::Status Make() {
    if (!HoldsAny(view_, to_.id())) GRADWIRE_RETURN_IF_ERROR(client_.Introduce(view_, to_));
    for (std::optional<uint64_t> next = 0; next;) {
      Client::Requests requests(client_.plan().shards);
      requests[shard_].emplace_back().mutable_export_copy()->set_first_part(*next);
      GRADWIRE_ASSIGN_OR_RETURN(Client::Replies replies, client_.Call(std::move(requests)));
      next.reset();
      ShardRequests imports;
      for (proto::ShardReply& reply : replies[shard_]) {
        if (reply.copy().has_next_part()) next = reply.copy().next_part();
        imports.push_back(Import(std::move(*reply.mutable_copy())));
      }
      GRADWIRE_RETURN_IF_ERROR(client_.CallHost(view_, to_, std::move(imports)));
    }
    return client_.plan().tables.empty() ? absl::OkStatus() : CopyRows();
  }

 private:
  absl::Status CopyRows() {
    GRADWIRE_ASSIGN_OR_RETURN(const auto scan, tables_.ScanForCopy(shard_));
    proto::ShardCopy clocks;
    clocks.mutable_tables()->Assign(scan->tables().begin(), scan->tables().end());
    GRADWIRE_RETURN_IF_ERROR(client_.CallHost(view_, to_, {Import(clocks)}));
    return scan->ForEach([&](proto::Rows& rows) {
      proto::ShardCopy copy = clocks;
      *copy.mutable_rows() = std::move(rows);
      ShardRequests imports;
      imports.push_back(Import(std::move(copy)));
      return client_.CallHost(view_, to_, std::move(imports));
    });
  }

  proto::ShardRequest Import(proto::ShardCopy copy) const {
    proto::ShardRequest request;
    request.set_shard(shard_);
    request.mutable_import_copy()->set_summons(client_.last_summons());
    *request.mutable_import_copy()->mutable_copy() = std::move(copy);
    return request;
  }

  Client& client_;
  JobTables& tables_;
  const proto::View& view_;
  const uint32_t shard_;
  const Host& to_;
};

// A worker fetches what it is to hold itself. The rest are dealt out.
absl::Status MakeOwnCopies(Exchange& exchange, const proto::View& view, const proto::View& next,
                           const Standings& all) {
  size_t dealt = 0;
  for (int shard = 0; shard < next.shards_size(); ++shard) {
    for (const uint64_t id : next.shards(shard).hosts()) {
      if (Holds(view, id, shard)) continue;
      const Host& to = *FindHost(next, id);
      const uint32_t carrier =
          IsWorker(to) && all.count(to.number()) > 0
              ? to.number()
              : std::next(all.begin(), static_cast<int64_t>(dealt++ % all.size()))->first;
      if (carrier != exchange.client().rank()) continue;
      GRADWIRE_RETURN_IF_ERROR(
          Annotate(absl::StrCat("shard ", shard), Copy(exchange, view, shard, to).Make()));
    }
  }
  return absl::OkStatus();
}

// Once the next view has been proposed, nobody may train until it is known whether the copies
// count. So the store is asked just before.
absl::Status CheckStore(Client& client, const proto::View& expected) {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::View stored, client.ReadStore());
  return stored.job() == expected.job() && stored.number() == expected.number()
             ? absl::OkStatus()
             : absl::AbortedError("the store has another view");
}

}  // namespace

absl::Status Repair(Exchange& exchange, const proto::View& view, const Standings& all) {
  if (absl::c_any_of(
          all, [&](const auto& each) { return each.second.wishes().view() != view.number(); }))
    return absl::AbortedError("the view has changed");
  Client& client = exchange.client();
  const proto::Wishes wishes = Together(all);
  std::set<uint64_t> leaving;
  for (const Host& each : view.hosts()) {
    if (!IsWorker(each)) continue;
    const auto found = all.find(each.number());
    if (found != all.end() && found->second.stops()) leaving.insert(each.id());
    // Only all together may turn to a store that has not decided their view.
    if (found == all.end() && wishes.store_is_empty())
      return absl::AbortedError(absl::StrCat(NameOf(each), " has not come"));
  }
  const proto::View next = Wished(view, wishes, client.cluster(), std::move(leaving));
  if (next.number() == view.number()) return absl::OkStatus();
  const proto::View& stored = wishes.store_is_empty() ? proto::View::default_instance() : view;

  exchange.DropEarlyPush();
  const absl::Status own = CatchAsStatus([&] {
    GRADWIRE_RETURN_IF_ERROR(CheckStore(client, stored));
    GRADWIRE_RETURN_IF_ERROR(ReadShards(client, {}).status());
    GRADWIRE_RETURN_IF_ERROR(MakeOwnCopies(exchange, view, next, all));
    return CheckStore(client, stored);
  });
  GRADWIRE_ASSIGN_OR_RETURN(const auto outcomes,
                            client.Gather("copying shards", own.ok() ? "" : own.ToString()));
  if (outcomes.size() != all.size()) return absl::AbortedError("a worker was lost meanwhile");
  for (const proto::Contribution& each : outcomes) {
    if (each.payload().empty()) continue;
    client.steward().NoteFailure();
    return absl::UnavailableError(absl::StrCat("worker ", each.rank(), ": ", each.payload()));
  }
  return client.ChangeView(view.number(), stored, next);
}

bool SomeServerStops(const proto::View& view, const Standings& all) {
  return SomeServerStops(view, Together(all));
}

}  // namespace gradwire
