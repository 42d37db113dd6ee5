// What tensor files and safetensors files both promise.

#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <fstream>
#include <future>
#include <random>
#include <string>
#include <vector>

#include "cc/base/file_system.h"
#include "cc/base/string_stream.h"
#include "cc/testing/file_format.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/testing/wire.h"

namespace gradwire::testing {
namespace {

constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;

class FileFormats : public ::testing::TestWithParam<FileFormat> {
 protected:
  static const FileFormat& Format() { return GetParam(); }
};

INSTANTIATE_TEST_SUITE_P(All, FileFormats,
                         ::testing::Values(FileFormat::TensorFile(), FileFormat::Safetensors()),
                         [](const auto& each) { return each.param.extension; });

// Fails once it holds more than `room` bytes.
class FullSink : public ByteSink {
 public:
  explicit FullSink(size_t room) : room_(room) {}
  absl::Status Append(absl::string_view bytes) override {
    if (bytes.size() > room_) return absl::ResourceExhaustedError("the disk is full");
    room_ -= bytes.size();
    return absl::OkStatus();
  }

 private:
  size_t room_;
};

// A number on a line of /proc/self/status.
int64_t ProcessStatus(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) {
  }
  int64_t number = 0;
  status >> number;
  return number;
}

// How many MiB the peak of resident memory rises while `work` runs.
template <class Work>
int64_t PeakMibOf(const Work& work) {
  std::ofstream("/proc/self/clear_refs") << "5";
  const int64_t before = ProcessStatus("VmHWM:");
  work();
  return (ProcessStatus("VmHWM:") - before) / 1024;
}

TEST_P(FileFormats, MatchTheStoredSampleBothWays) {
  const std::string stored = FileContents("tests/samples/all_types." + Format().extension);
  EXPECT_EQ(Format().ToBytes(SampleTensors()), stored);
  EXPECT_TRUE(SameBits(Format().FromBytes(stored).value(), SampleTensors()));
}

TEST_P(FileFormats, KeepRandomTensorsOfAnyTypeAndStrides) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (int round = 0; round < 30; ++round) {
    TensorMap tensors;
    for (const auto& [name, sample] : SampleTensors()) {
      if (random() % 3 == 0) continue;
      std::vector<int64_t> shape(random() % 5);
      for (int64_t& size : shape) size = static_cast<int64_t>(random() % 6);
      at::Tensor tensor = at::empty(shape, sample.scalar_type());
      for (size_t i = 0; i < tensor.nbytes(); ++i) {
        static_cast<uint8_t*>(tensor.data_ptr())[i] = random() % (name == "bool" ? 2 : 256);
      }
      if (!shape.empty()) tensor = tensor.transpose(0, -1).slice(0, 0, 9, 1 + round % 2);
      tensors[name] = tensor;
    }
    EXPECT_TRUE(SameBits(Format().FromBytes(Format().ToBytes(tensors)).value(), tensors)) << round;
  }
}

TEST_P(FileFormats, WriteAViewOfManyChunksAsTheyDoItsCopy) {
  const at::Tensor view = Random({401, 3, 701}, 1).permute({1, 2, 0});
  const std::string bytes = Format().ToBytes({{"w", view}});
  EXPECT_TRUE(bytes == Format().ToBytes({{"w", view.contiguous()}}));
  EXPECT_TRUE(SameBits(Format().FromBytes(bytes).value().at("w"), view));
  EXPECT_EQ(Format().BrokenProperty(bytes), "");
}

TEST_P(FileFormats, KeepAnyNameAndAnEmptyMap) {
  const at::Tensor one = Floats({1});
  for (const TensorMap& tensors : {TensorMap{}, TensorMap{{"", one},
                                                          {"a \"b\"\\\n\t</>", one},
                                                          {std::string("x\0y", 3), one},
                                                          {"größe \U0001F9EE", one},
                                                          {std::string(4096, 'n'), one}}}) {
    EXPECT_TRUE(SameBits(Format().FromBytes(Format().ToBytes(tensors)).value(), tensors));
  }
}

TEST_P(FileFormats, RefuseABadTensorOrNameBeforeWriting) {
  StringSink sink;
  const at::Tensor one = Floats({1});
  EXPECT_THAT(Format().write({{"a", one}, {"z", {}}}, sink), IsInvalid("tensor \"z\""));
  EXPECT_THAT(Format().write({{"\xFF", one}}, sink), IsInvalid("not UTF-8"));
  EXPECT_THAT(Format().write({{std::string(4097, 'n'), one}}, sink), IsInvalid("4097 bytes"));
  EXPECT_EQ(sink.bytes(), "");
}

