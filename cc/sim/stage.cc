#include "cc/sim/stage.h"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "cc/sim/dialing.h"
#include "cc/sim/disk.h"
#include "cc/sim/fabric.h"
#include "cc/sim/program.h"
#include "cc/sim/serving.h"
#include "cc/sim/trainer.h"
#include "cc/sim/world.h"

namespace gradwire::sim {
namespace {

// A launch that lasts so many timeouts has hung.
constexpr int kLongestLaunch = 30;

class Stage {
 public:
  Stage(const Scenario& scenario, Trace& trace)
      : scenario_(scenario), world_(~scenario.seed, trace), waiting_(scenario.faults) {
    fabric_.on_arrival = [this] { CountArrival(); };
  }

  History Play() && {
    for (size_t shard = 0; shard < scenario_.cluster.servers.size(); ++shard)
      hosts_[ServerHost(static_cast<int>(shard))].address = scenario_.cluster.servers[shard];
    if (scenario_.cluster.copies > 1) hosts_[kWitnessHost].address = scenario_.cluster.store;
    for (int rank = 0; rank < scenario_.cluster.workers; ++rank)
      hosts_[WorkerHost(rank)].rank = rank;
    Launch();
    if (const auto found = hosts_.find(kWitnessHost); found != hosts_.end())
      history_.view = found->second.server->witness.Newest();
    if (!history_.hung && absl::c_any_of(hosts_, [](const auto& each) {
          return each.second.is_worker() && !each.second.finished;
        })) {
      ++launch_;
      waiting_.clear();
      world_.RunUntil([] { return false; }, std::max(mended_ - world_.now(), absl::ZeroDuration()));
      Launch();
    }
    // Lets whatever has hung unwind, if it can.
    for (auto& [name, host] : hosts_) fabric_.Kill(*host.process);
    history_.hung |= !AwaitThreads();
    return std::move(history_);
  }

 private:
  // A worker's machine or a server's, with its latest process.
  struct Host {
    bool is_worker() const { return address.empty(); }

    std::string address;
    int rank = 0;
    Process* process = nullptr;
    Program* program = nullptr;
    std::shared_ptr<Server> server;
    bool finished = false;
    // How long after its program's end it is started again.
    absl::Duration restart = absl::InfiniteDuration();
  };

  void Launch() {
    for (auto& [name, host] : hosts_) {
      if (host.is_worker() || host.process == nullptr || !host.process->alive()) Start(name);
    }
    history_.hung |= !AwaitThreads();
  }

  bool AwaitThreads() {
    const auto ended = [this] {
      return programs_running_ == 0 && starts_due_ == 0 &&
             absl::c_none_of(workers_, [](const Process* each) { return each->HasThreads(); });
    };
    return world_.RunUntil(ended, kLongestLaunch * scenario_.cluster.timeout);
  }

  // NOLINTBEGIN(misc-no-recursion): a process that ends may be started again.
  void Start(const std::string& name) {
    Host& host = hosts_.at(name);
    if (host.process != nullptr) fabric_.Kill(*host.process);
    Process& process = *(host.process = &world_.Start(name));
    process.Print([] { return "== starts"; });
    if (!host.is_worker()) {
      host.server = Serve(fabric_, process, host.address);
      return;
    }
    Cluster cluster = scenario_.cluster;
    cluster.rank = host.rank;
    UseFabric(cluster, fabric_, process);
    Program& program =
        *(host.program = &programs_.emplace_back(context_, process, cluster, launch_,
                                                 static_cast<int>(programs_.size())));
    host.finished = false;
    workers_.push_back(&process);
    ++programs_running_;
    process.Spawn([this, name, &host, &process, &program] {
      process.Sleep(world_.dice().UpTo(scenario_.compute_time));
      const bool finished = program.Run();
      --programs_running_;
      if (!process.alive()) return;
      host.finished = finished;
      const absl::Duration restart = std::exchange(host.restart, absl::InfiniteDuration());
      End(name, finished ? absl::InfiniteDuration() : restart);
    });
  }

  void End(const std::string& name, absl::Duration restart) {
    fabric_.Kill(*hosts_.at(name).process);
    if (restart == absl::InfiniteDuration()) return;
    ++starts_due_;
    launcher_.After(restart, [this, name] {
      --starts_due_;
      Start(name);
    });
  }
  // NOLINTEND(misc-no-recursion)

  void CountArrival() {
    for (auto each = waiting_.begin(); each != waiting_.end();) {
      const bool must_wait =
          each->awaits_repair && (each != waiting_.begin() || !IsRepaired() ||
                                  (each->host == kWitnessHost && !HaveAllHeard()));
      if (each->step > step_ || must_wait || --each->arrivals > 0) {
        ++each;
        continue;
      }
      ++strikes_due_;
      world_.At(world_.now(), launcher_, [this, fault = *each] { Strike(fault); });
      each = waiting_.erase(each);
    }
  }

