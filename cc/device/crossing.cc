#include "cc/device/crossing.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>

#include <map>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "cc/device/bucket.h"
#include "cc/device/fence.h"
#include "cc/device/pinned.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

// Room on `device` for what travels between it and `other`.
at::Tensor Room(int64_t size, at::ScalarType type, at::Device device, at::Device other) {
  return device.is_cpu() ? PinnedEmpty({size}, type, other)
                         : at::empty({size}, at::TensorOptions(type).device(device));
}

// Returns the values as the `flat` of a Bucket like `like`, on their own device.
at::Tensor Pack(TensorSpan values, TensorSpan like, at::Device to) {
  const at::Tensor& first = values[0];
  if (values.size() == 1 && !first.is_cpu() && AreLaidAlike(first, like[0]) && !first.is_neg())
    return first.as_strided({first.numel()}, {1});
  const Bucket bucket(like, Room(Bucket::SizeFor(like), first.scalar_type(), first.device(), to));
  CopyAll(bucket.views, values);
  return bucket.flat;
}

// Copies that run side by side. ATen orders a copy between two cards with the current streams of
// both, so each such copy gets a stream of its own at either end.
class Convoy {
 public:
  // Returns where `flat` will arrive.
  at::Tensor Send(at::Tensor flat, at::Device to) {
    at::Tensor room = Room(flat.numel(), flat.scalar_type(), to, flat.device());
    copies_.push_back({room, std::move(flat)});
    return room;
  }

  // Afterwards the current streams, and the host, can use what has arrived.
  void Run() {
    Fence fetched;
    std::vector<std::pair<c10::Stream, Fence>> joins;
    for (const auto& [to, from] : copies_) {
      if (to.is_cpu()) {
        StartFetching(from, to, fetched);
      } else if (from.is_cpu()) {
        to.copy_(from, /*non_blocking=*/true);
      } else {
        const c10::Stream sending = Branch(from.device());
        const c10::Stream receiving = Branch(to.device());
        {
          const c10::MultiStreamGuard guard({sending, receiving});
          to.copy_(from, /*non_blocking=*/true);
        }
        for (const c10::Stream side : {sending, receiving})
          joins.emplace_back(CurrentStream(side.device()), Fence()).second.Follow(side);
      }
    }
    for (const auto& [stream, copied] : joins) copied.HoldBack(stream);
    fetched.Wait();
  }

 private:
  static c10::Stream Branch(at::Device device) {
    Fence ready;
    ready.Follow(CurrentStream(device));
    const c10::Stream side = SideStream(device);
    ready.HoldBack(side);
    return side;
  }

  // They must live until the current streams have been held back.
  std::vector<Assignment> copies_;
};

void AddRounded(TensorSpan targets, TensorSpan values) {
  const at::Tensor& first = targets[0];
  if (first.dtype() == values[0].dtype()) {
    AddAll(targets, values);
    return;
  }
  const Bucket rounded(targets, first.scalar_type(), first.device());
  CopyAll(rounded.views, values);
  AddAll(targets, rounded.views);
}

bool CanCross(const at::Tensor& target, const at::Tensor& value) {
  return !target.is_cpu() && target.layout() == at::kStrided && value.layout() == at::kStrided &&
         target.sizes() == value.sizes() && !target.is_inference() &&
         (target.requires_grad() ||
          (target.dtype() == value.dtype() && target.is_non_overlapping_and_dense() &&
           target.storage().use_count() == 1));
}

}  // namespace

void Crossing::Add(const at::Tensor& target, const at::Tensor& value, size_t turn) {
  auto route = absl::c_find_if(routes_, [&](const Route& each) {
    return each.turn == turn && each.from == value.device() && each.to == target.device() &&
           each.from_type == value.scalar_type() && each.to_type == target.scalar_type();
  });
  if (route == routes_.end()) {
    route = routes_.insert(
        absl::c_find_if(routes_, [&](const Route& each) { return each.turn > turn; }),
        {turn, value.device(), target.device(), value.scalar_type(), target.scalar_type()});
  }
  const c10::NoGradGuard no_grad;
  ForEachPiece({target, value}, [&loads = route->loads](TensorSpan pieces) {
    if (loads.empty() || loads.back().elements + pieces[0].numel() > kBucketElements)
      loads.emplace_back();
    loads.back().targets.push_back(pieces[0]);
    loads.back().values.push_back(pieces[1]);
    loads.back().elements += pieces[0].numel();
  });
}

