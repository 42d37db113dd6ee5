#include "cc/sim/draw.h"

#include <algorithm>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "cc/sim/dice.h"

namespace gradwire::sim {
namespace {

using Kind = Fault::Kind;
using Promise = Scenario::Promise;

class Drawing {
 public:
  Drawing(uint64_t seed, int copies) : dice_(seed), copies_(copies) { scenario_.seed = seed; }

  Scenario Draw() && {
    DrawCluster();
    dice_.Chance(0.7) ? DrawLedger() : DrawTwin();
    DrawWeather();
    const int severity = dice_.Between(0, 9);
    if (severity < 3) {
      DrawMildFaults();
    } else if (copies_ > 1 && (severity < 8 || IsTwin())) {
      DrawLossesInTurn();
    } else if (severity < 7 || IsTwin()) {
      DrawOneLoss();
    } else {
      DrawChaos();
    }
    DrawProgram();
    return scenario_;
  }

 private:
  bool IsTwin() const { return scenario_.oracle != Scenario::Oracle::kLedger; }
  int servers() const { return static_cast<int>(cluster_.servers.size()); }
  std::string AnyWorker() { return WorkerHost(dice_.Between(0, cluster_.workers - 1)); }
  std::string AnyShardHost() {
    return servers() == 0 ? AnyWorker() : ServerHost(dice_.Between(0, servers() - 1));
  }
  std::string AnyHost() { return dice_.Chance(0.6) ? AnyWorker() : AnyShardHost(); }
  absl::Duration Timeouts(double least, double most) {
    return cluster_.timeout * least + dice_.UpTo(cluster_.timeout * (most - least));
  }

  void DrawCluster() {
    const int workers = dice_.Between(2, 5);
    cluster_ = ClusterOf(
        workers, copies_ > 1 ? dice_.OneOf({0, 0, 0, 2, 3}) : dice_.OneOf({0, 0, 1, 2, 2, 3}),
        copies_);
    if (copies_ > 1) cluster_.min_workers = 1;
    cluster_.timeout = absl::Seconds(dice_.OneOf({4, 4, 10, 20}));
    cluster_.start_timeout = 2 * cluster_.timeout;
    steps_ = dice_.Between(2, copies_ > 1 ? 16 : 7);
    scenario_.compute_time = cluster_.timeout * dice_.OneOf({0.0001, 0.01, 0.1, 0.2});
    scenario_.disk_time = absl::Milliseconds(dice_.OneOf({1, 20}));
    if (dice_.Chance(0.6)) scenario_.recipe.checkpoint_every = dice_.Between(0, 3);
  }

  void DrawLedger() {
    if (servers() > 0 && copies_ == 1 && dice_.Chance(0.7))
      cluster_.min_workers = dice_.Between(1, cluster_.workers - 1);
    const int kind = dice_.Between(0, 9);
    if (kind < 3) cluster_.staleness = dice_.OneOf<int64_t>({1, 2, Cluster::kNoBound});
    if (kind == 3) cluster_.local_steps = LocalSteps{dice_.Between(1, 3), 1, 0};
    if (kind == 4) scenario_.recipe.compression = "topk:0.002";
    if (kind == 6)
      scenario_.recipe.compression =
          dice_.OneOf({"every=1; delay=1", "every=3; delay=2", "every=1; alone=2",
                       "every=4; fragments=2; delay=2"});
    // The shards then measure each step first, but nothing is large enough to be clipped.
    if (kind == 5) scenario_.recipe.clip_global_norm = 1e6;
    cluster_.sum_over_workers = scenario_.HoldsChangesBack() || dice_.Chance(0.6);
  }

