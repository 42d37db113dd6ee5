#ifndef GRADWIRE_CC_WORKER_REPAIR_H_
#define GRADWIRE_CC_WORKER_REPAIR_H_

#include "absl/status/status.h"
#include "cc/client/exchange.h"
#include "cc/client/router.h"
#include "cc/worker/standings.h"

namespace gradwire {

// Copies shards to the holders that they should have, and then has the store make that the view.
// Every worker of a job with two copies calls it at a summons, with the view that it had as it
// came. Returns Aborted or Unavailable, with the client still going, if the view has stayed as it
// was.
absl::Status Repair(Exchange& exchange, const proto::View& view, const Standings& all);

// Whether a server has been told to stop.
bool SomeServerStops(const proto::View& view, const Standings& all);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_REPAIR_H_
