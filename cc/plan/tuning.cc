#include "cc/plan/tuning.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace gradwire {
namespace {

struct Rung {
  const char* codec;
  // That of the exchange that ends training.
  const char* last;
  // What it leaves of a float32's 32.
  double bits;
};

constexpr Rung kExact{"exact", "exact", 32};
constexpr std::array kRungs = {Rung{"int8", "int8", 8}, Rung{"int4", "int4", 4},
                               Rung{"topk:0.1,values=int2", "int2", 0.85},
                               Rung{"topk:0.02,values=int2", "int2", 0.2}};

// They are far enough apart for most runs of one job to get the same.
constexpr std::array kDelays = {1, 2, 4, 6, 10, 14, 20, 30, 44, 64};

// A push, a vote and a read.
constexpr double kRoundTrips = 3;
// The share of a batch's time that is worth waiting for, so as to exchange after each.
constexpr double kBearable = 1.0 / 8;
// Room for a link's jitter, and for its slow start after a pause.
constexpr double kMargin = 1.4;
// What the codecs at both ends take of a core for each byte of the model, and the share of the
// batches' time that may go to that.
constexpr double kCodingSeconds = 3e-9;
constexpr double kCodingShare = 1.0 / 16;
constexpr double kMostStepsForCoding = 16;

}  // namespace

bool IsFastLink(const proto::Measures& measures, double bytes) {
  constexpr double kNextToNothing = 0.005;
  constexpr double kBytesASecond = 300e6;
  return kRoundTrips * measures.round_trip_seconds() +
             bytes * (measures.seconds_a_byte() - 1 / kBytesASecond) <=
         kNextToNothing;
}

std::string SpecForSlowLink(const proto::Measures& measures, double bytes) {
  const double batch = std::max(measures.batch_seconds(), 1e-6);
  const double round_trip = measures.round_trip_seconds();
  const auto sending = [&](const Rung& rung) {
    return bytes * rung.bits / kExact.bits * measures.seconds_a_byte();
  };
  const auto whole = [&](const Rung& rung) { return kRoundTrips * round_trip + sending(rung); };
  for (const Rung& each : {kExact, kRungs[0]}) {
    if (whole(each) <= kBearable * batch) return absl::StrCat(each.codec, "; every=1");
  }

  // Once the sending is no longer most of the wait, a coarser codec would only cost accuracy.
  const Rung& rung = *std::find_if(kRungs.begin(), kRungs.end() - 1, [&](const Rung& each) {
    return sending(each) <= std::max(2 * round_trip, 4 * batch);
  });
  const double coding = bytes * kCodingSeconds;
  const int delay = *std::find_if(kDelays.begin(), kDelays.end() - 1, [&](int steps) {
    return steps * batch >= kMargin * (whole(rung) + coding);
  });
  const double for_coding = std::min(coding / (kCodingShare * batch), kMostStepsForCoding);
  const int every = std::max(2 * delay, 4 * static_cast<int>(std::lround(for_coding / 4)));
  return absl::StrCat(rung.codec, "; every=", every, "; delay=", delay, "; last=", rung.last);
}

}  // namespace gradwire
