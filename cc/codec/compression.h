#ifndef GRADWIRE_CC_CODEC_COMPRESSION_H_
#define GRADWIRE_CC_CODEC_COMPRESSION_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/codec/codec.h"
#include "cc/codec/codecs.h"

namespace gradwire {

// Gives some parameters a codec of their own.
struct CodecRule {
  bool Matches(absl::string_view name, int64_t size) const;

  CodecPtr codec;
  // In which * stands for any text. Case and spaces do not matter.
  std::string names = "*";
  // Bounds on the number of elements, inclusive.
  int64_t min_size = 0;
  int64_t max_size = std::numeric_limits<int64_t>::max();
};

// How traffic in one direction is encoded.
struct Direction {
  // That of the first rule that matches, or else `codec`.
  const Codec& For(absl::string_view name, int64_t size) const;

  // Whether `test` holds for `codec` or that of any rule.
  bool Any(absl::FunctionRef<bool(const Codec&)> test) const;
  bool IsExact() const;

  CodecPtr codec = Exact();
  std::vector<CodecRule> rules;
  // Error feedback. By default biased codecs have it.
  std::optional<bool> feedback;
};

// Deep Gradient Compression (Lin et al., 2018), whose momentum takes the place of
// the optimizer's.
struct Dgc {
  double momentum = 0.9;
  // Over so many steps, top-k comes down from a quarter to its own share.
  int64_t warm_up_steps = 100;
};

// The spec of a Compression that is automatic.
inline constexpr const char* kAutoSpec = "auto";

// What a run sends, and how. docs/compression.md has the formulas. The default is
// exact in both directions.
struct Compression {
  enum class Send : uint8_t { kGradient, kChange };
  enum class Downlink : uint8_t { kGradient, kModel, kModelForEach };

  // Reads a spec such as "up=topk:0.01; down=int8" or "preset=mcm", in which case
  // and spaces do not matter. InvalidArgument names the mistake and the choices.
  static absl::StatusOr<Compression> Parse(absl::string_view spec);

  // Returns InvalidArgument for a setting that is out of range, or for settings
  // that do not go together.
  absl::Status Validate() const;

  // A spec from which Parse makes the same settings.
  std::string Spec() const;

  // Has a job measure its link and its batches, and choose all the other settings.
  bool automatic = false;

  Direction up;
  Direction down;
  // By default a biased uplink sends the optimizer's change, where it can.
  std::optional<Send> send;
  // Whether the uplink sends the difference from a memory.
  bool memory = false;
  Downlink downlink = Downlink::kGradient;
  std::optional<Dgc> dgc;
  // The chance that a worker sends its gradient in a step.
  double participation = 1;
  // Polyak-Ruppert averaging: training ends with the mean of the weights from
  // this step on.
  std::optional<int64_t> average_from;

  // Above 0: each worker takes so many steps alone, and their changes are then averaged.
  int64_t every = 0;
  // Local steps cut the model into so many fragments, which are exchanged in turn.
  int64_t fragments = 1;
  // Training goes on during such an exchange, whose result is merged so many steps after it began.
  int64_t delay = 0;
  // With local steps: no exchange begins in so many first steps.
  int64_t alone = 0;
  // What a worker's residual, or its unsent change, is multiplied by at each exchange.
  double decay = 1;
  // Whether workers that run an adaptive optimizer make up for the noise of their own batches.
  bool pace = true;
  // Whether gradients are pushed during the backward pass. It changes no result.
  bool overlap = false;
  // That of the exchange that ends training, where workers send their changes.
  CodecPtr last = Exact();
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CODEC_COMPRESSION_H_
