#include "cc/worker/weight_writes.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/shard_calls.h"

namespace gradwire {
namespace {

std::vector<uint32_t> NumbersIn(const proto::Writes& writes) {
  std::vector<uint32_t> numbers;
  for (const auto& [number, checksum] : writes.checksums()) numbers.push_back(number);
  absl::c_sort(numbers);
  return numbers;
}

std::set<uint32_t> NumbersIn(const Standings& writers) {
  std::set<uint32_t> numbers;
  for (const auto& [rank, each] : writers) {
    for (const auto& [number, checksum] : each.writes().checksums()) numbers.insert(number);
  }
  return numbers;
}

Standings AtVersion(const Standings& all, uint64_t version) {
  Standings some;
  for (const auto& [rank, each] : all) {
    if (each.version() == version) some[rank] = each;
  }
  return some;
}

}  // namespace

WeightWrites::WeightWrites(Exchange& exchange)
    : plan_(exchange.client().plan()),
      client_(exchange.client()),
      exchange_(exchange),
      rank_(client_.rank()) {
  Note(Depth::kThorough);
  newcomer_ = client_.welcome().has_position();
}

void WeightWrites::Note(Depth depth) {
  newcomer_ = false;
  watch_.Note(exchange_.bound(), depth,
              [&](uint32_t number) { return plan_.tensors[number].is_parameter(); });
}

absl::Status WeightWrites::Share(Depth depth) {
  const proto::Writes writes = Find(depth, /*pushed_too=*/false);
  const std::vector<uint32_t> numbers = NumbersIn(writes);
  if (!numbers.empty()) GRADWIRE_RETURN_IF_ERROR(exchange_.Land());
  proto::Standing own = exchange_.standing();
  *own.mutable_writes() = writes;
  const bool newcomer = std::exchange(newcomer_, false);
  if (numbers.empty()) return absl::OkStatus();
  if (newcomer) {
    GRADWIRE_RETURN_IF_ERROR(exchange_.Pull(numbers));
    Note(depth);
    return absl::OkStatus();
  }
  if (plan_.spec.workers() > 1 && !exchange_.is_fresh()) {
    if (!plan_.synchronous)
      return Refusal(numbers[0], "and with staleness the workers' weights are never the same");
    for (const uint32_t number : numbers) {
      if (exchange_.end(number).CarriesWrites())
        return Refusal(number, "and a sum of the workers' changes would count that many times");
    }
  }
  const std::string purpose =
      absl::StrCat("writing to \"", plan_.tensors[numbers[0]].name, "\" between steps");
  GRADWIRE_ASSIGN_OR_RETURN(const Standings all, ShareWithAll(client_, purpose, own));
  return Agree(all, /*at_end=*/false);
}

proto::Writes WeightWrites::FindAtEnd() { return Find(Depth::kThorough, /*pushed_too=*/true); }

absl::Status WeightWrites::ShareAtEnd(const Standings& all) { return Agree(all, /*at_end=*/true); }

bool WeightWrites::IsPushed(uint32_t number) const {
  return !exchange_.is_fresh() && exchange_.end(number).CarriesWrites() &&
         (plan_.spec.workers() == 1 || !plan_.spec.sum_over_workers());
}

proto::Writes WeightWrites::Find(Depth depth, bool pushed_too) {
  proto::Writes writes;
  writes.set_serial(serial_);
  if (depth == Depth::kThorough) {
    for (uint32_t number = 0; number < plan_.tensors.size(); ++number)
      exchange_.end(number).FollowMaster();
  }
  const auto watched = [&](uint32_t number) {
    return plan_.tensors[number].is_parameter() && (pushed_too || !IsPushed(number));
  };
  for (const auto& [number, checksum] : watch_.Changed(exchange_.bound(), depth, watched)) {
    (*writes.mutable_checksums())[number] = checksum;
    if (IsPushed(number)) writes.add_pushed(number);
  }
  return writes;
}

absl::Status WeightWrites::Agree(const Standings& all, bool at_end) {
  uint64_t version = 0;
  for (const auto& [rank, each] : all) {
    version = std::max(version, each.version());
    serial_ = std::max(serial_, each.writes().serial());
  }
  // A worker that finished early wrote to weights that training has since left behind.
  const Standings writers = plan_.synchronous ? AtVersion(all, version) : all;
  const std::set<uint32_t> written = NumbersIn(writers);
  if (writers.count(rank_) == 0 && !all.at(rank_).writes().checksums().empty()) {
    client_.env().Warn(absl::StrCat(
        "This worker wrote to \"", plan_.tensors[NumbersIn(all.at(rank_).writes())[0]].name,
        "\" after its last step. The others have trained on, and it gets their weights."));
  }

  std::vector<uint32_t> alike;
  std::vector<uint32_t> refused;
  absl::Status refusal;
  const auto& [first_rank, first] = *writers.begin();
  for (const uint32_t number : written) {
    if (number >= plan_.tensors.size() || !plan_.tensors[number].is_parameter())
      return client_.Fail(Invalid("a worker has written to a parameter that the job lacks"));
    const auto differs = [&first = first, number](const auto& each) {
      return !WroteAlike(first.writes(), each.second.writes(), number);
    };
    const auto would_be_lost = [number](const auto& each) {
      const proto::Writes& writes = each.second.writes();
      return writes.checksums().contains(number) && !absl::c_linear_search(writes.pushed(), number);
    };
    if (absl::c_none_of(writers, differs)) {
      alike.push_back(number);
    } else if (absl::c_any_of(writers, would_be_lost)) {
      refused.push_back(number);
      // If the first has not written, it differs even from itself.
      const auto other = first.writes().checksums().contains(number)
                             ? absl::c_find_if(writers, differs)
                             : absl::c_find_if(writers, would_be_lost);
      refusal.Update(Refusal(
          number, absl::StrCat("but not alike on workers ", first_rank, " and ", other->first)));
    }
  }
  if (!refusal.ok() && !at_end) return refusal;
  if (at_end && !client_.decisions().empty())
    version = std::max(version, client_.decisions().back().version());
  if (!refused.empty()) GRADWIRE_RETURN_IF_ERROR(exchange_.Pull(refused));
  if (!alike.empty()) GRADWIRE_RETURN_IF_ERROR(Upload(alike, writers, version));
  if (!written.empty() || at_end) Note(at_end ? Depth::kThorough : Depth::kQuick);
  return refusal;
}

// The first writer that stays in the job gives the shards the weights, while the rest wait.
absl::Status WeightWrites::Upload(absl::Span<const uint32_t> numbers, const Standings& writers,
                                  uint64_t version) {
  proto::ShardRequest envelope;
  envelope.mutable_write()->set_version(version);
  envelope.mutable_write()->set_serial(++serial_);
  if (!client_.decisions().empty()) {
    GRADWIRE_RETURN_IF_ERROR(ReadShards(client_, {}).status());
  }
  for (const auto& [leader, standing] : writers) {
    PieceBatch upload(client_, envelope);
    for (const uint32_t number : numbers) {
      const Plan::Tensor& tensor = plan_.tensors[number];
      const at::Tensor values = exchange_.end(number).Adopt();
      if (leader == rank_) GRADWIRE_RETURN_IF_ERROR(upload.Upload(tensor.first_part, values));
    }
    GRADWIRE_RETURN_IF_ERROR(Annotate(
        absl::StrCat("the write to \"", plan_.tensors[numbers[0]].name, "\""), upload.Flush()));
    GRADWIRE_ASSIGN_OR_RETURN(
        const Standings present,
        ShareWithAll(client_, "giving the shards what was written", proto::Standing()));
    if (present.count(leader) > 0) return absl::OkStatus();
  }
  return client_.Fail(Refusal(numbers[0], "and every worker that did so has been lost"));
}

absl::Status WeightWrites::Refusal(uint32_t number, absl::string_view why) const {
  return AboutParameter(
      plan_.tensors[number].name,
      absl::FailedPreconditionError(absl::StrCat(
          "the program has written to it between steps, ", why,
          ". Make the same change on every worker of a synchronous job, or make it after "
          "finishing. What a forward pass changes must be a buffer")));
}

}  // namespace gradwire