  void DrawTwin() {
    scenario_.oracle = Scenario::Oracle::kTwin;
    Recipe& recipe = scenario_.recipe;
    recipe.adam = true;
    // A push to one shard is then several messages, and can be cut short.
    recipe.tensor_size = dice_.Chance(0.005) ? 200000 : 40;
    if (dice_.Chance(0.15)) {
      recipe.compression = "auto";
      // Most of these runs get past the choice, and some exchanges.
      steps_ += dice_.Between(4, 12);
    } else if (dice_.Chance(0.2)) {
      cluster_.local_steps = LocalSteps{dice_.Between(2, 3)};
      recipe.compression = dice_.OneOf({"", "int8", "lowrank:1", "lowrank:2; delay=2"});
    } else if (dice_.Chance(0.25)) {
      recipe.compression =
          dice_.OneOf({"lowrank:2; every=1; delay=1", "every=2; fragments=2",
                       "topk:0.25,values=int2; decay=0.9; every=4; fragments=2; delay=2",
                       "lowrank:1,values=int8; every=3; delay=2; last=int4"});
    } else {
      recipe.compression =
          dice_.OneOf({"", "", "topk:0.25", "bf16", "preset=dore", "preset=randmcm", "preset=dgc",
                       "preset=artemis; participation=0.5", "preset=doublesqueeze; average=on",
                       "lowrank:2", "lowrank:2; send=gradient; overlap=on", "overlap=on"});
    }
    if (dice_.Chance(0.3)) recipe.clip_global_norm = 1;
  }

  void DrawWeather() {
    Weather& weather = scenario_.weather;
    weather.latency = absl::Microseconds(dice_.OneOf({100, 2000, 10000}));
    weather.loss = dice_.OneOf({0.0, 0.02, 0.2});
    weather.repeat = dice_.OneOf({0.0, 0.02, 0.2});
    weather.delay = dice_.OneOf({0.0, 0.02, 0.1});
    weather.lateness = cluster_.timeout / dice_.OneOf({32, 200});
  }

  Fault& Add(Kind kind, std::string host, absl::Duration length, int first_step = 0) {
    const int shards = servers() > 0 ? servers() : cluster_.workers;
    Fault fault{kind, std::move(host), "", length, dice_.Between(first_step, steps_ + 1)};
    fault.arrivals = dice_.Between(1, cluster_.workers * (4 * shards + 6));
    // With one copy, Stop only saves, and so needs a folder.
    if (kind == Kind::kStop && copies_ == 1 && !scenario_.recipe.checkpoint_every)
      scenario_.recipe.checkpoint_every = 0;
    return scenario_.faults.emplace_back(fault);
  }

  void AddOutage(absl::Duration length) {
    Fault& fault = Add(dice_.OneOf({Kind::kCut, Kind::kFreeze}), AnyHost(), length);
    if (fault.kind == Kind::kCut && dice_.Chance(0.6)) fault.other = AnyShardHost();
  }

  // A worker is given up after half the timeout, and a server after 0.65 of it.
  void DrawMildFaults() {
    if (servers() > 0 && dice_.Chance(0.15)) {
      Add(Kind::kFreeze, AnyShardHost(), Timeouts(0.3, 0.55));
    } else if (dice_.Chance(0.1)) {
      Add(Kind::kFreeze, "", Timeouts(0.3, 0.7), /*first_step=*/1);
    } else {
      const int outages = dice_.Between(0, 3);
      for (int i = 0; i < outages; ++i) AddOutage(Timeouts(0, 0.25 / outages));
    }
  }

  void DrawOneLoss() {
    const absl::Duration never = absl::InfiniteDuration();
    const Kind kind = dice_.OneOf({Kind::kKill, Kind::kKill, Kind::kKill, Kind::kCut, Kind::kFreeze,
                                   Kind::kStop, Kind::kThrow});
    const bool ends = kind != Kind::kCut && kind != Kind::kFreeze;
    if (cluster_.min_workers < cluster_.workers && dice_.Chance(0.8)) {
      scenario_.promise = Promise::kOthersGoOn;
      Add(kind, AnyWorker(), !ends ? Timeouts(0.4, 1.5) : dice_.OneOf({never, Timeouts(0, 0.8)}),
          /*first_step=*/1);
    } else if (dice_.Chance(0.15)) {
      scenario_.promise = Promise::kNoMore;
      Add(Kind::kKill, "", never);
    } else if (servers() == 0) {
      scenario_.promise = Promise::kAllHear;
      Add(kind, AnyWorker(), ends ? never : Timeouts(1.5, 2));
    } else if (dice_.Chance(0.5)) {
      scenario_.promise = Promise::kAllHear;
      Add(Kind::kKill, AnyShardHost(), never);
    } else {
      scenario_.promise = Promise::kNoMore;
      Add(Kind::kKill, AnyShardHost(), Timeouts(0, 0.6));
    }
  }

