#ifndef GRADWIRE_CC_WORKER_EXCHANGE_STATE_H_
#define GRADWIRE_CC_WORKER_EXCHANGE_STATE_H_

// Moves a worker's end of an exchange into and out of a checkpoint. The Exchange must be bound to
// `model`.

#include "absl/status/status.h"
#include "cc/checkpoint/checkpoint.h"
#include "cc/client/exchange.h"
#include "cc/local/model_tensor.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// Returns the states as TENSOR/STATE. CaptureModel must have filled in `checkpoint`.
TensorMap CaptureExchange(Exchange& exchange, ModelSpan model, const Checkpoint& checkpoint);

// Call it once the model has the checkpoint's values. With no `states`, they start again.
absl::Status RestoreExchange(Exchange& exchange, ModelSpan model, const TensorMap& states);

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_EXCHANGE_STATE_H_
