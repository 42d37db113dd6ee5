// file_formats_test.cc has what safetensors shares with tensor files.

#include "cc/tensor/safetensors.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "cc/base/string_stream.h"
#include "cc/testing/file_format.h"
#include "cc/testing/status_matchers.h"
#include "cc/testing/wire.h"

namespace gradwire::testing {
namespace {

std::string FileOf(const std::string& header, const std::string& data) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data;
}

absl::StatusOr<TensorMap> Read(const std::string& bytes, const ReadLimits& limits = {}) {
  return FileFormat::Safetensors().FromBytes(bytes, limits);
}

std::string Entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& type = "U8") {
  return absl::StrCat("\"", name, R"(":{"dtype":")", type, R"(","shape":[)", shape,
                      R"(],"data_offsets":[)", offsets, "]}");
}

absl::StatusOr<TensorMap> ReadEntries(const std::string& entries) {
  return Read(FileOf("{" + entries + "}", "ab"));
}

TEST(Safetensors, ReadsAnyOrderSpacingAndEscapes) {
  const auto tensors = Read(FileOf(R"({ "\u00e9\ud83e\uddee": {"shape": [], "data_offsets": [1, 2],
      "dtype": "U8"}, "__metadata__": {"k": "v"}, )" +
                                       Entry("z", "1", "0,1") + "," + Entry("e", "0", "1,1") + "} ",
                                   "ab"));
  ASSERT_OK(tensors);
  EXPECT_EQ(tensors->size(), 3);
  EXPECT_EQ(tensors->at("z").item<int>(), 'a');
  EXPECT_EQ(tensors->at("é\U0001F9EE").item<int>(), 'b');
}

TEST(Safetensors, NamesEachLie) {
  const std::string first = Entry("a", "1", "0,1") + ",";
  EXPECT_THAT(ReadEntries(Entry("w", "3", "0,2")),
              IsInvalid("tensor \"w\": its shape calls for 3"));
  EXPECT_THAT(ReadEntries(Entry("w", "2", "2,0")), IsInvalid("span -2"));
  EXPECT_THAT(ReadEntries(Entry("w", "2", "0")), IsInvalid("two numbers"));
  EXPECT_THAT(ReadEntries(first + Entry("b", "1", "0,1")), IsInvalid("begins at 0"));
  EXPECT_THAT(ReadEntries(first + Entry("b", "1", "2,3")), IsInvalid("begins at 2"));
  EXPECT_THAT(ReadEntries(first + Entry("a", "1", "1,2")), IsInvalid("not valid JSON"));
  EXPECT_THAT(ReadEntries(Entry("w", "4294967296,4294967296", "0,0")), IsInvalid("overflows"));
  EXPECT_THAT(ReadEntries(Entry("w", "2", "0,2", "F8_E4M3")), IsInvalid("F8_E4M3"));
  EXPECT_THAT(ReadEntries(Entry("w", "2", "0,2", "BOOL")), IsInvalid("neither 0 nor 1"));
  EXPECT_THAT(ReadEntries(R"("w": 1)"), IsInvalid("dtype"));
  for (const char* size : {"-2", "1.5", "\"2\"", "9007199254740993"}) {
    EXPECT_THAT(ReadEntries(Entry("w", size, "0,2")), IsInvalid("whole numbers")) << size;
  }
}

TEST(Safetensors, RefusesDeepNesting) {
  EXPECT_THAT(ReadEntries("\"w\":" + std::string(100'000, '[')), IsInvalid("not valid JSON"));
}

TEST(Safetensors, AllocatesNothingForAShapeThatTheDataDoesNotBearOut) {
  const std::string file =
      FileOf("{" + Entry("w", "4503599627370496", "0,4503599627370496") + "}", "ab");
  EXPECT_THAT(Read(file), FailsWith(absl::StatusCode::kDataLoss, "only 2 are left"));
  PipeSource pipe(file);
  EXPECT_THAT(ReadSafetensors(pipe, {.max_bytes = UINT64_MAX}),
              FailsWith(absl::StatusCode::kDataLoss, "truncated"));
}

TEST(Safetensors, KeepsTheHeaderToItsLimit) {
  EXPECT_OK(Read(FileOf("{}", ""), {.max_header_bytes = 2}));
  EXPECT_THAT(Read(FileOf("{} ", ""), {.max_header_bytes = 2}),
              FailsWith(absl::StatusCode::kResourceExhausted, "max_header_bytes"));
}

TEST(Safetensors, SaysWhenAFileIsSomethingElse) {
  EXPECT_THAT(Read(FileContents("tests/samples/all_types.gwt")), IsInvalid("not a safetensors"));
  EXPECT_THAT(Read("version https"), IsInvalid("Git LFS pointer"));
}

TEST(Safetensors, RefusesTheReservedName) {
  StringSink sink;
  EXPECT_THAT(WriteSafetensors({{"__metadata__", SampleTensors().at("scalar")}}, sink),
              IsInvalid("reserves"));
}

}  // namespace
}  // namespace gradwire::testing
