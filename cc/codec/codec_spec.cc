#include "cc/codec/codec_spec.h"

#include <array>
#include <cstddef>
#include <limits>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codecs.h"
#include "cc/codec/spec_words.h"
#include "cc/codec/values.h"

namespace gradwire {
namespace {

absl::StatusOr<Precision> ValuesOf(const SpecWords& words, absl::string_view otherwise) {
  GRADWIRE_ASSIGN_OR_RETURN(
      const size_t precision,
      ParseChoice("a precision for values", words.OptionOr("values", otherwise), kPrecisionNames));
  return static_cast<Precision>(precision);
}

template <absl::StatusOr<CodecPtr> (*kMake)(double, Precision)>
absl::StatusOr<CodecPtr> MakeSparsifier(const SpecWords& words) {
  GRADWIRE_RETURN_IF_ERROR(words.CheckOptions({"values"}));
  if (!words.argument) return Invalid(words.name, " needs a number, as in ", words.name, ":0.01");
  GRADWIRE_ASSIGN_OR_RETURN(
      const double number,
      ParseNumber(absl::StrCat("what follows ", words.name, ":"), *words.argument));
  GRADWIRE_ASSIGN_OR_RETURN(const Precision values, ValuesOf(words, "fp32"));
  return kMake(number, values);
}

absl::StatusOr<CodecPtr> MakeLowRank(const SpecWords& words) {
  GRADWIRE_RETURN_IF_ERROR(words.CheckOptions({"values"}));
  if (!words.argument) return Invalid("lowrank needs a rank, as in lowrank:16");
  GRADWIRE_ASSIGN_OR_RETURN(const int64_t rank, ParseInteger("the rank", *words.argument));
  GRADWIRE_ASSIGN_OR_RETURN(const Precision values, ValuesOf(words, "bf16"));
  return LowRank(rank, values);
}

absl::StatusOr<CodecPtr> MakeQsgd(const SpecWords& words) {
  GRADWIRE_RETURN_IF_ERROR(words.CheckOptions({"norm", "bucket"}));
  QsgdOptions options;
  if (words.argument) {
    GRADWIRE_ASSIGN_OR_RETURN(options.levels,
                              ParseInteger("the number of levels", *words.argument));
  }
  if (const absl::string_view norm = words.OptionOr("norm", "2"); norm == "max" || norm == "inf") {
    options.norm = std::numeric_limits<double>::infinity();
  } else {
    GRADWIRE_ASSIGN_OR_RETURN(options.norm, ParseNumber("a norm other than max", norm));
  }
  if (words.options.count("bucket") > 0) {
    GRADWIRE_ASSIGN_OR_RETURN(options.bucket,
                              ParseInteger("the bucket", words.options.at("bucket")));
  }
  return Qsgd(options);
}

template <Precision kPrecision>
absl::StatusOr<CodecPtr> MakePlain(const SpecWords& words) {
  GRADWIRE_RETURN_IF_ERROR(words.CheckOptions({}));
  if (words.argument) return Invalid(words.name, " takes nothing after a colon");
  return LowPrecision(kPrecision);
}

struct Maker {
  absl::string_view name;
  absl::StatusOr<CodecPtr> (*make)(const SpecWords& words);
};

constexpr std::array kMakers = {
    Maker{"topk", MakeSparsifier<TopK>},           Maker{"randomk", MakeSparsifier<RandomK>},
    Maker{"threshold", MakeSparsifier<Threshold>}, Maker{"qsgd", MakeQsgd},
    Maker{"fp16", MakePlain<Precision::kFp16>},    Maker{"bf16", MakePlain<Precision::kBf16>},
    Maker{"int8", MakePlain<Precision::kInt8>},    Maker{"int4", MakePlain<Precision::kInt4>},
    Maker{"sign", MakePlain<Precision::kSign>},    Maker{"exact", MakePlain<Precision::kFp32>},
    Maker{"int2", MakePlain<Precision::kInt2>},    Maker{"lowrank", MakeLowRank},
};

}  // namespace

absl::StatusOr<CodecPtr> ParseCodec(absl::string_view spec) {
  const std::string normal = NormalizeSpec(spec);
  GRADWIRE_ASSIGN_OR_RETURN(const SpecWords words, SpecWords::Split(normal));
  std::array<absl::string_view, kMakers.size()> names;
  absl::c_transform(kMakers, names.begin(), [](const Maker& each) { return each.name; });
  GRADWIRE_ASSIGN_OR_RETURN(const size_t chosen, ParseChoice("a codec", words.name, names));
  return kMakers[chosen].make(words);
}

}  // namespace gradwire