TEST_P(FileFormats, ReportAFailedWrite) {
  const TensorMap tensors = {{"w", Random({600'000}, 1)}};
  const size_t size = Format().ToBytes(tensors).size();
  for (const size_t room : {size_t{0}, size / 2, size - 1}) {
    FullSink sink(room);
    EXPECT_THAT(Format().write(tensors, sink), FailsWith(kExhausted, "the disk is full"));
  }
}

TEST_P(FileFormats, StartNoThreadsForContiguousTensors) {
  const TensorMap tensors = {{"w", Random({1 << 20}, 1)}, {"b", Random({1 << 20}, 2).gt(0)}};
  // OpenMP would give a new thread a team of its own.
  const int64_t started = std::async(std::launch::async, [&] {
                            const int64_t before = ProcessStatus("Threads:");
                            Format().ToBytes(tensors);
                            return ProcessStatus("Threads:") - before;
                          }).get();
  EXPECT_EQ(started, 0);
}

TEST_P(FileFormats, FindEveryTruncationAndAnyExtraByte) {
  const std::string good = Format().ToBytes(SampleTensors());
  for (size_t size = 0; size < good.size(); ++size) {
    const std::string cut = good.substr(0, size);
    ASSERT_THAT(Format().FromBytes(cut), FailsWith(absl::StatusCode::kDataLoss, "truncated"));
    ASSERT_EQ(Format().BrokenProperty(cut), "") << size;
  }
  EXPECT_THAT(Format().FromBytes(good + '\0').status().message(), ::testing::HasSubstr("goes on"));
}

TEST_P(FileFormats, KeepToTheLimits) {
  const std::string bytes = Format().ToBytes({{"a", Floats({1, 2})}, {"b", Floats({3})}});
  EXPECT_OK(Format().FromBytes(bytes, {.max_bytes = 12, .max_tensors = 2}));
  EXPECT_THAT(Format().FromBytes(bytes, {.max_bytes = 11}), FailsWith(kExhausted, "max_bytes"));
  EXPECT_THAT(Format().FromBytes(bytes, {.max_tensors = 1}), FailsWith(kExhausted, "max_tensors"));
}

TEST_P(FileFormats, ScanListsTheTensors) {
  const std::string bytes = Format().ToBytes({{"w", Random({2, 3}, 1).to(at::kBFloat16)}});
  StringSource source(bytes);
  const std::vector<TensorInfo> infos = Format().scan(source, {.max_bytes = 0}).value();
  EXPECT_THAT(infos, ::testing::ElementsAre(
                         ::testing::FieldsAre("w", "bfloat16", ::testing::ElementsAre(2, 3), 12)));
}

TEST_P(FileFormats, StreamATensorOver2GibInAFewChunksOfMemory) {
  constexpr int64_t kFewMib = 16;
  // Each row is the one before moved by an element, so the view takes little memory
  // and a misplaced chunk shows.
  const at::Tensor view = Random({300'000}, 1).as_strided({2050, 262'147}, {1, 1});
  ASSERT_GT(view.nbytes(), uint64_t{1} << 31);
  FileSystem& files = FileSystem::Posix();
  const std::string path = ::testing::TempDir() + "large." + Format().extension;

  EXPECT_LE(
      PeakMibOf([&] { EXPECT_OK(Format().write({{"w", view}}, *files.Create(path).value())); }),
      kFewMib);
  EXPECT_LE(PeakMibOf([&] { EXPECT_OK(Format().scan(*files.Open(path).value(), {})); }), kFewMib);
  TensorMap read;
  const int64_t mib =
      PeakMibOf([&] { read = Format().read(*files.Open(path).value(), {}).value(); });
  EXPECT_OK(files.Remove(path));
  EXPECT_NEAR(mib, view.nbytes() >> 20, kFewMib);
  EXPECT_TRUE(read.at("w").equal(view));

  FullSink roomy(SIZE_MAX);
  EXPECT_LE(PeakMibOf([&] { EXPECT_OK(Format().write(read, roomy)); }), kFewMib);
}

}  // namespace
}  // namespace gradwire::testing
