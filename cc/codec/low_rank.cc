// The factors themselves are made in cc/algorithm, since they need state and a shape.

#include <cstdint>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/codec/codecs.h"

namespace gradwire {
namespace {

constexpr int64_t kLargestRank = 1024;

class LowRankCodec : public Codec {
 public:
  LowRankCodec(int64_t rank, Precision precision) : rank_(rank), precision_(precision) {}

  std::string Spec() const override {
    return absl::StrCat("lowrank:", rank_,
                        ",values=", kPrecisionNames[static_cast<size_t>(precision_)]);
  }

  Loss loss() const override { return Loss::kBiased; }
  int64_t rank() const override { return rank_; }
  void Encode(Encoding& encoding) const override { values_->Encode(encoding); }

 private:
  const int64_t rank_;
  const Precision precision_;
  const CodecPtr values_ = LowPrecision(precision_);
};

}  // namespace

absl::StatusOr<CodecPtr> LowRank(int64_t rank, Precision values) {
  if (rank < 1 || rank > kLargestRank)
    return Invalid("the rank must be from 1 to ", kLargestRank, ", but is ", rank);
  if (values == Precision::kFp16 || values > Precision::kInt4)
    return Invalid("the values of lowrank must be fp32, bf16, int8 or int4");
  return std::make_shared<LowRankCodec>(rank, values);
}

}  // namespace gradwire
