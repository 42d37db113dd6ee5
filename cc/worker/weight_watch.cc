#include "cc/worker/weight_watch.h"

#include <ATen/core/Tensor.h>

#include <cstddef>

#include "absl/crc/crc32c.h"
#include "absl/strings/string_view.h"
#include "cc/codec/parallel.h"
#include "cc/kernels/checksum.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

constexpr size_t kBytesAtATime = 256 << 10;

struct Run {
  uint32_t position;
  absl::string_view bytes;
  uint32_t checksum = 0;
};

void AddRuns(uint32_t position, const at::Tensor& host, std::vector<Run>& runs) {
  const absl::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  for (size_t first = 0; first < bytes.size(); first += kBytesAtATime)
    runs.push_back({position, bytes.substr(first, kBytesAtATime)});
}

}  // namespace

void WeightWatch::Note(ModelSpan tensors, Depth depth, Filter watched) {
  stamps_ = Look(tensors, depth, watched);
}

std::map<uint32_t, uint64_t> WeightWatch::Changed(ModelSpan tensors, Depth depth, Filter watched) {
  const std::vector<Stamp> now = Look(tensors, depth, watched);
  std::map<uint32_t, uint64_t> changed;
  for (uint32_t position = 0; position < now.size(); ++position) {
    if (now[position].checksum != stamps_[position].checksum)
      changed[position] = now[position].checksum;
  }
  return changed;
}

std::vector<WeightWatch::Stamp> WeightWatch::Look(ModelSpan tensors, Depth depth, Filter watched) {
  stamps_.resize(tensors.size());
  has_trained_.resize(tensors.size());
  std::vector<Stamp> now = stamps_;
  std::vector<Run> runs;
  const auto add_up = [&] {
    ForEachInParallel(runs.size(), [&](size_t i) {
      runs[i].checksum = static_cast<uint32_t>(ExtendChecksum(absl::crc32c_t{0}, runs[i].bytes));
    });
    // An odd factor loses no bit, and makes the order count.
    for (const Run& run : runs)
      now[run.position].checksum = now[run.position].checksum * 0x9E3779B97F4A7C15 + run.checksum;
    runs.clear();
  };
  for (uint32_t position = 0; position < tensors.size(); ++position) {
    const at::Tensor& weight = tensors[position].replicas[0];
    if (weight.requires_grad()) has_trained_[position] = true;
    if (!watched(position)) continue;
    const Stamp stamp{weight.const_data_ptr(), weight.is_inference() ? 0 : weight._version()};
    if (depth == Depth::kQuick && !has_trained_[position] &&
        stamp.address == now[position].address && stamp.version == now[position].version)
      continue;
    now[position] = stamp;
    const at::Tensor host = OnHost(weight, weight.scalar_type());
    AddRuns(position, host, runs);
    if (!host.is_same(weight)) add_up();
  }
  add_up();
  return now;
}

}  // namespace gradwire
