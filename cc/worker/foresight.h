#ifndef GRADWIRE_CC_WORKER_FORESIGHT_H_
#define GRADWIRE_CC_WORKER_FORESIGHT_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "cc/client/client.h"
#include "cc/client/exchange.h"
#include "cc/local/model_tensor.h"
#include "cc/local/model_ties.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/standings.h"
#include "proto/cluster.pb.h"

// Finds the weights that training would end with now, and leaves training as it is.
namespace gradwire {

struct Foresight {
  // Of the tensors for which the worker's own may not do.
  TensorMap values;
  // Whether the program has written to a weight since the last step. That one stands.
  bool written = false;
};

// Where workers hold unsent changes, all that have answered a summons call this, with their
// Exchange bound. Only one that `foresees` gets anything.
absl::StatusOr<Foresight> ForeseeTogether(Exchange& exchange, const Standings& all);

// Elsewhere the shards know it all.
absl::StatusOr<Foresight> ForeseeAlone(Client& client, const proto::Writes& writes);

// Overwrites copies of the model's tensors with what the shards alone would end with.
absl::Status ReadResult(Client& client, const ModelTies& ties, TensorMap& result);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_FORESIGHT_H_