  // With two copies, each of these is survived, since it waits until the one before is mended.
  void DrawLossesInTurn() {
    const bool spares_workers = servers() > 0 && dice_.Chance(0.5);
    scenario_.promise = spares_workers ? Promise::kUnharmed : Promise::kOthersGoOn;
    if (IsTwin() && !spares_workers) scenario_.oracle = Scenario::Oracle::kAgreement;
    int workers_left = cluster_.workers;
    for (int left = dice_.Between(1, 3); left > 0 && workers_left > 1; --left) {
      if (dice_.Chance(0.1)) {
        Add(Kind::kKill, kWitnessHost, Timeouts(0, 0.2), /*first_step=*/2).awaits_repair = true;
        continue;
      }
      const bool of_server = spares_workers || (servers() > 0 && dice_.Chance(0.3));
      Kind kind = dice_.OneOf({Kind::kKill, Kind::kKill, Kind::kKill, Kind::kCut, Kind::kFreeze,
                               Kind::kStop, Kind::kThrow});
      if (of_server && kind == Kind::kThrow) kind = Kind::kKill;
      const bool ends = kind != Kind::kCut && kind != Kind::kFreeze;
      const absl::Duration length =
          ends ? dice_.OneOf({absl::InfiniteDuration(), Timeouts(0, 0.02), Timeouts(0, 0.8)})
               : Timeouts(0.4, 2);
      Fault& fault = Add(kind, of_server ? AnyShardHost() : AnyWorker(), length, /*first_step=*/2);
      fault.step = dice_.Between(2, fault.step);
      fault.awaits_repair = true;
      workers_left -= of_server ? 0 : 1;
    }
  }

  void DrawChaos() {
    scenario_.promise = Promise::kNoMore;
    for (int left = dice_.Between(2, 4); left > 0; --left) {
      if (dice_.Chance(0.5)) {
        AddOutage(Timeouts(0.2, 1.2));
        continue;
      }
      const Kind kind = dice_.OneOf({Kind::kKill, Kind::kKill, Kind::kStop, Kind::kThrow});
      const std::string host = kind == Kind::kKill ? AnyHost() : AnyWorker();
      Add(kind, host, scenario_.IsElastic() ? Timeouts(0, 0.8) : absl::InfiniteDuration());
    }
    if (copies_ > 1 && dice_.Chance(0.3))
      Add(dice_.OneOf({Kind::kKill, Kind::kCut}), kWitnessHost, Timeouts(0, 0.8));
  }

  void DrawProgram() {
    scenario_.gathers_first = copies_ > 1 && dice_.Chance(0.3);
    std::vector<int>& steps = scenario_.steps_by_rank;
    steps.assign(cluster_.workers, steps_);
    const bool unharmed = scenario_.promise == Promise::kUnharmed;
    // A checkpoint that lacks a worker does not resume to the same bits.
    if ((unharmed || !IsTwin()) && dice_.Chance(0.2)) {
      for (int& each : steps) each = dice_.Between(1, steps_);
    }
    if (dice_.Chance(0.25)) {
      scenario_.nan_rank = dice_.Between(0, cluster_.workers - 1);
      scenario_.nan_step = dice_.Between(1, steps_);
    }
    // Otherwise a job may resume with some workers before a meeting, and some past it.
    if (!unharmed && (cluster_.staleness != 0 || cluster_.local_steps ||
                      scenario_.recipe.compression == "auto" ||
                      absl::StrContains(scenario_.recipe.compression, "every=")))
      return;
    const int common = *absl::c_min_element(steps);
    if (dice_.Chance(0.3)) scenario_.gather_after = dice_.Between(1, common);
    if (scenario_.recipe.checkpoint_every && dice_.Chance(0.3))
      scenario_.save_after = dice_.Between(1, common);
  }

  Dice dice_;
  const int copies_;
  Scenario scenario_;
  Cluster& cluster_ = scenario_.cluster;
  // The most that any worker takes.
  int steps_ = 0;
};

}  // namespace

Scenario DrawScenario(uint64_t seed) {
  return Drawing(seed, /*copies=*/seed % 2 == 0 ? 1 : 2).Draw();
}

}  // namespace gradwire::sim
