#ifndef GRADWIRE_CC_FEDERATED_CLIENT_MEMORY_H_
#define GRADWIRE_CC_FEDERATED_CLIENT_MEMORY_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/window.h"
#include "cc/privacy/masker.h"
#include "cc/tensor/tensor_map.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// What a client keeps from one task to the next. Its sub-model moves and changes size, so each
// tensor is kept in the global model's shape. Not safe for concurrent use.
class ClientMemory {
 public:
  // The client's values of one of the spec's tensors, under one of these names.
  struct Slice {
    // What the codec has left out. A local tensor's values, and a 1 for each that it has ever had.
    static constexpr const char* kResidual = "residual/";
    static constexpr const char* kLocal = "local/";
    static constexpr const char* kHeld = "held/";

    const char* kind;
    const ModelLayout::Tensor& tensor;
    at::Tensor values;
  };

  // Its part in a secure round.
  struct Masking {
    proto::Ticket ticket;
    Masker masker;
  };

  // Returns the sub-model's values, with zeros where none were kept. It is undefined if all are.
  at::Tensor Recall(const char* kind, const ModelLayout& layout, const ModelLayout::Tensor& tensor,
                    const SubModel& part) const;
  void Keep(const Slice& slice, const ModelLayout& layout, const SubModel& part);

  // All that is to be stored.
  TensorMap& tensors() { return tensors_; }
  std::optional<Masking>& masking() { return masking_; }

 private:
  TensorMap tensors_;
  std::optional<Masking> masking_;
};

// Those of a simulation's clients. Safe for concurrent use, but only Of while a client plays.
class SimulatedMemories {
 public:
  std::shared_ptr<ClientMemory> Of(int64_t client);

  // After a round: forgets the clients that have nothing to remember.
  void Tidy();

  // Each is named ID/NAME.
  TensorMap Tensors();
  absl::Status Restore(const TensorMap& tensors);

 private:
  absl::Mutex mutex_;
  std::map<int64_t, std::shared_ptr<ClientMemory>> by_client_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_CLIENT_MEMORY_H_
