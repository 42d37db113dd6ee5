#include "cc/federated/secure_round.h"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/federated/sum_groups.h"

namespace gradwire {
namespace {

using Step = proto::MaskingStep;

}  // namespace

void SecureRound::Begin(Start start) {
  stage_ = Step::KEYS;
  last_progress_ = start.now;
  Round::Begin(std::move(start));
  if (!AwaitsAny()) Advance();
}

bool SecureRound::Takes(const proto::ClientRequest& request) const {
  if (request.has_poll()) return is_open();
  const Seat* seat = SeatOf(request);
  if (seat == nullptr || request.has_masking() || request.has_decline()) return seat != nullptr;
  return seat->assigned && (stage_ == Step::INPUT || seat->outcome == kAccepted);
}

bool SecureRound::Awaits(int64_t client) const {
  if (stage_ == Step::KEYS) return keys_.count(client) == 0 && seats().at(client).outcome.empty();
  const auto found = members_.find(client);
  return !IsComplete() && found != members_.end() &&
         found->second.group.sum.Awaits(found->second.name);
}

bool SecureRound::AwaitsAny() const {
  if (stage_ == Step::KEYS) return keys_.size() < unclosed();
  return absl::c_any_of(groups_, [](const Group& each) { return each.sum.AwaitsAny(); });
}

absl::StatusOr<proto::ClientReply> SecureRound::Handle(const proto::ClientRequest& request,
                                                       absl::Time now, bool use_threads) {
  const int64_t client = request.client();
  const bool was_awaited = HasSeat(client) && Awaits(client);
  absl::StatusOr<proto::ClientReply> reply = proto::ClientReply();
  if (request.has_decline()) {
    Drop(client, "declined");
  } else if (!request.has_masking()) {
    reply = Round::Handle(request, now, use_threads);
    if (was_awaited && request.has_upload() && !seats().at(client).outcome.empty())
      Drop(client, "");
  } else if (was_awaited && request.masking().stage() == stage_ && stage_ != Step::INPUT) {
    // Any other is late or repeated, and the client's next poll tells it what to do.
    if (const absl::Status status = TakeAnswer(client, request.masking()); !status.ok()) {
      context().report.set_misshapen(context().report.misshapen() + 1);
      Drop(client, std::string(status.message()));
      reply = Refusal(client, status);
    }
  }
  if (was_awaited && !Awaits(client)) last_progress_ = now;
  if (!IsComplete() && !AwaitsAny()) Advance();
  return reply;
}

absl::StatusOr<proto::ClientReply> SecureRound::Poll(int64_t client, Seat& seat, double max_rate) {
  if (!Awaits(client)) return WaitReply();
  if (max_rate < seat.rate && (stage_ != Step::KEYS || start().private_norm)) {
    Drop(client, "it cannot afford its rate");
    return WaitReply();
  }
  proto::ClientReply reply;
  if (stage_ == Step::INPUT) {
    GRADWIRE_ASSIGN_OR_RETURN(reply, Assign(client, seat));
    *reply.mutable_assignment()->mutable_quantization() =
        members_.at(client).group.quantizer.terms();
  }
  if (stage_ == Step::KEYS) {
    if (max_rate < seat.rate) seat.rate = CommonRateUpTo(context().settings(), max_rate);
    reply.mutable_masking()->set_threshold(
        context().settings().secure_aggregation().fewest_clients());
  } else {
    *reply.mutable_masking() = members_.at(client).group.sum.PromptFor(members_.at(client).name);
  }
  *reply.mutable_ticket() = seat.ticket;
  context().report.set_bytes_down(context().report.bytes_down() + reply.masking().ByteSizeLong());
  return reply;
}

absl::Status SecureRound::TakeAnswer(int64_t client, const Step& answer) {
  context().report.set_bytes_up(context().report.bytes_up() + answer.ByteSizeLong());
  if (stage_ != Step::KEYS)
    return members_.at(client).group.sum.Take(members_.at(client).name, answer);
  GRADWIRE_ASSIGN_OR_RETURN(NamedKeys keys, KeysIn(answer));
  if (!taken_names_.insert(keys.first).second) return Invalid("another has drawn the same name");
  keys_[client] = std::move(keys);
  return absl::OkStatus();
}

ReplyLimits SecureRound::LimitsOf(int64_t client) const {
  ReplyLimits limits;
  limits.Add(members_.at(client).group.sum.words(), sizeof(uint32_t));
  return limits;
}

absl::Status SecureRound::Accept(int64_t client, const Seat& /*seat*/,
                                 std::vector<proto::Segment> segments,
                                 const proto::ClientRequest::Upload& last, bool /*use_threads*/) {
  context().report.set_bytes_up(context().report.bytes_up() + last.masking().ByteSizeLong());
  absl::Cord input;
  for (const proto::Segment& each : segments) input.Append(each.values());
  return members_.at(client).group.sum.Take(members_.at(client).name, last.masking(), input);
}

// A client whose input has come stays in the sum, whatever it does then.
void SecureRound::Drop(int64_t client, const std::string& why) {
  if (seats().at(client).outcome.empty()) Close(client, why);
  keys_.erase(client);
  if (const auto found = members_.find(client); found != members_.end())
    found->second.group.sum.Drop(found->second.name);
}

// Training may take all of the round but for the time that the last two stages need. Any other
// stage ends when nobody has answered for a while.
bool SecureRound::HasWaitedEnough(absl::Time now) const {
  const proto::Federation& settings = context().settings();
  const absl::Duration stall = absl::Milliseconds(settings.stall_millis());
  const absl::Time deadline = start().deadline;
  if (stage_ == Step::INPUT) {
    if (now >= deadline - std::min(3 * stall, (deadline - start().now) / 4)) return true;
    return Inputs() >= start().wanted &&
           absl::c_all_of(groups_, [](const Group& each) { return each.sum.CanSpareTheRest(); });
  }
  const absl::Duration silence = now - last_progress_;
  const absl::Duration patience =
      std::min(stall, (deadline - last_progress_) / (stage_ < Step::INPUT ? 6 : 3));
  if (stage_ != Step::KEYS) return silence >= patience;
  const auto joined = static_cast<int64_t>(keys_.size());
  // Spare clients are worth only a short wait.
  return joined >= std::max(settings.secure_aggregation().fewest_clients(), settings.quorum()) &&
         silence >= (joined >= start().wanted ? patience / 20 : patience);
}

void SecureRound::Tick(absl::Time now) {
  if (IsComplete() || !HasWaitedEnough(now)) return;
  last_progress_ = now;
  Advance();
}

bool SecureRound::Hurry() {
  if (!IsComplete()) Advance();
  return !IsComplete();
}

void SecureRound::Advance() {
  do {
    if (stage_ == Step::KEYS) {
      FormGroups();
    } else if (stage_ == Step::INPUT && !start().private_norm &&
               Inputs() < context().settings().quorum()) {
      // The round will be tried again, and the difference of its two sums could show a client.
      groups_.clear();
      members_.clear();
    } else if (stage_ != Step::UNMASK) {
      for (Group& each : groups_) each.sum.Advance();
    }
    ++stage_;
  } while (!IsComplete() && !AwaitsAny());
  if (IsComplete()) return;
  for (const Group& group : groups_) {
    for (const int64_t name : group.sum.Awaited()) Call(group.clients.at(name));
  }
}

int64_t SecureRound::Inputs() const {
  size_t inputs = 0;
  for (const Group& each : groups_) inputs += each.sum.HasEnoughInputs() ? each.sum.inputs() : 0;
  return static_cast<int64_t>(inputs);
}

void SecureRound::FormGroups() {
  // By falling rate, and then shuffled: clients with near numbers may fail together, and so should
  // not be neighbours.
  std::vector<std::tuple<double, uint64_t, int64_t>> order;
  order.reserve(keys_.size());
  for (const auto& [client, keys] : keys_)
    order.emplace_back(-seats().at(client).rate, context().schedule.SeedOf(start().number, client),
                       client);
  absl::c_sort(order);
  std::vector<int64_t> clients;
  std::vector<double> rates;
  for (const auto& [minus_rate, shuffle, client] : order) {
    clients.push_back(client);
    rates.push_back(-minus_rate);
  }
  const size_t least =
      start().private_norm ? 1 : SafeGroupSize(context().settings().secure_aggregation());
  size_t begin = 0;
  for (const size_t end : GroupEnds(rates, least)) {
    AddGroup(absl::MakeSpan(clients).subspan(begin, end - begin));
    begin = end;
  }
}

void SecureRound::AddGroup(absl::Span<const int64_t> clients) {
  const proto::Federation& settings = context().settings();
  const proto::Federation::SecureAggregation& secure = settings.secure_aggregation();
  const double rate = seats().at(clients.back()).rate;
  if (static_cast<int64_t>(clients.size()) < secure.fewest_clients()) {
    WarnOfLoss(rate, absl::StrCat("only ", clients.size(), " clients came, and it needs ",
                                  secure.fewest_clients()));
    for (const int64_t client : clients) Close(client, "too few came for a secure sum");
    return;
  }
  const std::optional<double>& private_norm = start().private_norm;
  proto::Assignment::Quantization terms;
  terms.set_max_change(private_norm.value_or(secure.max_change()));
  terms.set_max_weight(settings.weight_by_samples() ? secure.max_samples() : 1);
  terms.set_truncates(private_norm.has_value());
  if (private_norm || settings.has_max_change_norm())
    terms.set_max_norm(private_norm.value_or(settings.max_change_norm()));
  // A private step must not tell how many were drawn, and more than so many never are.
  const auto most_drawn =
      static_cast<size_t>(std::min(settings.clients(), 2 * settings.per_round() + 100));
  terms.set_step(StepFor(terms, std::max(clients.size(), private_norm ? most_drawn : 0)));

  MaskedSum::Ring ring;
  std::map<int64_t, int64_t> by_name;
  for (const int64_t client : clients) {
    seats().at(client).rate = rate;
    by_name[ring.emplace_back(std::move(keys_.extract(client).mapped())).first] = client;
  }
  const Quantizer quantizer(context().layout, rate, std::move(terms));
  Group& group = groups_.emplace_back(
      Group{std::move(by_name), rate, quantizer,
            MaskedSum(ring, secure.neighbours(), secure.fewest_clients(), quantizer.words())});
  for (const auto& [name, client] : group.clients) members_.emplace(client, Member{group, name});
}

void SecureRound::WarnOfLoss(double rate, absl::string_view why) const {
  context().report.add_warnings(absl::StrCat(
      "Round ", start().number, " lost the secure sum of the rate ", rate, ": ", why, "."));
}

bool SecureRound::Uncover(Group& group) {
  proto::RoundReport& report = context().report;
  const absl::StatusOr<std::vector<uint32_t>> sum = group.sum.Unmask();
  const int64_t first = group.clients.begin()->second;
  if (!sum.ok()) {
    WarnOfLoss(group.rate, sum.status().message());
    return false;
  }
  const Quantizer::Counts counts =
      group.quantizer.AddTo(context().model, PartOf(first, seats().at(first)), *sum);
  const auto inputs = static_cast<int64_t>(group.sum.inputs());
  report.add_sums(inputs);
  tally().accepted += inputs;
  tally().unclipped += std::min(counts.unclipped, inputs);
  if (counts.underweighted > 0) {
    report.add_warnings(absl::StrCat(
        "In round ", start().number, ", ", counts.underweighted, " of the clients had more than ",
        group.quantizer.terms().max_weight(),
        " samples, and counted for only so many. Raise secure aggregation's most samples."));
  }
  if (counts.saturated == 0 || start().private_norm) return true;
  report.add_warnings(absl::StrCat(
      "In round ", start().number, ", ", counts.saturated,
      " of the clients changed a value by more than ", group.quantizer.terms().max_change(),
      ", and were cut to that. Check them, or raise secure aggregation's largest change."));
  return true;
}

Round::Tally SecureRound::Finish() {
  if (stage_ == Step::KEYS) FormGroups();
  std::set<int64_t> summed;
  for (Group& group : groups_) {
    if (!Uncover(group)) continue;
    for (const auto& [name, client] : group.clients) summed.insert(client);
  }
  for (auto& [client, seat] : seats()) {
    if (seat.outcome == kAccepted && summed.count(client) == 0)
      seat.outcome = "its secure sum was not uncovered";
  }
  return Round::Finish();
}

void SecureRound::Abandon() {
  keys_.clear();
  taken_names_.clear();
  members_.clear();
  groups_.clear();
  Round::Abandon();
}

}  // namespace gradwire
