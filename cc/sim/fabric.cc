#include "cc/sim/fabric.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/client/link.h"

namespace gradwire::sim {
namespace {

// So that no run of bad luck looks like a cut link.
constexpr int kMostLossesInARow = 3;

void Count(const absl::StatusOr<Fabric::Messages>& sent, int64_t& messages, int64_t& bytes) {
  messages += sent.ok() ? static_cast<int64_t>(sent->size()) : 1;
  if (!sent.ok()) return;
  for (const std::string& each : *sent) bytes += static_cast<int64_t>(each.size());
}

}  // namespace

struct Fabric::Attempt {
  Process& caller() const { return connection->caller; }

  uint64_t number;
  std::shared_ptr<Connection> connection;
  std::string host;
  Service service;
  // Null once it has finished.
  Done<Messages> done;
  // What was listening when it began, if anything. A later process at that address never gets it.
  std::shared_ptr<Port> port;
  bool answered = false;
};

void Fabric::Listen(const std::string& address, Process& process, Handler handler) {
  ports_[address] = std::make_shared<Port>(Port{process, std::move(handler)});
}

void Fabric::Close(const std::string& address) {
  const std::shared_ptr<Port> port = ports_.at(address);
  ports_.erase(address);
  port->handler = nullptr;
  for (const auto& [number, attempt] : attempts_) {
    if (attempt->port == port) Return(attempt, absl::UnavailableError("the server has gone"));
  }
}

void Fabric::Kill(Process& process) {
  process.Kill();
  for (auto each = ports_.begin(); each != ports_.end();) {
    const auto& [address, port] = *each++;
    if (&port->process == &process) Close(std::string(address));
  }
  for (const auto& [number, attempt] : attempts_) {
    if (&attempt->caller() == &process)
      world_.At(world_.now(), process, [this, own = attempt] { Finish(*own, Messages()); });
  }
}

void Fabric::Cut(std::string host, std::string other, absl::Time until) {
  outages_.push_back({std::move(host), std::move(other), until});
}

void Fabric::Call(const std::shared_ptr<Connection>& connection, Service service, Messages requests,
                  absl::Duration longest, Done<Messages> done) {
  const std::string& address = connection->address;
  const auto attempt = std::make_shared<Attempt>(Attempt{attempts_made_++, connection,
                                                         address.substr(0, address.find(':')),
                                                         service, std::move(done)});
  attempts_[attempt->number] = attempt;
  Process& caller = attempt->caller();
  const auto give_up = [&](absl::Duration after) {
    world_.At(world_.now() + after, caller, [this, weak = std::weak_ptr(attempt)] {
      if (const auto own = weak.lock()) Finish(*own, absl::UnavailableError("there is no answer"));
    });
  };
  if (!caller.alive()) {
    give_up(absl::ZeroDuration());
    return;
  }

  absl::Time reachable = WholeAgain(caller.host(), attempt->host);
  if (const auto found = ports_.find(address); found != ports_.end()) {
    attempt->port = found->second;
    reachable = std::max(reachable, attempt->port->process.thaw());
  }
  if (!connection->established && reachable > world_.now() + connection->longest_dial) {
    give_up(std::min(longest, connection->longest_dial));
    return;
  }
  give_up(longest);
  if (attempt->port == nullptr) {
    Return(attempt, Refused("it is refused"));
    return;
  }
  Send(attempt, std::move(requests));
}

void Fabric::Send(const std::shared_ptr<Attempt>& attempt, Messages requests) {
  Dice& dice = world_.dice();
  Traffic& traffic = traffic_[{attempt->caller().host(), attempt->service}];
  Count(requests, traffic.messages_sent, traffic.bytes_sent);
  if (dice.Chance(weather_.repeat))
    Deliver(attempt, requests, dice.UpTo(weather_.lateness), Answer::kIgnored);
  int& losses = attempt->connection->losses_in_a_row;
  losses = losses < kMostLossesInARow && dice.Chance(weather_.loss) ? losses + 1 : 0;
  if (losses == 0) {
    Deliver(attempt, std::move(requests), Latency(), Answer::kReturned);
    return;
  }
  if (dice.Chance(0.4)) {
    Deliver(attempt, std::move(requests), Latency(), Answer::kLost);
    return;
  }
  Return(attempt, absl::UnavailableError("the connection broke"));
  requests.resize(dice.Between(0, static_cast<int>(requests.size())));
  if (!requests.empty())
    Deliver(attempt, std::move(requests), dice.UpTo(weather_.lateness), Answer::kIgnored);
}

void Fabric::Deliver(const std::shared_ptr<Attempt>& attempt, Messages requests,
                     absl::Duration delay, Answer answer) {
  const auto reply = [this, attempt, answer](absl::StatusOr<Messages> result) {
    if (answer == Answer::kIgnored || !attempt->port->handler) return;
    Traffic& traffic = traffic_[{attempt->host, attempt->service}];
    Count(result, traffic.messages_sent, traffic.bytes_sent);
    Return(attempt, answer == Answer::kLost ? absl::UnavailableError("the reply was lost")
                                            : std::move(result));
  };
  Travel(attempt->caller().host(), attempt->port->process, delay,
         [this, attempt, reply, requests = absl::StatusOr<Messages>(std::move(requests))] {
           if (!attempt->port->handler) return;
           Traffic& traffic = traffic_[{attempt->host, attempt->service}];
           Count(requests, traffic.messages_received, traffic.bytes_received);
           attempt->port->handler(attempt->service, *requests, reply);
           on_arrival();
         });
}

void Fabric::Return(const std::shared_ptr<Attempt>& attempt, absl::StatusOr<Messages> result) {
  if (std::exchange(attempt->answered, true)) return;
  Travel(attempt->host, attempt->caller(), Latency(),
         [this, attempt, result = std::move(result)]() mutable {
           Traffic& traffic = traffic_[{attempt->caller().host(), attempt->service}];
           Count(result, traffic.messages_received, traffic.bytes_received);
           Finish(*attempt, std::move(result));
           on_arrival();
         });
}

void Fabric::Finish(Attempt& attempt, absl::StatusOr<Messages> result) {
  const Done<Messages> done = std::exchange(attempt.done, nullptr);
  if (!done) return;
  attempts_.erase(attempt.number);
  attempt.connection->established = !absl::IsUnavailable(result.status());
  if (!attempt.caller().alive()) result = absl::CancelledError("it was killed");
  world_.trace().Mix(result.ok() ? result->size() : ~uint64_t{0} - result.status().raw_code());
  done(std::move(result));
}

// NOLINTNEXTLINE(misc-no-recursion): a message that meets a cut link sets out again.
void Fabric::Travel(const std::string& from, Process& to, absl::Duration delay, Env::Task arrive) {
  world_.At(world_.now() + delay, to, [this, &from, &to, arrive = std::move(arrive)]() mutable {
    const absl::Duration wait = WholeAgain(from, to.host()) - world_.now();
    wait > absl::ZeroDuration() ? Travel(from, to, wait + Latency(), std::move(arrive)) : arrive();
  });
}

absl::Duration Fabric::Latency() {
  Dice& dice = world_.dice();
  return dice.UpTo(dice.Chance(weather_.delay) ? weather_.lateness : weather_.latency);
}

absl::Time Fabric::WholeAgain(const std::string& host, const std::string& other) const {
  absl::Time until = absl::InfinitePast();
  for (const Outage& each : outages_) {
    const auto parts = [&](const std::string& a, const std::string& b) {
      return each.host == a && (each.other.empty() || each.other == b);
    };
    if (parts(host, other) || parts(other, host)) until = std::max(until, each.until);
  }
  return until;
}

}  // namespace gradwire::sim
