// file_formats_test.cc has what tensor files share with safetensors.

#include "cc/tensor/tensor_file.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "cc/base/string_stream.h"
#include "cc/tensor/frames.h"
#include "cc/testing/file_format.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/wire.h"
#include "proto/tensor.pb.h"

namespace gradwire::testing {
namespace {

constexpr auto kDataLoss = absl::StatusCode::kDataLoss;

// A file with good checksums, of chunks in Protobuf's text format.
std::string FileOf(const std::vector<std::string>& chunks, uint32_t version = kTensorFileVersion) {
  StringSink sink;
  FrameWriter frames(sink, version);
  for (const std::string& text : chunks) {
    proto::TensorChunk chunk;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &chunk)) << text;
    EXPECT_OK(frames.Write({chunk.SerializeAsString()}));
  }
  EXPECT_OK(frames.Flush());
  return sink.bytes();
}

absl::StatusOr<TensorMap> Read(const std::string& bytes) {
  return FileFormat::TensorFile().FromBytes(bytes);
}

std::string Start(const std::string& shape) {
  return "start { name: 'w' type: ELEMENT_TYPE_INT16 shape: " + shape + " }";
}

constexpr const char* kEnd = "end { tensor_count: 1 }";

TEST(TensorFile, FindsEveryFlippedBit) {
  const std::string good = FileFormat::TensorFile().ToBytes(SampleTensors());
  for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
    std::string bad = good;
    bad[bit / 8] = static_cast<char>(bad[bit / 8] ^ 1 << bit % 8);
    const auto code = IsTensorFile(bad) ? kDataLoss : absl::StatusCode::kInvalidArgument;
    ASSERT_THAT(Read(bad), FailsWith(code, "tensor file")) << bit;
    StringSource source(bad);
    ASSERT_THAT(ScanTensorFile(source), FailsWith(code, "tensor file")) << bit;
  }
}

TEST(TensorFile, FindsFramesThatChangedPlaces) {
  const std::string good = FileOf({Start("3"), "data: 'ab'", "data: 'cd'", "data: 'ef'", kEnd});
  ASSERT_OK(Read(good));
  constexpr size_t kFrame = 12;
  const size_t second = FileOf({Start("3"), "data: 'ab'"}).size();
  const std::string bad = good.substr(0, second) + good.substr(second + kFrame, kFrame) +
                          good.substr(second, kFrame) + good.substr(second + 2 * kFrame);
  EXPECT_THAT(Read(bad), FailsWith(kDataLoss, "checksum"));
}

TEST(TensorFile, ReadsChunksCutInsideAnElement) {
  const auto tensors = Read(FileOf({Start("2"), R"(data: '\1\0\2')", R"(data: '\1')", kEnd}));
  ASSERT_OK(tensors);
  EXPECT_EQ(tensors->at("w")[1].item<int>(), 258);
}

TEST(TensorFile, RefusesANewerVersionByName) {
  EXPECT_THAT(Read(FileOf({"end {}"}, 2)),
              FailsWith(absl::StatusCode::kUnimplemented, "format version 2"));
  EXPECT_THAT(Read(FileOf({"end {}"}, 0)), IsInvalid("version 0"));
}

TEST(TensorFile, NamesEachLie) {
  EXPECT_THAT(Read(FileOf({Start("2"), "data: 'ab'", kEnd})), IsInvalid("2 bytes short"));
  EXPECT_THAT(Read(FileOf({Start("1"), "data: 'abc'", kEnd})), IsInvalid("more data"));
  EXPECT_THAT(Read(FileOf({Start("1"), "data: ''", kEnd})), IsInvalid("is empty"));
  EXPECT_THAT(Read(FileOf({"data: 'ab'", kEnd})), IsInvalid("before the first tensor"));
  EXPECT_THAT(Read(FileOf({Start("0"), Start("0"), kEnd})), IsInvalid("appears twice"));
  EXPECT_THAT(Read(FileOf({kEnd})), IsInvalid("claims 1 tensors"));
  EXPECT_THAT(Read(FileOf({"", kEnd})), IsInvalid("does not hold a chunk"));
  EXPECT_THAT(Read(FileOf({Start("[4294967296, 4294967296]"), kEnd})),
              IsInvalid("tensor \"w\": the shape [4294967296, 4294967296] overflows"));
}

TEST(TensorFile, AllocatesNothingForAShapeThatTheDataDoesNotBearOut) {
  // No machine could allocate these 2 EiB, so trying would give another error.
  const std::string file = FileOf({Start("1152921504606846976"), "data: 'ab'", kEnd});
  EXPECT_THAT(Read(file), FailsWith(kDataLoss, "are left"));
  PipeSource pipe(file);
  EXPECT_THAT(ReadTensorFile(pipe, {.max_bytes = UINT64_MAX}), IsInvalid("bytes short"));
}

}  // namespace
}  // namespace gradwire::testing
