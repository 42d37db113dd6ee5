#include "cc/federated/private_policy.h"

#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "cc/accounting/accountant.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/privacy_ledger.h"
#include "cc/federated/settings.h"
#include "cc/federated/sum_groups.h"
#include "cc/privacy/secure_random.h"
#include "cc/tensor/tensor_layout.h"

namespace gradwire {
namespace {

using Federation = proto::Federation;

// The part of delta that pays for the chance of a secure sum with too few clients.
constexpr double kShareForShortSums = 0.01;
constexpr double kClipRate = 0.2;

double ChanceOf(const Federation& settings) {
  return static_cast<double>(settings.per_round()) / static_cast<double>(settings.clients());
}

// By rate. They add up to 1.
std::map<double, double> SharesOf(const Federation& settings) {
  double total = 0;
  for (const Federation::Rate& each : settings.rates()) total += each.share();
  std::map<double, double> shares;
  for (const Federation::Rate& each : settings.rates()) shares[each.rate()] += each.share() / total;
  return shares;
}

// A sum that is one client short is lost whole, so that client would decide on more than its own
// change. Returns the part of delta that covers such draws.
absl::StatusOr<double> DeltaForShortSums(const Federation& settings) {
  if (!settings.has_secure_aggregation()) return 0;
  const Federation::Privacy& privacy = settings.privacy();
  const int64_t least = SafeGroupSize(settings.secure_aggregation());
  const auto clients = static_cast<double>(settings.clients());
  double chance = 0;
  for (const auto& [rate, share] : SharesOf(settings)) {
    chance += settings.dynamic()
                  ? ChanceOfFewer(settings.clients(), share * ChanceOf(settings), least)
                  : ChanceOfFewer(static_cast<int64_t>(share * clients + 1e-6), ChanceOf(settings),
                                  least);
  }
  const double delta = chance == 0 ? 0
                                   : chance * static_cast<double>(privacy.rounds()) *
                                         (1 + std::exp(privacy.epsilon()));
  if (delta <= kShareForShortSums * privacy.delta()) return delta;
  return Invalid("under differential privacy, a round must be all but sure to draw ", least,
                 " clients of each rate for a secure sum, and the chance that it does not is ",
                 chance, ". Take more clients in a round, fewer rates, or smaller sums");
}

class PrivatePolicy final : public Policy {
 public:
  PrivatePolicy(const RoundContext& context, FileSystem& files, double delta, double multiplier)
      : context_(context),
        delta_(delta),
        multiplier_(multiplier),
        ledger_(files, context.settings().checkpoint_folder()) {}

  absl::Status Resume(const proto::FederationState* state) override {
    if (state != nullptr && !state->has_ledger()) {
      return Invalid(
          "it was trained without differential privacy, so the guarantee would not cover it. If "
          "its data was public, start from its weights in another folder");
    }
    if (state != nullptr && adapts_ && state->clip_norm() > 0) norm_ = state->clip_norm();
    return ledger_.Read(state != nullptr ? state->ledger() : proto::PrivacyLedger());
  }

  void Save(proto::FederationState& state) const override {
    *state.mutable_ledger() = ledger_.entries();
    state.set_clip_norm(norm_);
  }

  bool IsSpent() const override { return !Affords(1); }

  absl::Status CheckReady(bool is_simulated) const override {
    if (!is_simulated && context_.settings().checkpoint_folder().empty()) {
      return absl::FailedPreconditionError(
          "differential privacy with real clients needs a checkpoint folder, or a restart would "
          "forget what has been spent");
    }
    if (!IsSpent()) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("the privacy budget is spent: ", ledger_.Rounds(),
                     " rounds have cost an epsilon of ", EpsilonAfter(0)));
  }

  // A round costs the same however few reply.
  int64_t Audience() const override {
    return std::min((context_.settings().clients() + 1) / 2, kLargestAudience);
  }

  void Plan(int64_t /*attempt*/, Round::Start& start) const override {
    start.clients = PoissonSample(context_.settings().clients(), chance_);
    start.wanted = static_cast<int64_t>(start.clients.size());
    start.private_norm = norm_;
  }

  // Even a round with no replies is applied, or the model would show that it had none.
  absl::StatusOr<bool> Conclude(int64_t round, const Round::Tally& tally) override {
    GRADWIRE_RETURN_IF_ERROR(
        Annotate("the round is dropped, since its cost in privacy could not be recorded",
                 ledger_.Record(chance_, multiplier_)));
    // The changes and the count share the multiplier: 1/z^2 = 1/z'^2 + 1/(2 s)^2.
    const double count_noise = std::max(expected_ / 20, multiplier_);
    const double multiplier =
        adapts_ ? 1 / std::sqrt(std::pow(multiplier_, -2) - std::pow(2 * count_noise, -2))
                : multiplier_;
    AddNoise(multiplier * norm_);
    ExpectWriters(round);
    Describe(*context_.report.mutable_privacy());
    if (static_cast<double>(tally.accepted) <
        expected_ / 2 - 3 * std::sqrt(expected_ * (1 - chance_))) {
      context_.report.add_warnings(
          absl::StrCat("Round ", round, " had ", tally.accepted, " of about ", expected_,
                       " replies, and yet all of its noise and its cost in privacy."));
    }
    if (adapts_) Adapt(tally, count_noise);
    return true;
  }