// Each round moves one load of every route, which bounds the memory.
template <class Unload>
void Crossing::Run(Unload unload) const {
  const c10::NoGradGuard no_grad;
  for (size_t round = 0;; ++round) {
    Convoy convoy;
    std::vector<std::pair<const Load*, at::Tensor>> arriving;
    for (const Route& route : routes_) {
      if (round >= route.loads.size()) continue;
      const Load& load = route.loads[round];
      arriving.emplace_back(&load,
                            route.from == route.to
                                ? at::Tensor()
                                : convoy.Send(Pack(load.values, load.targets, route.to), route.to));
    }
    if (arriving.empty()) return;
    convoy.Run();
    for (const auto& [load, flat] : arriving)
      unload(*load, flat.defined() ? Bucket(load->targets, flat).views : load->values);
  }
}

void Crossing::Copy() const {
  Run([](const Load& load, TensorSpan arrived) { CopyAll(load.targets, arrived); });
}

void Crossing::Sum() const {
  Run([](const Load& load, TensorSpan arrived) { AddRounded(load.targets, arrived); });
}

void Crossing::Move() const {
  Run([](const Load& load, TensorSpan arrived) {
    AddRounded(load.targets, arrived);
    ZeroAll(load.values);
  });
}

void FetchAll(absl::Span<at::Tensor> tensors) {
  struct Group {
    std::vector<at::Tensor*> places;
    std::vector<at::Tensor> values;
    int64_t elements = 0;
  };
  const c10::InferenceMode ordinary_tensors(false);
  const c10::NoGradGuard no_grad;
  Fence arrived;
  const auto start = [&](const Group& group) {
    const at::Tensor flat = Pack(group.values, group.values, at::kCPU);
    const Bucket fetched(group.values,
                         Room(flat.numel(), flat.scalar_type(), at::kCPU, flat.device()));
    StartFetching(flat, fetched.flat, arrived);
    for (size_t i = 0; i < group.places.size(); ++i) *group.places[i] = fetched.views[i];
  };
  std::map<std::tuple<at::DeviceType, at::DeviceIndex, at::ScalarType>, Group> groups;
  for (at::Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.is_cpu()) continue;
    if (tensor.numel() == 0) {
      tensor = at::empty(tensor.sizes(), tensor.scalar_type());
      continue;
    }
    Group& group = groups[{tensor.device().type(), tensor.device().index(), tensor.scalar_type()}];
    if (!group.places.empty() && group.elements + tensor.numel() > kBucketElements)
      start(std::exchange(group, {}));
    group.places.push_back(&tensor);
    group.values.push_back(tensor.contiguous());
    group.elements += tensor.numel();
  }
  for (const auto& [key, group] : groups) start(group);
  arrived.Wait();
}

absl::Span<const double> FetchSums(SquareSums& squares,
                                   std::vector<SquareSums::Started> elsewhere) {
  for (SquareSums::Started& each : squares.Start()) elsewhere.push_back(std::move(each));
  std::vector<at::Tensor> sums(elsewhere.size());
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = elsewhere[i].sums;
  FetchAll(absl::MakeSpan(sums));
  for (size_t i = 0; i < sums.size(); ++i) elsewhere[i].sums = sums[i];
  return squares.Finish(elsewhere);
}

void Deliver(absl::Span<const Assignment> assignments) {
  std::vector<Assignment> rest;
  {
    Crossing crossing;
    for (const auto& [target, value] : assignments)
      CanCross(target, value) ? crossing.Add(target, value) : rest.push_back({target, value});
    crossing.Copy();
  }
  AssignAll(rest);
}

}  // namespace gradwire
