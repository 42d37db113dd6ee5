#ifndef GRADWIRE_CC_FEDERATED_WINDOW_H_
#define GRADWIRE_CC_FEDERATED_WINDOW_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "cc/federated/model_layout.h"
#include "cc/federated/schedule.h"
#include "cc/tensor/reals.h"

namespace gradwire {

// Where the elements of a client's part of one tensor lie in the whole. Immutable.
class Window {
 public:
  // Each dimension has a global position for each local one, or -1 to leave that one out. The
  // last ones may be missing, and are then whole.
  Window(std::vector<std::vector<int64_t>> positions, absl::Span<const int64_t> whole_shape);

  size_t size() const { return size_; }

  // Whether it is the whole tensor, in order.
  bool is_whole() const { return whole_; }

  // Calls `visit(local, global, length)` for each run of consecutive elements among the
  // `count` local ones from `first` on.
  template <class Visit>
  void ForEachRun(size_t first, size_t count, Visit visit) const {
    const size_t end = first + count;
    for (size_t row = first / row_size_; row * row_size_ < end; ++row) {
      const int64_t start = RowStart(row);
      if (start < 0) continue;
      for (const Run& run : runs_) {
        const size_t local = row * row_size_ + run.local;
        const size_t from = std::max(local, first);
        const size_t to = std::min(local + run.length, end);
        if (from < to) visit(from, start + run.global + (from - local), to - from);
      }
    }
  }

  // They copy between the whole tensor and the `local` elements from `first` on, or all of those.
  // Both have one type.
  void Gather(Reals whole, size_t first, Reals local) const;
  void Scatter(Reals local, Reals whole) const;

 private:
  struct Run {
    size_t local;
    size_t global;
    size_t length;
  };

  // Negative if the row is left out.
  int64_t RowStart(size_t row) const;

  // For each outer dimension, its positions times its stride. The runs are those of every row.
  std::vector<std::vector<int64_t>> offsets_;
  std::vector<Run> runs_;
  size_t row_size_ = 1;
  size_t size_ = 1;
  bool whole_ = false;
};

// One client's part of the model in one round. Immutable.
class SubModel {
 public:
  // The references must outlive this. A group that the client has all of stays in order, since
  // that is the same model, unless told to `permute`.
  SubModel(const ModelLayout& layout, const Schedule& schedule, int64_t round, int64_t client,
           double rate, bool permute = false);

  double rate() const { return rate_; }

  // With `labels`, which are sorted, the window leaves out the rows of all others.
  Window Of(const ModelLayout::Tensor& tensor, absl::Span<const int64_t> labels = {}) const;

 private:
  bool IsWhole(const ModelLayout::Dimension& dimension, bool has_labels) const;
  std::vector<int64_t> Positions(const ModelLayout::Product& product,
                                 absl::Span<const int64_t> labels) const;

  const ModelLayout& layout_;
  const Schedule& schedule_;
  const int64_t round_;
  const double rate_;
  // Empty for a group that is whole and in order.
  std::vector<std::vector<int64_t>> by_group_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_WINDOW_H_
