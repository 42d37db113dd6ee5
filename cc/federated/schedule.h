#ifndef GRADWIRE_CC_FEDERATED_SCHEDULE_H_
#define GRADWIRE_CC_FEDERATED_SCHEDULE_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/federated.pb.h"

namespace gradwire {

// Who takes part in each round, at what rate and with which positions. All of it is a pure
// function of the settings and the arguments. Immutable.
class Schedule {
 public:
  // Fills in the defaults. InvalidArgument names a setting that is out of range.
  static absl::StatusOr<Schedule> Of(proto::Federation settings);

  const proto::Federation& settings() const { return settings_; }

  // The number of replies that a round wants.
  int64_t wanted() const { return settings_.per_round(); }

  // Returns distinct clients, in the order in which they were drawn. The cost does not
  // depend on how many there are to draw from.
  std::vector<int64_t> Draw(int64_t round, int64_t attempt) const;

  // The same for an evaluation, with draws of its own.
  std::vector<int64_t> DrawJudges(int64_t round, int64_t count) const;

  // The same for one client, which another `serial` may give again.
  int64_t DrawOne(int64_t round, int64_t serial) const;

  double RateOf(int64_t round, int64_t client) const;
  double LearningRate(int64_t round) const;
  uint64_t SeedOf(int64_t round, int64_t client) const;

  // Returns which `kept` of the `size` positions of a scaled group the client has.
  std::vector<int64_t> Positions(int64_t round, int64_t client, size_t group, int64_t size,
                                 int64_t kept) const;

  // How far a rolling window has moved back, below `size`.
  int64_t Shift(int64_t round, int64_t size) const;

 private:
  explicit Schedule(proto::Federation settings) : settings_(std::move(settings)) {}

  proto::Federation settings_;
};

// The number of milestones that `round` has reached.
int Passed(absl::Span<const int64_t> milestones, int64_t round);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_SCHEDULE_H_
