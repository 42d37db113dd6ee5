#include "cc/federated/privacy_ledger.h"

#include <google/protobuf/text_format.h>

#include <cmath>
#include <memory>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cc/accounting/accountant.h"
#include "cc/base/atomic_file.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/base/text.h"

namespace gradwire {
namespace {

int64_t RoundsIn(const proto::PrivacyLedger& ledger) {
  int64_t rounds = 0;
  for (const proto::PrivacyLedger::Entry& each : ledger.entries()) rounds += each.rounds();
  return rounds;
}

bool MakesSense(const proto::PrivacyLedger::Entry& entry) {
  return entry.chance() > 0 && entry.chance() <= 1 && entry.noise_multiplier() > 0 &&
         std::isfinite(entry.noise_multiplier()) && entry.rounds() > 0 &&
         entry.rounds() < int64_t{1} << 40;
}

void Add(double chance, double noise_multiplier, int64_t rounds, proto::PrivacyLedger& ledger) {
  if (ledger.entries().empty() || ledger.entries().rbegin()->chance() != chance ||
      ledger.entries().rbegin()->noise_multiplier() != noise_multiplier)
    ledger.add_entries();
  proto::PrivacyLedger::Entry& last = *ledger.mutable_entries()->rbegin();
  last.set_chance(chance);
  last.set_noise_multiplier(noise_multiplier);
  last.set_rounds(last.rounds() + rounds);
}

}  // namespace

absl::Status PrivacyLedger::Read(const proto::PrivacyLedger& in_checkpoint) {
  entries_ = in_checkpoint;
  if (path_.empty()) return absl::OkStatus();
  const absl::StatusOr<std::unique_ptr<ByteSource>> source = files_.Open(path_);
  if (absl::IsNotFound(source.status())) return absl::OkStatus();
  GRADWIRE_RETURN_IF_ERROR(source.status());
  std::string text;
  GRADWIRE_RETURN_IF_ERROR(Annotate(path_, ReadLines(**source, [&](absl::string_view line) {
                                      absl::StrAppend(&text, line, "\n");
                                      return absl::OkStatus();
                                    })));
  proto::PrivacyLedger stored;
  if (!google::protobuf::TextFormat::ParseFromString(text, &stored) || stored.entries().empty() ||
      !absl::c_all_of(stored.entries(), MakesSense))
    return absl::DataLossError(
        absl::StrCat(path_, " is damaged, so it is not known how much privacy has been spent"));
  if (RoundsIn(stored) >= Rounds()) entries_ = std::move(stored);
  return absl::OkStatus();
}

absl::Status PrivacyLedger::Record(double chance, double noise_multiplier) {
  Add(chance, noise_multiplier, 1, entries_);
  if (path_.empty()) return absl::OkStatus();
  std::string text;
  google::protobuf::TextFormat::PrintToString(entries_, &text);
  return WriteAtomically(files_, path_, [&](ByteSink& sink) { return sink.Append(text); });
}

int64_t PrivacyLedger::Rounds() const { return RoundsIn(entries_); }

double PrivacyLedger::Epsilon(double delta, double chance, double noise_multiplier,
                              int64_t more) const {
  proto::PrivacyLedger all = entries_;
  if (more > 0) Add(chance, noise_multiplier, more, all);
  std::vector<NoisyRounds> spent;
  for (const proto::PrivacyLedger::Entry& each : all.entries())
    spent.push_back({each.chance(), each.noise_multiplier(), each.rounds()});
  return EpsilonOf(spent, delta);
}

}  // namespace gradwire
