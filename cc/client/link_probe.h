#ifndef GRADWIRE_CC_CLIENT_LINK_PROBE_H_
#define GRADWIRE_CC_CLIENT_LINK_PROBE_H_

#include "absl/status/statusor.h"
#include "cc/client/client.h"
#include "proto/cluster.pb.h"

namespace gradwire {

// Times exchanges of filler with all the shards, of growing sizes up to `bytes`, until one takes
// long enough to tell. All workers should do so at once, since they share the shards' links.
absl::StatusOr<proto::Measures> ProbeLink(Client& client, double bytes);

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLIENT_LINK_PROBE_H_
