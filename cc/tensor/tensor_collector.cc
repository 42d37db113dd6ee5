#include "cc/tensor/tensor_collector.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/pages.h"
#include "cc/base/status_macros.h"
#include "cc/tensor/describe.h"
#include "cc/tensor/tensor_data.h"

namespace gradwire {

absl::Status TensorCollector::Start(const std::string& name, TensorLayout layout,
                                    std::optional<uint64_t> available) {
  GRADWIRE_RETURN_IF_ERROR(AboutTensor(name, Admit(name, layout.bytes, available)));
  layout_ = std::move(layout);
  filled_ = capacity_ = 0;
  infos_.push_back({name, TypeName(layout_.type.scalar), layout_.shape, layout_.bytes});
  tensor_ = &tensors_[name];
  if (keep_ == Keep::kData && (available.has_value() || layout_.bytes <= kChunkBytes)) {
    *tensor_ = at::empty(layout_.shape, layout_.type.scalar);
    PreferHugePages(tensor_->data_ptr(), layout_.bytes);
  }
  return absl::OkStatus();
}

absl::Status TensorCollector::Append(absl::string_view data) {
  if (infos_.empty()) return Invalid("there is data before the first tensor");
  return AboutTensor(infos_.back().name, Store(data));
}

absl::Status TensorCollector::Admit(const std::string& name, uint64_t bytes,
                                    std::optional<uint64_t> available) {
  GRADWIRE_RETURN_IF_ERROR(CheckTensorName(name));
  if (tensors_.count(name) != 0) return Invalid("the name appears twice");
  if (available.has_value() && bytes > *available) {
    return absl::DataLossError(absl::StrCat("its shape calls for ", bytes, " bytes, but only ",
                                            *available, " are left: the file is truncated"));
  }
  if (infos_.size() >= limits_.max_tensors) {
    return absl::ResourceExhaustedError(absl::StrCat("the file has more than ", limits_.max_tensors,
                                                     " tensors; raise the limit max_tensors"));
  }
  if (keep_ == Keep::kInfoOnly) return absl::OkStatus();
  if (bytes > limits_.max_bytes - total_bytes_) {
    return absl::ResourceExhaustedError(absl::StrCat("its ", bytes, " bytes take the file past ",
                                                     limits_.max_bytes,
                                                     "; raise the limit max_bytes"));
  }
  total_bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status TensorCollector::Store(absl::string_view data) {
  if (data.empty()) return Invalid("a chunk of data is empty");
  if (data.size() > lacking()) {
    return Invalid("there is more data than the ", layout_.bytes,
                   " bytes that its shape calls for");
  }
  GRADWIRE_RETURN_IF_ERROR(CheckElements(layout_.type.scalar, data));
  const uint64_t offset = std::exchange(filled_, filled_ + data.size());
  if (keep_ == Keep::kInfoOnly) return absl::OkStatus();

  if (tensor_->defined()) {
    std::memcpy(static_cast<char*>(tensor_->data_ptr()) + offset, data.data(), data.size());
    return absl::OkStatus();
  }
  if (filled_ > capacity_) {
    // realloc moves a large block by remapping its pages, so there is no second copy.
    capacity_ = std::min(layout_.bytes, 2 * filled_);
    void* const old = growing_.release();
    void* const grown = std::realloc(old, capacity_);
    growing_.reset(grown == nullptr ? old : grown);
    if (grown == nullptr) return absl::ResourceExhaustedError("out of native memory");
  }
  std::memcpy(static_cast<char*>(growing_.get()) + offset, data.data(), data.size());
  if (lacking() == 0) {
    *tensor_ = at::from_blob(growing_.release(), layout_.shape, std::free, layout_.type.scalar);
  }
  return absl::OkStatus();
}

}  // namespace gradwire
