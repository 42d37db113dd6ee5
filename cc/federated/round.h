#ifndef GRADWIRE_CC_FEDERATED_ROUND_H_
#define GRADWIRE_CC_FEDERATED_ROUND_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/federated/round_context.h"
#include "cc/federated/turns.h"
#include "cc/federated/window.h"
#include "proto/compressed.pb.h"
#include "proto/rounds.pb.h"

namespace gradwire {

// Serves one try at a round after another: who has a seat, and what has come of each. As it stands
// it is the plain round, in which each client that is drawn sends its change. The other kinds
// derive from it. It has no clock, thread or socket. Not safe for concurrent use.
class Round {
 public:
  struct Start {
    int64_t number = 0;
    uint64_t nonce = 0;
    absl::Time now;
    absl::Time deadline;
    // In the order in which they were drawn.
    std::vector<int64_t> clients;
    // It ends with so many replies.
    int64_t wanted = 0;
    // Under differential privacy: the norm that each change is clipped to. What one client adds to
    // the sums must then not depend on which others there are.
    std::optional<double> private_norm;
  };

  // Of the replies that are in the model's sums.
  struct Tally {
    int64_t accepted = 0;
    int64_t unclipped = 0;
  };

  explicit Round(const RoundContext& context) : context_(context), turns_(context) {}
  virtual ~Round() = default;

  virtual void Begin(Start start);

  // Whether it has all the replies that it wants, or can get no more.
  virtual bool IsComplete() const { return tally_.accepted >= start_.wanted || unclosed_ == 0; }

  // Whether `request` is a poll, or has a seat's ticket, and comes in time.
  virtual bool Takes(const proto::ClientRequest& request) const;

  // Serves a request that it takes, and trusts nothing else in it.
  virtual absl::StatusOr<proto::ClientReply> Handle(const proto::ClientRequest& request,
                                                    absl::Time now, bool use_threads);

  // Lets time pass.
  virtual void Tick(absl::Time /*now*/) {}

  // In a simulation: goes on without those that have not answered. Returns false if that ends it.
  virtual bool Hurry() { return false; }

  // Returns the clients that have been given something to do since the last call.
  std::vector<int64_t> TakeCalled() { return std::exchange(called_, {}); }

  // Whether the client is at work on something, between two rounds.
  bool HasSeat(int64_t client) const { return seats_.count(client) > 0; }

  // Each ends the try. The first leaves its replies in the model's sums, and lists its clients in
  // the report. After the second, the sums must be discarded.
  virtual Tally Finish();
  virtual void Abandon();

 protected:
  struct Seat {
    proto::Ticket ticket;
    double rate = 1;
    bool assigned = false;
    // Empty while the client may still reply.
    std::string outcome;
    int64_t samples = 0;
  };

  // Answers the poll of a client that has a seat, and can afford `max_rate`.
  virtual absl::StatusOr<proto::ClientReply> Poll(int64_t client, Seat& seat, double max_rate);
  virtual ReplyLimits LimitsOf(int64_t client) const {
    return turns_.LimitsAt(seats_.at(client).rate);
  }
  // Takes a whole reply, or refuses it as GlobalModel::Add does. `last` is its last message.
  virtual absl::Status Accept(int64_t client, const Seat& seat,
                              std::vector<proto::Segment> segments,
                              const proto::ClientRequest::Upload& last, bool use_threads);

  absl::StatusOr<proto::ClientReply> Assign(int64_t client, Seat& seat);
  // What a client is told of a reply that was not taken.
  static absl::Status Refusal(int64_t client, const absl::Status& why);
  SubModel PartOf(int64_t client, const Seat& seat) const;
  void Open(int64_t client);
  void Close(int64_t client, std::string outcome);
  void Unseat(int64_t client);
  void List(int64_t client) const;
  void Call(int64_t client) { called_.push_back(client); }

  const RoundContext& context() const { return context_; }
  const Start& start() const { return start_; }
  bool is_open() const { return is_open_; }
  std::map<int64_t, Seat>& seats() { return seats_; }
  const std::map<int64_t, Seat>& seats() const { return seats_; }
  size_t unclosed() const { return unclosed_; }
  Tally& tally() { return tally_; }
  // Ends the try, but leaves the seats.
  Tally End();
  // Null unless the request has the ticket that a seat was given.
  const Seat* SeatOf(const proto::ClientRequest& request) const;

 private:
  absl::StatusOr<proto::ClientReply> Upload(int64_t client,
                                            const proto::ClientRequest::Upload& upload,
                                            absl::Time now, bool use_threads);

  const RoundContext context_;
  Turns turns_;
  Start start_;
  bool is_open_ = false;
  std::map<int64_t, Seat> seats_;
  size_t unclosed_ = 0;
  std::vector<int64_t> called_;
  Tally tally_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_ROUND_H_
