// Results that no change may alter: a stored run must resume to the same bits in every later
// release. Add cases, and never edit a hash.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_strided.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "cc/client/in_process.h"
#include "cc/testing/job.h"
#include "cc/testing/status_matchers.h"
#include "gtest/gtest.h"

namespace gradwire {
namespace {

struct Case {
  const char* compression;
  // What Compression::Spec makes of it, which checkpoints store.
  const char* spec;
  // Of every worker's weights at every step, and then of the checkpoints' tensor files.
  const char* hashes;
  Optimizer optimizer = {Adam{}};
  std::function<void(RunOptions&)> adjust = [](RunOptions& /*options*/) {};
  int workers = 3;
};

void Clips(RunOptions& options) { options.clip_global_norm = 5; }
void Sums(RunOptions& options) { options.cluster.sum_over_workers = true; }
void StepsLocally(RunOptions& options) { options.cluster.local_steps = LocalSteps{3}; }
void HasNoPace(RunOptions& options) {
  if (options.compression) options.compression->pace = false;
}
void ClipsWithNoPace(RunOptions& options) {
  Clips(options);
  HasNoPace(options);
}
void Alone(RunOptions& options) { options.cluster = {}; }

const std::vector<Case>& Cases() {
  static const auto& cases = *new std::vector<Case>{
      {"", "", "d5d1a58c 49f07fc8"},
      {"", "", "40d5c18d 2d53fec9", {Sgd{0.9}, 0.01}, Clips},
      {"", "", "65b94d0e d387c8bc", {Nag{0.9}}, Sums},
      {"", "", "23b4197b 58b938e2", {AdamW{}, 0.1}, StepsLocally},
      {"", "", "5ba9118a f259f9ce", {Adagrad{}}, Alone, 1},
      {"", "", "88644267 93962c03", {RmsProp{0.9, 0.9, 1e-8, true}}, Alone, 1},
      {"", "", "019342b9 b18de8e3", {Adadelta{}}, Alone, 1},
      {"preset=sgd", "up=exact; down=exact; send=gradient", "d5d1a58c 49f07fc8"},
      {"preset=qsgd", "up=qsgd:4; up_feedback=off; down=exact; send=gradient", "0d70fb09 e7368d35"},
      {"preset=diana", "up=qsgd:4; up_feedback=off; down=exact; send=gradient; memory=on",
       "a5317aa4 474290bc"},
      {"preset=biqsgd", "up=qsgd:4; up_feedback=off; down=qsgd:4; down_feedback=off; send=gradient",
       "9dc79fd1 db883676"},
      {"preset=artemis",
       "up=qsgd:4; up_feedback=off; down=qsgd:4; down_feedback=off; send=gradient; memory=on",
       "c660c5aa ac288ef6"},
      {"preset=doublesqueeze",
       "up=qsgd:16; up_feedback=on; down=qsgd:16; down_feedback=on; send=gradient",
       "2feaf108 1d87468f"},
      {"preset=dore",
       "up=qsgd:4; up_feedback=off; down=qsgd:4; down_feedback=on; send=gradient; memory=on",
       "6eda084d 72708642"},
      {"preset=mcm",
       "up=qsgd:4; up_feedback=off; down=qsgd:4; down_feedback=off; send=gradient; memory=on; "
       "downlink=model",
       "34ddf401 0e8f24c6"},
      {"preset=randmcm",
       "up=qsgd:4; up_feedback=off; down=qsgd:4; down_feedback=off; send=gradient; memory=on; "
       "downlink=models",
       "bd497a5c 17ca5d47"},
      {"preset=dgc",
       "preset=dgc,momentum=0.9,warmup=100; up=topk:0.01; down=exact",
       "12506c15 d634f270",
       {Sgd{}},
       Clips},
      {"preset=artemis; participation=0.5",
       "up=qsgd:4; up_feedback=off; down=qsgd:4; down_feedback=off; send=gradient; memory=on; "
       "participation=0.5",
       "bcd7b220 0b88f56f"},
      {"preset=diana; up_feedback=on; average=2",
       "up=qsgd:4; up_feedback=on; down=exact; send=gradient; memory=on; average=2",
       "f6acdd97 de7af4b1"},
      {"topk:0.05,values=bf16",
       "up=topk:0.05,values=bf16; down=topk:0.05,values=bf16",
       "7b91be14 608767a9",
       {Adam{}},
       HasNoPace},
      {"topk:0.05", "up=topk:0.05; down=topk:0.05", "ce0d8d8a 8b573271", {Adam{}}, ClipsWithNoPace},
      {"topk:0.05", "up=topk:0.05; down=topk:0.05", "2e5f3f1b c66a3f2b", {Adam{}}, Alone, 1},
      {"up=sign; down=int8; average=1",
       "up=sign; down=int8; average=1",
       "1e7f40bd 459753e8",
       {Adam{}},
       StepsLocally},
      {"up=randomk:0.5; up[bias]=exact; send=change",
       "up[bias]=exact; up=randomk:0.5; down=exact; send=change",
       "358d2924 dd18530f",
       {Sgd{0.5}},
       Sums},
      {"up=topk:0.1; send=gradient", "up=topk:0.1; down=exact; send=gradient", "8e087e9f a5f82524"},
      {"topk:0.05,values=bf16", "up=topk:0.05,values=bf16; down=topk:0.05,values=bf16",
       "36d73147 ca24f1df"},
  };
  return cases;
}

// By case. ATen's square root is not correctly rounded, and the fused pass's is. Where a worker
// takes roots for the narrow weight, a case's own hashes are those of the ATen path, on which that
// weight is if it has gaps in memory. These are those of the fused pass.
const std::map<size_t, const char*>& FusedHashes() {
  static const auto& hashes = *new std::map<size_t, const char*>{
      {3, "48d19846 44ee707f"},  {4, "5ba9118a 2758ee9a"},  {5, "88644267 fe3d3e50"},
      {6, "019342b9 c7b490a5"},  {19, "4e9c00c4 6f14502c"}, {20, "b55bbfb4 fd079563"},
      {21, "b2b5b7f4 f4fb0620"}, {22, "a48be632 4a9e2c8f"}, {25, "18f72fe7 534786ad"}};
  return hashes;
}

// Numbers from -1 to 1, made with integers so that every machine gets the same.
at::Tensor Numbers(int64_t size, int64_t seed) {
  const at::Tensor index = at::arange(size, at::kLong) + seed * 7919;
  return (index * index * 31 + index * 17).remainder(2048).sub(1024).to(at::kFloat).div(1024);
}

TensorMap Model(bool has_gaps) {
  const at::Tensor narrow =
      at::empty_strided({500}, {has_gaps ? 2 : 1}, at::kBFloat16).copy_(Numbers(500, 3));
  return {{"large", Numbers(70000, 1).requires_grad_()},
          {"bias", Numbers(33, 2).requires_grad_()},
          {"narrow", narrow.requires_grad_()},
          {"mean", Numbers(9, 4)},
          {"batches", at::arange(1, at::kLong)}};
}

void Add(absl::crc32c_t& hash, const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors)
    hash = absl::ExtendCrc32c(hash, {static_cast<const char*>(tensor.data_ptr()), tensor.nbytes()});
}

// Trains up to step `end`, from any checkpoint.
void Train(const Case& each, const RunOptions& options, int rank, int end, bool has_gaps,
           absl::crc32c_t& hash) {
  testing::TestWorker worker(Model(has_gaps), each.optimizer, options, options.cluster);
  ASSERT_OK(worker.server->Resume());
  for (int64_t step = worker.server->progress().steps; step < end; ++step) {
    TensorMap gradients;
    for (const auto& [name, tensor] : worker.tensors) {
      if (tensor.requires_grad())
        gradients[name] = tensor.detach().to(at::kFloat) - Numbers(tensor.numel(), step + rank);
    }
    worker.tensors["mean"].add_(rank + 1);
    worker.tensors["batches"].add_(1);
    ASSERT_OK(worker.Step(gradients, 0.01));
    Add(hash, worker.Values());
  }
  Add(hash, worker.server->Result().value());
  ASSERT_OK(worker.server->Finish());
  Add(hash, worker.Values());
}

absl::crc32c_t HashOfTensorFiles(const std::string& folder) {
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == ".tensors") paths.insert(entry.path());
  }
  EXPECT_FALSE(paths.empty());
  // Not a CRC: that of a file which holds its own CRCs says little.
  uint32_t hash = 0;
  for (const std::filesystem::path& path : paths) {
    std::ifstream file(path, std::ios::binary);
    for (auto byte = std::istreambuf_iterator<char>(file); byte != decltype(byte)(); ++byte)
      hash = hash * 16777619 ^ static_cast<uint8_t>(*byte);
  }
  return absl::crc32c_t{hash};
}

