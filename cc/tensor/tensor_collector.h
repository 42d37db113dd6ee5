#ifndef GRADWIRE_CC_TENSOR_TENSOR_COLLECTOR_H_
#define GRADWIRE_CC_TENSOR_TENSOR_COLLECTOR_H_

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cc/tensor/read_limits.h"
#include "cc/tensor/tensor_info.h"
#include "cc/tensor/tensor_layout.h"
#include "cc/tensor/tensor_map.h"

namespace gradwire {

// Builds the tensors that a file's reader finds, and allocates nothing on the
// file's word alone. Errors name the tensor. LibTorch's exceptions pass through. Not safe for
// concurrent use.
class TensorCollector {
 public:
  enum class Keep : uint8_t { kData, kInfoOnly };

  TensorCollector(Keep keep, const ReadLimits& limits) : keep_(keep), limits_(limits) {}

  // Begins a tensor, once the last lacks nothing. `available` is how many bytes
  // the input has left. If that is unknown, memory grows as the data arrives.
  absl::Status Start(const std::string& name, TensorLayout layout,
                     std::optional<uint64_t> available);

  // Takes the next bytes of the current tensor.
  absl::Status Append(absl::string_view data);

  // How many bytes the current tensor still needs.
  uint64_t lacking() const { return layout_.bytes - filled_; }

  // In the file's order.
  const std::vector<TensorInfo>& infos() const { return infos_; }

  TensorMap TakeTensors() && { return std::move(tensors_); }

 private:
  absl::Status Admit(const std::string& name, uint64_t bytes, std::optional<uint64_t> available);
  absl::Status Store(absl::string_view data);

  const Keep keep_;
  const ReadLimits limits_;
  std::vector<TensorInfo> infos_;
  TensorMap tensors_;
  uint64_t total_bytes_ = 0;

  // The current tensor. Its data goes into `growing_` until `*tensor_` is defined.
  TensorLayout layout_{};
  uint64_t filled_ = 0;
  at::Tensor* tensor_ = nullptr;
  std::unique_ptr<void, decltype(&std::free)> growing_{nullptr, std::free};
  uint64_t capacity_ = 0;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_TENSOR_TENSOR_COLLECTOR_H_
