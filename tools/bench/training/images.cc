#include "tools/bench/training/images.h"

#include <ATen/ops/empty.h>
#include <zlib.h>

#include <cerrno>
#include <cstdint>
#include <memory>

#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire::bench {
namespace {

constexpr int64_t kMostBytes = 1 << 30;

// Returns a row of bytes for each item.
absl::StatusOr<at::Tensor> ReadIdx(const std::string& path, int rank) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), &gzclose);
  if (!file) return absl::ErrnoToStatus(errno, path);
  const auto read = [&](void* out, int64_t size) { return gzread(file.get(), out, size) == size; };
  const auto number = [&]() -> int64_t {
    uint32_t big_endian = 0;
    return read(&big_endian, sizeof(big_endian)) ? __builtin_bswap32(big_endian) : 0;
  };
  if (number() != 0x800 + rank)
    return Invalid(path, " is not an IDX file of bytes with ", rank, " dimensions");
  const int64_t rows = number();
  int64_t size = rows;
  for (int i = 1; i < rank && size <= kMostBytes; ++i) size *= number();
  if (size == 0 || size > kMostBytes)
    return Invalid(path, " must hold from 1 to ", kMostBytes, " bytes");
  at::Tensor bytes = at::empty({rows, size / rows}, at::kByte);
  if (!read(bytes.mutable_data_ptr(), size)) return Invalid(path, " is cut short or damaged");
  return bytes;
}

absl::StatusOr<Images> ReadImages(const std::string& prefix) {
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor pixels, ReadIdx(prefix + "-images-idx3-ubyte.gz", 3));
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor labels, ReadIdx(prefix + "-labels-idx1-ubyte.gz", 1));
  if (pixels.size(0) != labels.size(0)) return Invalid(prefix, " has not as many labels as images");
  return Images{pixels.to(at::kFloat).div_(pixels.max().item()), labels.view(-1).to(at::kLong)};
}

}  // namespace

absl::StatusOr<ImageSet> ReadImageSet(const std::string& folder) {
  ImageSet set;
  GRADWIRE_ASSIGN_OR_RETURN(set.train, ReadImages(folder + "/train"));
  GRADWIRE_ASSIGN_OR_RETURN(set.test, ReadImages(folder + "/t10k"));
  return set;
}

}  // namespace gradwire::bench