  // A change is not over while only the witness knows its view.
  bool HaveAllHeard() {
    const uint64_t newest = hosts_.at(kWitnessHost).server->witness.Newest().number();
    if (std::exchange(newest_view_, newest) != newest) newest_since_ = world_.now();
    return world_.now() > newest_since_ + scenario_.cluster.timeout / 16;
  }

  // Whether every process of the newest view is well, and each shard has two of them.
  bool IsRepaired() const {
    const Host& witness = hosts_.at(kWitnessHost);
    const proto::View view = witness.server->witness.Newest();
    const auto is_well = [&](const proto::View::Host& host) {
      return doomed_.count(host.id()) == 0;
    };
    const auto is_founding = [&](const Call& call) {
      return call.kind == Call::Kind::kResume && call.life < scenario_.cluster.workers &&
             call.outcome == Call::Outcome::kUnderWay;
    };
    return strikes_due_ == 0 && absl::c_none_of(history_.calls, is_founding) &&
           world_.now() > mended_ + scenario_.cluster.timeout && witness.process->alive() &&
           view.number() > 0 && absl::c_all_of(view.hosts(), is_well) &&
           absl::c_all_of(view.shards(), [](const auto& each) { return each.hosts_size() == 2; });
  }

  // Has a server hand over its shards, as gradwire serve does on SIGTERM.
  void StopServer(const std::string& name, absl::Duration restart) {
    const Host& host = hosts_.at(name);
    host.process->Spawn([this, name, restart, process = host.process, server = host.server] {
      server->coordinator.AskToLeave();
      server->holder.AwaitRelease(scenario_.cluster.timeout);
      if (process->alive()) End(name, restart);
    });
  }

  void Strike(const Fault& fault) {
    --strikes_due_;
    if (scenario_.cluster.copies > 1 && fault.kind != Fault::Kind::kCut &&
        fault.kind != Fault::Kind::kFreeze) {
      const proto::View view = hosts_.at(kWitnessHost).server->witness.Newest();
      for (const proto::View::Host& each : view.hosts()) {
        if (each.address().substr(0, each.address().find(':')) == fault.host)
          doomed_.insert(each.id());
      }
    }
    launcher_.Print([&] { return absl::StrCat("== ", Describe(fault)); });
    history_.strikes.push_back(world_.now());
    const absl::Time end = world_.now() + fault.length;
    if (fault.kind == Fault::Kind::kCut || fault.kind == Fault::Kind::kFreeze)
      mended_ = std::max(mended_, end);
    if (fault.kind == Fault::Kind::kCut) {
      fabric_.Cut(fault.host, fault.other, end);
      return;
    }
    for (auto& [name, host] : hosts_) {
      if (!(fault.host.empty() ? host.is_worker() : fault.host == name) || !host.process->alive())
        continue;
      if (fault.kind == Fault::Kind::kFreeze) {
        host.process->FreezeUntil(end);
      } else if (fault.kind == Fault::Kind::kKill) {
        End(name, fault.length);
      } else if (!host.is_worker()) {
        StopServer(name, fault.length);
      } else {
        host.restart = fault.length;
        fault.kind == Fault::Kind::kStop ? host.program->Stop() : host.program->Throw();
      }
    }
  }

  const Scenario& scenario_;
  World world_;
  Fabric fabric_{world_, scenario_.weather};
  Disk disk_{world_, scenario_.disk_time};
  Process& launcher_ = world_.Start("launcher");
  History history_;
  const Program::Context context_{scenario_, world_, disk_, history_,
                                  [this](int step) { step_ = std::max(step_, step); }};

  std::map<std::string, Host> hosts_;
  std::deque<Program> programs_;
  std::vector<const Process*> workers_;
  int launch_ = 0;
  int programs_running_ = 0;
  int starts_due_ = 0;

  // The faults that have yet to strike, and the furthest step that a worker has begun.
  std::vector<Fault> waiting_;
  int step_ = 0;
  int strikes_due_ = 0;
  // The ids that the processes which have been ended had in the view.
  std::set<uint64_t> doomed_;
  // When the last cut or freeze ends.
  absl::Time mended_ = absl::InfinitePast();
  uint64_t newest_view_ = 0;
  absl::Time newest_since_;
};

}  // namespace

History Play(const Scenario& scenario, Trace& trace) {
  PinLibTorch();
  return Stage(scenario, trace).Play();
}

}  // namespace gradwire::sim
