// Questions about a job's view, and the views that can follow one. They read nothing but their
// arguments, so every worker that knows the same works out the same.

#ifndef GRADWIRE_CC_PLAN_VIEW_H_
#define GRADWIRE_CC_PLAN_VIEW_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/cluster.pb.h"
#include "proto/view.pb.h"

namespace gradwire {

using Host = proto::View::Host;

inline bool IsWorker(const Host& host) { return host.member() != 0; }
// As in "worker 3 at 10.0.0.5:41234".
std::string NameOf(const Host& host);
Host HostOfWorker(uint32_t rank, uint32_t member, const proto::Join& join);
// Returns the host of a dedicated server that enters the job with the view of this number.
Host HostOfServer(uint32_t place, const std::string& address, uint64_t view);

// Returns null if the view has none.
const Host* FindHost(const proto::View& view, uint64_t id);
bool Holds(const proto::View& view, uint64_t host, uint32_t shard);
bool HoldsAny(const proto::View& view, uint64_t host);
// The number of holders of the shard that has the fewest.
int LeastCopies(const proto::View& view);
// Whether it has a coordinator, and a holder for each of so many shards.
bool IsWhole(const proto::View& view, uint32_t shards);

// The first host coordinates, and each of the first `shards` holds the shard of its place.
proto::View FirstView(uint64_t job, const std::vector<Host>& hosts, uint32_t shards,
                      bool two_copies);

// Asks for `next` in place of `stored`, which is empty if the store has none.
proto::Proposal ProposalOf(const proto::View& stored, proto::View next);

// Each returns the view that follows `view`.

// For a worker that joins. It holds nothing yet, and puts out any other that had its address.
proto::View With(proto::View view, const Host& worker);

// For hosts that are gone, each with words such as "has died". If a shard then has no holder, the
// result has an `end` that says so.
proto::View Without(proto::View view, const std::map<uint64_t, std::string>& gone);

// For a view in which each shard has two holders, on two machines if there are two, and each holder
// an even share. Those that are `leaving` give up all that they have, unless nobody else is left,
// and the `spares` are added. If that changes nothing, the result is `view` itself.
proto::View Repaired(const proto::View& view, const std::set<uint64_t>& leaving,
                     const std::vector<Host>& spares);

// For a store that has lost its view. The result outranks any that the store decided before.
proto::View Reseeded(proto::View view);

}  // namespace gradwire

#endif  // GRADWIRE_CC_PLAN_VIEW_H_
