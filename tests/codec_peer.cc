// The C++ side of CompressedFormatTest, on the public API alone.
//
//   codec_peer encode FOLDER SEED NAME SPEC...   compresses input.pb to each NAME.compressed
//   codec_peer decode FOLDER                     decodes each NAME.compressed to NAME.pb

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec_spec.h"
#include "cc/codec/compressed_tensor.h"
#include "cc/tensor/tensor_message.h"
#include "cc/testing/wire.h"

namespace gradwire::testing {
namespace {

constexpr absl::string_view kSuffix = ".compressed";

absl::Status Save(const std::string& path, const absl::StatusOr<std::string>& bytes) {
  GRADWIRE_RETURN_IF_ERROR(bytes.status());
  return FileSystem::Posix().Create(path).value()->Append(*bytes);
}

absl::Status Encode(const std::string& folder, uint64_t seed, absl::Span<const std::string> pairs) {
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor input,
                            DeserializeTensor(FileContents(folder + "/input.pb")));
  for (size_t i = 0; i < pairs.size(); i += 2) {
    GRADWIRE_ASSIGN_OR_RETURN(const CodecPtr codec, ParseCodec(pairs.at(i + 1)));
    GRADWIRE_RETURN_IF_ERROR(
        Save(absl::StrCat(folder, "/", pairs[i], kSuffix), Compress(*codec, input, seed)));
  }
  return absl::OkStatus();
}

absl::Status Decode(const std::string& folder) {
  GRADWIRE_ASSIGN_OR_RETURN(const auto names, FileSystem::Posix().List(folder));
  for (absl::string_view name : names) {
    if (!absl::ConsumeSuffix(&name, kSuffix)) continue;
    const std::string stem = absl::StrCat(folder, "/", name);
    GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor tensor,
                              Decompress(FileContents(absl::StrCat(stem, kSuffix))));
    GRADWIRE_RETURN_IF_ERROR(Save(stem + ".pb", SerializeTensor(tensor)));
  }
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& args) {
  if (args.at(1) == "decode") return Decode(args.at(2));
  return Encode(args.at(2), std::stoull(args.at(3)), absl::MakeSpan(args).subspan(4));
}

}  // namespace

}  // namespace gradwire::testing

int main(int argc, char** argv) try {
  const absl::Status status = gradwire::testing::Run({argv, argv + argc});
  if (!status.ok()) std::cout << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
