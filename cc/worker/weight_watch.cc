#include "cc/worker/weight_watch.h"

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/string_view.h"
#include "cc/codec/parallel.h"
#include "cc/device/crossing.h"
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

// Sets the checksums of the tensors that are defined. Those on devices are fetched together.
void TakeChecksums(std::vector<at::Tensor> tensors,
                   absl::FunctionRef<uint64_t&(uint32_t position)> checksum_of) {
  FetchAll(absl::MakeSpan(tensors));
  std::vector<Run> runs;
  const auto add_up = [&] {
    ForEachInParallel(runs.size(), [&](size_t i) {
      runs[i].checksum = static_cast<uint32_t>(ExtendChecksum(absl::crc32c_t{0}, runs[i].bytes));
    });
    // An odd factor loses no bit, and makes the order count.
    for (const Run& run : runs) {
      uint64_t& checksum = checksum_of(run.position);
      checksum = checksum * 0x9E3779B97F4A7C15 + run.checksum;
    }
    runs.clear();
  };
  for (uint32_t position = 0; position < tensors.size(); ++position) {
    const at::Tensor& tensor = tensors[position];
    if (!tensor.defined()) continue;
    checksum_of(position) = 0;
    const at::Tensor host = OnHost(tensor, tensor.scalar_type());
    const absl::string_view bytes(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
    for (size_t first = 0; first < bytes.size(); first += kBytesAtATime)
      runs.push_back({position, bytes.substr(first, kBytesAtATime)});
    if (!host.is_same(tensor)) add_up();
  }
  add_up();
}

// Small tensors cross together for less than their fingerprints would cost in launches.
bool HasFingerprint(const at::Tensor& weight) {
  return !weight.is_cpu() && weight.is_floating_point() && weight.nbytes() >= kBytesAtATime;
}

}  // namespace

void WeightWatch::Note(ModelSpan tensors, Depth depth, Filter watched) {
  stamps_ = Look(tensors, depth, watched);
}

std::map<uint32_t, uint64_t> WeightWatch::Changed(ModelSpan tensors, Depth depth, Filter watched) {
  const std::vector<Stamp> now = Look(tensors, depth, watched);
  std::map<uint32_t, uint64_t> changed;
  std::vector<at::Tensor> on_devices(now.size());
  for (uint32_t position = 0; position < now.size(); ++position) {
    if (now[position].checksum == stamps_[position].checksum) continue;
    changed[position] = now[position].checksum;
    const at::Tensor& weight = tensors[position].replicas[0];
    if (HasFingerprint(weight)) on_devices[position] = weight;
  }
  // Workers compare these, wherever each has its weights.
  TakeChecksums(std::move(on_devices),
                [&](uint32_t position) -> uint64_t& { return changed[position]; });
  return changed;
}

std::vector<WeightWatch::Stamp> WeightWatch::Look(ModelSpan tensors, Depth depth, Filter watched) {
  stamps_.resize(tensors.size());
  has_trained_.resize(tensors.size());
  std::vector<Stamp> now = stamps_;
  std::vector<at::Tensor> read(tensors.size());
  for (uint32_t position = 0; position < tensors.size(); ++position) {
    const at::Tensor& weight = tensors[position].replicas[0];
    if (weight.requires_grad()) has_trained_[position] = true;
    if (!watched(position)) continue;
    const Stamp stamp{weight.const_data_ptr(), weight.is_inference() ? 0 : weight._version()};
    if (depth == Depth::kQuick && !has_trained_[position] &&
        stamp.address == now[position].address && stamp.version == now[position].version)
      continue;
    now[position] = stamp;
    read[position] = HasFingerprint(weight) ? fingerprinter_.Start(weight) : weight;
  }
  TakeChecksums(std::move(read),
                [&](uint32_t position) -> uint64_t& { return now[position].checksum; });
  return now;
}

}  // namespace gradwire