 private:
  double EpsilonAfter(int64_t more) const {
    return ledger_.Epsilon(delta_, chance_, multiplier_, more);
  }

  bool Affords(int64_t more) const {
    return ledger_.Rounds() + more <= privacy_.rounds() && EpsilonAfter(more) <= privacy_.epsilon();
  }

  void AddNoise(double deviation) {
    std::vector<double> noise;
    context_.model.RewriteSums([&](Reals sums) {
      noise.resize(sums.size());
      FillWithNormals(absl::MakeSpan(noise));
      sums.Visit([&](auto* sum) {
        for (size_t i = 0; i < noise.size(); ++i) sum[i] += deviation * noise[i];
      });
    });
  }

  // The true number of a weight's writers would tell who was drawn, and what labels they have.
  void ExpectWriters(int64_t round) {
    const ModelLayout& layout = context_.layout;
    // Each client then has other positions, and any of them as likely as the next.
    const bool is_random = context_.settings().scheme() == Federation::RANDOM;
    for (const auto& [rate, share] : SharesOf(context_.settings())) {
      const SubModel part(layout, context_.schedule, round, 0, is_random ? 1 : rate);
      for (size_t number = 0; number < layout.tensors.size(); ++number) {
        const ModelLayout::Tensor& tensor = layout.tensors[number];
        if (!tensor.GoesUp()) continue;
        const double held = static_cast<double>(layout.Size(tensor, rate)) /
                            static_cast<double>(layout.Size(tensor, part.rate()));
        context_.model.AddWriters(number, part.Of(tensor), layout.Shape(tensor, part.rate()),
                                  at::full({}, expected_ * share * held, at::kFloat));
      }
    }
  }

  // Each client counts for a half either way, so that is the most that one can change.
  void Adapt(const Round::Tally& tally, double count_noise) {
    double noise = 0;
    FillWithNormals({&noise, 1});
    const double excess = static_cast<double>(tally.unclipped) -
                          0.5 * static_cast<double>(tally.accepted) + count_noise * noise;
    norm_ = std::clamp(norm_ * std::exp(-kClipRate * excess / expected_), kSmallestClipNorm,
                       kLargestClipNorm);
  }

  void Describe(proto::RoundReport::Privacy& report) const {
    report.set_epsilon(EpsilonAfter(0));
    report.set_delta(privacy_.delta());
    report.set_noise_multiplier(multiplier_);
    report.set_clip_norm(norm_);
    // They are fewer than the settings say if earlier rounds had less noise.
    int64_t affordable = privacy_.rounds() - ledger_.Rounds();
    if (!Affords(affordable)) {
      for (int64_t too_many = std::exchange(affordable, 0); too_many - affordable > 1;) {
        const int64_t middle = (affordable + too_many) / 2;
        (Affords(middle) ? affordable : too_many) = middle;
      }
    }
    report.set_rounds_left(affordable);
  }

  const RoundContext context_;
  const Federation::Privacy& privacy_ = context_.settings().privacy();
  const double chance_ = ChanceOf(context_.settings());
  const double expected_ = static_cast<double>(context_.settings().per_round());
  const bool adapts_ = privacy_.has_first_clip_norm();
  // What the accountant may use.
  const double delta_;
  const double multiplier_;
  PrivacyLedger ledger_;
  double norm_ = adapts_ ? privacy_.first_clip_norm() : privacy_.clip_norm();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Policy>> NewPrivatePolicy(const RoundContext& context,
                                                         FileSystem& files) {
  for (const ModelLayout::Tensor& each : context.layout.tensors) {
    if (each.GoesUp() && each.role != ModelLayout::Role::PARAMETER) {
      return AboutTensor(each.name,
                         Invalid("it is a statistic or a counter, which differential privacy does "
                                 "not cover. Give it the role local, or use StaticBatchNorm"));
    }
  }
  const Federation::Privacy& privacy = context.settings().privacy();
  GRADWIRE_ASSIGN_OR_RETURN(const double set_aside, DeltaForShortSums(context.settings()));
  const double delta = privacy.delta() - set_aside;
  GRADWIRE_ASSIGN_OR_RETURN(
      const double multiplier,
      NoiseMultiplierFor(privacy.epsilon(), delta, ChanceOf(context.settings()), privacy.rounds()));
  return std::make_unique<PrivatePolicy>(context, files, delta, multiplier);
}

}  // namespace gradwire
