#ifndef GRADWIRE_CC_SIM_TRACE_H_
#define GRADWIRE_CC_SIM_TRACE_H_

#include <cstdint>
#include <ostream>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "cc/sim/dice.h"

namespace gradwire::sim {

// What happened in a run: always as a digest, and on request as text.
class Trace {
 public:
  // `out` may be null, and must otherwise outlive this.
  explicit Trace(std::ostream* out = nullptr) : out_(out) {}

  // Equal for two runs only if the same numbers were mixed in, in the same order.
  uint64_t digest() const { return digest_; }
  void Mix(uint64_t number) { digest_ = Dice(digest_ ^ number).Next(); }

  // Calls `line` only if there is a reader, so it must change nothing.
  void Print(absl::Time time, absl::string_view who, absl::FunctionRef<std::string()> line) {
    if (out_ == nullptr) return;
    *out_ << absl::StrFormat("%11.6f %-9s %s\n", absl::ToDoubleSeconds(time - absl::UnixEpoch()),
                             who, line());
  }

 private:
  std::ostream* const out_;
  uint64_t digest_ = 0;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_TRACE_H_
