#include "cc/server/minutes.h"

#include <utility>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

// They travel in one message.
constexpr size_t kMostBytes = 16 << 20;

}  // namespace

void Minutes::Record(const std::string& purpose, absl::Span<const proto::Contribution> gathered) {
  proto::Minutes::Entry entry;
  entry.set_purpose(purpose);
  entry.mutable_gathered()->Assign(gathered.begin(), gathered.end());
  const absl::MutexLock lock(&mutex_);
  auto& latest = *minutes_.mutable_latest();
  const auto before =
      absl::c_find_if(latest, [&](const auto& each) { return each.purpose() == purpose; });
  if (before != latest.end()) {
    bytes_ -= before->ByteSizeLong();
    latest.erase(before);
  }
  if (bytes_ + entry.ByteSizeLong() > kMostBytes) return;
  bytes_ += entry.ByteSizeLong();
  (is_opening_ ? *minutes_.mutable_opening() : latest).Add(std::move(entry));
  passed_ = minutes_.opening_size();
}

void Minutes::EndOpening() {
  const absl::MutexLock lock(&mutex_);
  is_opening_ = false;
  passed_ = minutes_.opening_size();
}

bool Minutes::has_begun() const {
  const absl::MutexLock lock(&mutex_);
  return has_begun_;
}

void Minutes::Begin() {
  const absl::MutexLock lock(&mutex_);
  has_begun_ = true;
}

void Minutes::Forget() {
  const absl::MutexLock lock(&mutex_);
  minutes_.Clear();
  bytes_ = 0;
  passed_ = 0;
  is_opening_ = true;
  has_begun_ = is_copy_ = false;
}

proto::Minutes Minutes::Copy() const {
  const absl::MutexLock lock(&mutex_);
  return minutes_;
}

void Minutes::Take(proto::Minutes others) {
  const absl::MutexLock lock(&mutex_);
  if (has_begun_ || is_copy_) return;
  minutes_ = std::move(others);
  bytes_ = minutes_.ByteSizeLong();
  passed_ = 0;
  is_copy_ = true;
  is_opening_ = false;
}

bool Minutes::is_copy() const {
  const absl::MutexLock lock(&mutex_);
  return is_copy_;
}

std::optional<Minutes::Gathered> Minutes::Replay(const std::string& purpose) {
  const auto gathered = [](const proto::Minutes::Entry& entry) {
    return Gathered(entry.gathered().begin(), entry.gathered().end());
  };
  const absl::MutexLock lock(&mutex_);
  for (int next = passed_; next < minutes_.opening_size(); ++next) {
    if (minutes_.opening(next).purpose() != purpose) continue;
    passed_ = next + 1;
    return gathered(minutes_.opening(next));
  }
  for (const proto::Minutes::Entry& each : minutes_.latest()) {
    if (each.purpose() == purpose) return gathered(each);
  }
  return std::nullopt;
}

}  // namespace gradwire
