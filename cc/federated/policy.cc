#include "cc/federated/policy.h"

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"

namespace gradwire {
namespace {

class SeededPolicy final : public Policy {
 public:
  explicit SeededPolicy(const RoundContext& context) : context_(context) {}

  absl::Status Resume(const proto::FederationState* state) override {
    if (state == nullptr || !state->has_ledger()) return absl::OkStatus();
    return Invalid(
        "it was trained with differential privacy, which these settings would void. To go on "
        "without, start from its weights in another folder");
  }

  void Plan(int64_t attempt, Round::Start& start) const override {
    start.clients = context_.schedule.Draw(start.number, attempt);
    start.wanted = context_.schedule.wanted();
  }

  absl::StatusOr<bool> Conclude(int64_t round, const Round::Tally& tally) override {
    // A second try on the same weights would let the server subtract one sum from the other.
    if (!context_.report.sums().empty()) return true;
    if (context_.model.WasFair()) return tally.accepted >= context_.settings().quorum();
    context_.report.add_warnings(absl::StrCat(
        "Round ", round,
        " refused changes that most of its clients showed to be usual, so it is run again."));
    return false;
  }

 private:
  const RoundContext context_;
};

}  // namespace

std::unique_ptr<Policy> NewSeededPolicy(const RoundContext& context) {
  return std::make_unique<SeededPolicy>(context);
}

}  // namespace gradwire
