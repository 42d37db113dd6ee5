// kernel_worker "WORK [SETTING=NUMBER]..." "WORK [SETTING=NUMBER]..."
//
// For each line of input, does the two pieces of work, and answers with the milliseconds of each.
//
//   adam, adam-topk   A step, alone or through the whole pipeline with topk:0.01.
//   wide, minilm      Adam's step on the tensors of that workload, in bfloat16 if `bf16` is 1.
//   topk, qsgd        Encoding to finished bytes.
//   topk-feedback     The same with error feedback, into a second residual as a worker does it.
//   add               A bare loop that adds one array into another.
//
// The settings are `size` (2^24), `tensors` (1), `threads` (all), `avx2` (0) and `bf16` (0).

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <hwy/targets.h>

#include <cstdint>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/codec/encoding.h"
#include "cc/gradwire.h"
#include "cc/tensor/host_memory.h"
#include "tools/bench/bare_loops.h"

namespace gradwire::bench {
namespace {

// Does the work once, and returns the milliseconds that count.
using Work = std::function<double()>;

template <class Function>
double Time(Function function) {
  const absl::Time start = absl::Now();
  function();
  return absl::ToDoubleMilliseconds(absl::Now() - start);
}

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

at::Tensor Noise(int64_t size) { return at::empty({size}).normal_(); }

at::Tensor Zeros(int64_t size) { return HostZeros({size}, at::kFloat); }

Work Steps(const std::vector<int64_t>& sizes, at::ScalarType type, const RunOptions& options) {
  const std::shared_ptr<ParameterServer> server =
      ParameterServer::Create({Adam{}}, options).value();
  std::vector<at::Tensor> weights;
  for (const int64_t size : sizes) {
    weights.push_back(Noise(size).to(type).requires_grad_());
    weights.back().mutable_grad() = at::empty({size}, type);
    Require(server->Register(absl::StrCat(weights.size()), {weights.back()}));
  }
  return [=, gradient = Noise(*absl::c_max_element(sizes)).to(type)] {
    for (const at::Tensor& each : weights) each.grad().copy_(gradient.narrow(0, 0, each.numel()));
    return Time([&] { Require(server->Step(0.001)); });
  };
}

Work Feedback(int64_t size) {
  return [codec = ParseCodec("topk:0.01").value(), input = Noise(size), residual = Zeros(size),
          next = Zeros(size)]() mutable {
    proto::CompressedTensor message;
    const double took = Time([&] {
      auto segments =
          EncodeSegments(*codec, Reals(input), {0, true, 1, Reals(residual), 1, Reals(next)});
      for (proto::Segment& each : segments.value())
        message.mutable_segments()->Add(std::move(each));
      message.set_crc32c(ChecksumOf(message));
      if (message.SerializeAsString().empty()) throw std::runtime_error("nothing was encoded");
    });
    std::swap(residual, next);
    return took;
  };
}

// The embeddings, six layers and the pooler.
std::vector<int64_t> SizesOfMiniLm() {
  constexpr int64_t kWidth = 384;
  constexpr int64_t kInner = 4 * kWidth;
  std::vector<int64_t> sizes = {30522 * kWidth, 512 * kWidth, 2 * kWidth, kWidth, kWidth};
  for (int layer = 0; layer < 6; ++layer) {
    sizes.insert(sizes.end(), {kWidth * kInner, kInner, kInner * kWidth});
    sizes.insert(sizes.end(), 4, kWidth * kWidth);
    sizes.insert(sizes.end(), 9, kWidth);
  }
  sizes.insert(sizes.end(), {kWidth * kWidth, kWidth});
  return sizes;
}

Work NamedWork(const std::string& name, int64_t tensors, int64_t size, at::ScalarType type) {
  if (name == "wide")
    return Steps({int64_t{784} * 4096, 4096, int64_t{4096} * 3328, 3328, int64_t{3328} * 10, 10},
                 type, {});
  if (name == "minilm") return Steps(SizesOfMiniLm(), type, {});
  if (name == "adam" || name == "adam-topk") {
    RunOptions options;
    if (name != "adam") options.compression = Compression::Parse("topk:0.01").value();
    return Steps(std::vector<int64_t>(tensors, size), type, options);
  }
  if (name == "topk-feedback") return Feedback(size);
  if (name == "add") {
    return [=, from = Noise(size), to = Zeros(size)] {
      return Time(
          [&] { BareAdd(from.const_data_ptr<float>(), to.mutable_data_ptr<float>(), size); });
    };
  }
  return
      [codec = ParseCodec(name == "topk" ? "topk:0.01" : name + ":4").value(),
       input = Noise(size)] { return Time([&] { Require(Compress(*codec, input, 0).status()); }); };
}

Work Parse(const std::string& text) {
  std::map<std::string, int64_t> settings = {{"size", 1 << 24},
                                             {"tensors", 1},
                                             {"threads", at::get_num_threads()},
                                             {"avx2", 0},
                                             {"bf16", 0}};
  const std::vector<std::string> words = absl::StrSplit(text, absl::ByAnyChar(" ="));
  for (size_t i = 1; i < words.size(); i += 2) settings.at(words[i]) = std::stoll(words.at(i + 1));
  return [=, work = NamedWork(words[0], settings["tensors"], settings["size"],
                              settings["bf16"] != 0 ? at::kBFloat16 : at::kFloat)] {
    at::set_num_threads(static_cast<int>(settings.at("threads")));
    // Better targets have lower bits.
    hwy::DisableTargets(settings.at("avx2") != 0 ? HWY_AVX2 - 1 : 0);
    return work();
  };
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  const absl::Status status = gradwire::CatchAsStatus([&] {
    if (argc != 3) return gradwire::Invalid("see kernel_worker.cc for its usage");
    const auto first = gradwire::bench::Parse(argv[1]);
    const auto second = gradwire::bench::Parse(argv[2]);
    for (std::string line; std::getline(std::cin, line);)
      std::cout << first() << ' ' << second() << '\n' << std::flush;
    return absl::OkStatus();
  });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