std::string HashesOf(const Case& each, bool has_gaps) {
  const std::string folder = testing::NewFolder();
  RunOptions options = testing::Saving(testing::Compressing(each.compression), folder, 4);
  options.seed = 5;
  EXPECT_EQ(options.compression ? options.compression->Spec() : "", each.spec);
  std::array<absl::crc32c_t, 3> hashes{};
  for (const int end : {5, 10}) {
    const std::vector<Cluster> clusters = InProcessCluster(each.workers, 2);
    testing::InThreads(each.workers, [&](int rank) {
      RunOptions own = options;
      own.cluster = clusters[rank];
      each.adjust(own);
      Train(each, own, rank, end, has_gaps, hashes[rank]);
    });
  }
  return absl::StrCat(absl::ComputeCrc32c(absl::StrCat(hashes[0], hashes[1], hashes[2])), " ",
                      HashOfTensorFiles(folder));
}

TEST(PinnedTest, EveryAlgorithmGivesTheBitsAndTheSpecThatItAlwaysHas) {
  // Checkpoints hold its state.
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(1);
  for (size_t number = 0; number < Cases().size(); ++number) {
    SCOPED_TRACE(absl::StrCat("case ", number));
    const Case& each = Cases()[number];
    const bool differs = FusedHashes().count(number) > 0;
    EXPECT_EQ(HashesOf(each, /*has_gaps=*/differs), each.hashes);
    if (differs) {
      EXPECT_EQ(HashesOf(each, /*has_gaps=*/false), FusedHashes().at(number));
    }
  }
}

}  // namespace
}  // namespace gradwire
