#include "cc/plan/placement.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/algorithm/container.h"

namespace gradwire {
namespace {

class Placement {
 public:
  explicit Placement(const proto::View& view) {
    // Servers come first, and where there are any no worker holds a shard.
    const bool on_workers = view.hosts(0).member() != 0;
    std::map<std::string, size_t> machines;
    std::map<uint64_t, size_t> by_id;
    for (const proto::View::Host& host : view.hosts()) {
      if (host.is_leaving() || (host.member() != 0) != on_workers) continue;
      const std::string machine = host.address().substr(0, host.address().rfind(':'));
      by_id[host.id()] = places_.size();
      places_.push_back({host.id(), machines.emplace(machine, machines.size()).first->second});
    }
    for (const proto::View::Holders& holders : view.shards()) {
      Pair& pair = shards_.emplace_back();
      for (const uint64_t id : holders.hosts()) {
        const auto found = by_id.find(id);
        if (found == by_id.end() ||
            (machines.size() > 1 && !pair.empty() && AreTogether(pair[0], found->second)))
          continue;
        pair.push_back(found->second);
        ++places_[found->second].load;
      }
    }
  }

  bool empty() const { return places_.empty(); }

  void Fill() {
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      Pair& pair = shards_[shard];
      while (pair.size() < std::min<size_t>(2, places_.size())) {
        pair.push_back(BestBeside(pair.empty() ? std::nullopt : std::optional(pair[0]), shard));
        ++places_[pair.back()].load;
      }
    }
  }

  // Returns whether it has moved a copy.
  bool Level() {
    bool moved = false;
    for (size_t shard = 0; shard < shards_.size() && places_.size() > 2; ++shard) {
      Pair& pair = shards_[shard];
      const size_t side = places_[pair[0]].load > places_[pair[1]].load ? 0 : 1;
      const size_t to = BestBeside(pair[1 - side], shard);
      if (places_[to].load + 1 >= places_[pair[side]].load) continue;
      --places_[pair[side]].load;
      ++places_[pair[side] = to].load;
      moved = true;
    }
    return moved;
  }

  void WriteTo(proto::View& view) const {
    view.clear_shards();
    for (const Pair& pair : shards_) {
      proto::View::Holders& holders = *view.add_shards();
      for (const size_t place : pair) holders.add_hosts(places_[place].id);
    }
  }

 private:
  struct Place {
    uint64_t id;
    size_t machine;
    size_t load = 0;
  };
  using Pair = std::vector<size_t>;

  bool AreTogether(size_t a, size_t b) const { return places_[a].machine == places_[b].machine; }

  // Of equals it takes the next one round, so that a whole job makes a ring.
  size_t BestBeside(std::optional<size_t> other, size_t shard) const {
    const auto cost = [&](size_t place) {
      return std::tuple(place == other, other && AreTogether(place, *other), places_[place].load);
    };
    const size_t start = other.value_or(shard) % places_.size();
    size_t best = start;
    for (size_t turn = 1; turn < places_.size(); ++turn) {
      const size_t place = (start + turn) % places_.size();
      if (cost(place) < cost(best)) best = place;
    }
    return best;
  }

  std::vector<Place> places_;
  std::vector<Pair> shards_;
};

}  // namespace

bool PlaceCopies(proto::View& view) {
  Placement placement(view);
  if (placement.empty()) return false;
  placement.Fill();
  for (bool moved = true; moved;) moved = placement.Level();
  placement.WriteTo(view);
  return true;
}

}  // namespace gradwire
