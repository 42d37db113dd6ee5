#ifndef GRADWIRE_CC_SIM_FABRIC_H_
#define GRADWIRE_CC_SIM_FABRIC_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cc/base/async.h"
#include "cc/sim/weather.h"
#include "cc/sim/world.h"

namespace gradwire::sim {

// Carries calls between the processes of a world, as bytes, and fails them as gRPC over TCP does.
// A call to a closed port is refused at once. A message waits at a cut link, or for a frozen
// process, and arrives afterwards even if its call has timed out. Every failure is Unavailable,
// except that a dead process's own calls are Cancelled.
class Fabric {
 public:
  using Messages = std::vector<std::string>;
  enum class Service : uint8_t { kCoordinator, kShard };
  using Handler = std::function<void(Service, const Messages& requests, Done<Messages>)>;

  // One caller's way to one address, which is HOST:PORT.
  struct Connection {
    Process& caller;
    std::string address;
    // How long it tries to connect, which it must do at first and after each failure.
    absl::Duration longest_dial;
    bool established = false;
    int losses_in_a_row = 0;
  };

  // What a host has sent and received for one service. An error counts as a message.
  struct Traffic {
    int64_t messages_sent = 0;
    int64_t messages_received = 0;
    int64_t bytes_sent = 0;
    int64_t bytes_received = 0;
  };

  Fabric(World& world, const Weather& weather) : world_(world), weather_(weather) {}

  // Has `process` run `handler` for the calls to `address`, until Close.
  void Listen(const std::string& address, Process& process, Handler handler);
  bool IsTaken(const std::string& address) const { return ports_.count(address) > 0; }
  // Breaks off the calls that it has not answered.
  void Close(const std::string& address);

  // Kills the process, closes its addresses and breaks off its calls.
  void Kill(Process& process);
  // Cuts the link between two hosts, or all the links of the first if the second is empty.
  void Cut(std::string host, std::string other, absl::Time until);

  // Returns at once. `done` runs in the caller, within `longest` unless that is frozen.
  void Call(const std::shared_ptr<Connection>& connection, Service service, Messages requests,
            absl::Duration longest, Done<Messages> done);

  const Traffic& traffic(const std::string& host, Service service) {
    return traffic_[{host, service}];
  }

  // Called after each request or reply has arrived.
  std::function<void()> on_arrival = [] {};

 private:
  struct Port {
    Process& process;
    // Null once it is closed.
    Handler handler;
  };
  struct Attempt;
  struct Outage {
    std::string host;
    std::string other;
    absl::Time until;
  };
  enum class Answer : uint8_t { kReturned, kLost, kIgnored };

  void Send(const std::shared_ptr<Attempt>& attempt, Messages requests);
  void Deliver(const std::shared_ptr<Attempt>& attempt, Messages requests, absl::Duration delay,
               Answer answer);
  void Return(const std::shared_ptr<Attempt>& attempt, absl::StatusOr<Messages> result);
  void Finish(Attempt& attempt, absl::StatusOr<Messages> result);
  void Travel(const std::string& from, Process& to, absl::Duration delay, Env::Task arrive);
  absl::Duration Latency();
  absl::Time WholeAgain(const std::string& host, const std::string& other) const;

  World& world_;
  const Weather weather_;
  std::map<std::string, std::shared_ptr<Port>> ports_;
  std::vector<Outage> outages_;
  // Those that have not finished, in the order in which they began.
  std::map<uint64_t, std::shared_ptr<Attempt>> attempts_;
  uint64_t attempts_made_ = 0;
  std::map<std::pair<std::string, Service>, Traffic> traffic_;
};

}  // namespace gradwire::sim

#endif  // GRADWIRE_CC_SIM_FABRIC_H_
