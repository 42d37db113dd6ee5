#include "cc/testing/scenario.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cc/testing/tensors.h"

namespace gradwire::testing {
namespace {

constexpr double kRounding = 1e-4;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A sparsifier that keeps everything loses nothing, and still takes its algorithm's every path.
constexpr std::array<Traffic, 19> kTraffic = {{
    {"", false, true, false, kRounding},
    {"", false, true, false, kRounding},
    {"exact", false, true, false, kRounding},
    {"preset=mcm; randomk:1", false, false, false, kRounding},
    {"preset=dore; randomk:1", false, false, false, kRounding},
    {"topk:1; send=gradient", false, false, false, kRounding},
    {"fp16", false, false, false, 2e-3},
    {"int8", false, false, false, 2e-2},
    {"send=change", true, false, false, kRounding},
    {"topk:1", true, false, false, kRounding},
    {"topk:0.1", true, false, true, kRounding},
    {"sign", true, false, true, kRounding},
    {"up=topk:0.3; down=int8", true, false, true, kRounding},
    {"overlap=on", false, true, false, kRounding},
    {"preset=dore; randomk:1; overlap=on", false, false, false, kRounding},
    {"lowrank:1,values=fp32", true, false, true, kRounding},
    {"topk:0.3,values=int2; last=fp16", true, false, true, 2e-3},
    {"lowrank:1,values=fp32; delay=2", true, false, true, kRounding, true},
    {"topk:0.3; fragments=2; delay=1", true, false, true, kRounding, true},
}};

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  // From `low` to `high`, the same with every standard library.
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool OneIn(int count) { return Between(1, count) == 1; }

 private:
  std::mt19937_64 random_;
};

void DrawLaunches(Dice& dice, Scenario& s) {
  const int count = s.interval < 0 ? 1 : dice.Between(1, 3);
  for (int end = 0; static_cast<int>(s.launches.size()) < count;) {
    Launch launch;
    launch.workers =
        !s.launches.empty() && dice.OneIn(2) ? s.launches.back().workers : dice.Between(1, 3);
    launch.servers = dice.Between(1, 3);
    const int first = end;
    launch.end = end += dice.Between(3, 6);
    launch.crashes = static_cast<int>(s.launches.size()) < count - 1 && dice.OneIn(2);
    // What a lost worker has not sent is lost with it.
    if (launch.workers > 1 && !s.traffic.holds_back && s.local_steps == 0 && dice.OneIn(3)) {
      launch.victim = dice.Between(0, launch.workers - 1);
      launch.dies_at = dice.Between(first + 1, end - 1);
      if (launch.dies_at < end - 1 && dice.OneIn(2))
        launch.returns_at = dice.Between(launch.dies_at + 1, end - 1);
    }
    launch.kills = launch.workers > 1 && dice.OneIn(2);
    s.launches.push_back(launch);
  }
}

void DrawEvents(Dice& dice, Scenario& s) {
  using Write = Scenario::Write;
  const int end = s.launches.back().end;
  if (s.local_steps == 0 && dice.OneIn(2)) {
    s.nan_at = dice.Between(0, end - 1);
    s.nan_rank = dice.Between(0, 2);
    s.nan_in_buffer = s.parts.count("assigned") > 0 && dice.OneIn(2);
    s.overflows = !s.nan_in_buffer && !s.clip && dice.OneIn(2);
  }
  s.write = static_cast<Write>(dice.Between(0, static_cast<int>(Write::kOneSided)));
  if (s.traffic.holds_back && s.write != Write::kFrozen && s.write != Write::kOneSided)
    s.write = Write::kShift;
  s.write_at = dice.Between(0, end - 1);
  if (s.parts.count("frozen") > 0 && s.write != Write::kFrozen && dice.OneIn(2))
    s.unfreezes_at = dice.Between(1, end - 1);
  s.writes_at_end = dice.OneIn(4);
  for (const Launch& launch : s.launches) {
    // A worker that is back has run its batch on weights that it has changed twice.
    if (launch.returns_at == s.write_at) s.write_at = -1;
    if (launch.returns_at >= 0 && s.nan_at >= 0) {
      // A write that a refused step has left unsent is averaged with that worker's, which lacks it.
      if (s.traffic.sends_change && s.write_at == s.nan_at && s.nan_at == launch.returns_at - 1)
        s.write_at = -1;
      // Until a step has followed a change of workers, no checkpoint resumes exactly.
      if (s.nan_at == launch.returns_at && s.nan_at == launch.end - 1) s.nan_at = -1;
    }
    // A program that goes on from a refused step would repeat it.
    if (!s.skips && launch.end - 1 == s.nan_at) s.nan_at = -1;
  }
}

void DrawRecipe(Dice& dice, Scenario& s) {
  if (dice.OneIn(2)) s.optimizer.ema_decay = 0.75;
  if (dice.OneIn(2)) s.last_rate_scale = 0.5;
  s.scales_loss = dice.OneIn(4);
  // Where changes are held back, an update must not depend on the weights.
  if (s.traffic.holds_back) return;
  if (dice.OneIn(2)) s.last_decay = 0.25;
  if (s.traffic.tolerance != kRounding) return;
  s.first_has_codec = absl::StrContains(s.traffic.spec, "send=") && dice.OneIn(2);
  const std::array<AnyFormula, 5> others = {TorchSgd{0.5, true}, TorchAdamW{0.9, 0.999, 0.01},
                                            Lamb{0.9, 0.999, 0.01}, Muon{}, Lion{}};
  if (dice.OneIn(2)) s.first_optimizer = {others[dice.Between(0, others.size() - 1)], 0.1};
  if (!s.first_optimizer && s.optimizer.IsAdam() && dice.OneIn(3)) {
    s.optimizer.moment_bits = dice.OneIn(2) ? 16 : 8;
    s.traffic.tolerance = s.optimizer.moment_bits == 16 ? 5e-3 : 5e-2;
  }
}

// The program computes on the host, so that it rounds alike wherever its model is.
template <class Use>
void OnHostAndBack(const at::Tensor& buffer, const Use& use) {
  const at::Tensor host = buffer.cpu();
  const at::Tensor before = host.detach();
  use(host);
  if (buffer.is_cpu()) return;
  if (!host.is_alias_of(before)) {
    buffer.set_data(host.to(buffer.device()));
  } else if (buffer.is_contiguous()) {
    buffer.copy_(host);
  }
}

// Moves the buffers on, and returns the batch as they have changed it.
at::Tensor UseBuffers(TensorMap& model, at::Tensor x, const at::Tensor& seen, int rank) {
  const c10::NoGradGuard no_grad;
  const auto with = [&](const char* name, const auto& use) {
    const auto found = model.find(absl::StrCat("buffer.", name));
    if (found != model.end()) OnHostAndBack(found->second, use);
  };
  with("expanded", [&](const at::Tensor& t) { x = x + t; });
  with("mask", [&](const at::Tensor& t) { x = x * t.exp(); });
  with("low", [&](const at::Tensor& t) { t.copy_(t.minimum(x.amin(0))); });
  with("high", [&](const at::Tensor& t) { t.copy_(t.maximum(x.amax(0))); });
  with("assigned", [&](const at::Tensor& t) { t.set_data(0.5 * t + seen.mean(0)); });
  with("count", [&](const at::Tensor& t) { t.add_(rank + 1); });
  with("flags", [&](const at::Tensor& t) { t.copy_(t.logical_xor(seen[0] > 0)); });
  with("turn", [&](const at::Tensor& t) { t.mul_(c10::complex<double>(0, 1)); });
  with("growing", [&](const at::Tensor& t) { t.set_data(at::cat({t, x[0].slice(0, 0, 1)})); });
  with("mean", [&](const at::Tensor& t) {
    with("variance", [&](const at::Tensor& variance) {
      x = at::batch_norm(x, {}, {}, t, variance, true, 0.1, 1e-5, false);
    });
  });
  return x;
}

}  // namespace

bool IsBuffer(const std::string& name) { return absl::StartsWith(name, "buffer."); }

Scenario Scenario::Draw(uint64_t seed) {
  Dice dice(seed);
  Scenario s;
  s.seed = seed;
  for (const char* part : {"norm", "tie", "frozen", "range", "assigned", "expanded", "mask",
                           "integers", "complex", "growing", "view"}) {
    if (dice.OneIn(2)) s.parts.insert(part);
  }
  if (dice.OneIn(8)) s.parts.insert("wide");
  s.traffic = kTraffic[dice.Between(0, kTraffic.size() - 1)];
  s.optimizer = {Sgd{dice.OneIn(2) ? 0 : 0.5}};
  if (s.traffic.tolerance == kRounding && dice.OneIn(2)) {
    Adam adam;
    // With the usual one, Adam turns the rounding of a gradient near zero into a whole step.
    adam.epsilon = 0.01;
    s.optimizer = {adam};
  }
  if (dice.OneIn(2)) s.clip = 0.5;
  s.skips = dice.OneIn(2);
  if (s.traffic.sends_change && (dice.OneIn(3) || s.traffic.is_delayed)) s.local_steps = 2;
  if (!dice.OneIn(4)) s.interval = dice.Between(0, 3);
  s.loses_messages = dice.OneIn(4);
  DrawLaunches(dice, s);
  DrawEvents(dice, s);
  s.on_devices = dice.OneIn(3);
  s.own_kernel = dice.OneIn(2);
  // Only a large tensor is encoded on its device.
  if (s.on_devices && dice.OneIn(2)) s.parts.insert("wide");
  s.tunes_engine = dice.OneIn(2);
  s.mixes_precision = s.tunes_engine && dice.OneIn(2);
  s.is_timed = dice.OneIn(4);
  s.lazy_zeros = dice.OneIn(2);
  s.release_gradients = dice.OneIn(4);
  // Only a large gradient is left lazy.
  if (s.lazy_zeros && dice.OneIn(2)) s.parts.insert("wide");
  DrawRecipe(dice, s);
  return s;
}

std::string Scenario::Describe() const {
  const auto launch = [](std::string* out, const Launch& each) {
    absl::StrAppend(out, each.workers, " workers on ", each.servers, " servers ",
                    each.crashes ? "crash" : "finish", each.kills ? ", by kills," : "", " at ",
                    each.end, " (worker ", each.victim, " dies at ", each.dies_at, ", returns at ",
                    each.returns_at, ")");
  };
  return absl::StrCat(
      "seed ", seed, ": ", absl::StrJoin(parts, " "), "; \"", traffic.spec, "\", optimizer ",
      optimizer.Name(), " in ", optimizer.moment_bits, " bits, average ",
      optimizer.ema_decay.value_or(0), ", first ", first_optimizer.value_or(optimizer).Name(),
      first_has_codec ? " with a codec" : "", ", last ", last_decay.value_or(0), " at ",
      last_rate_scale, ", scales ", scales_loss, ", clip ", clip.value_or(0), ", skips ", skips,
      ", local steps ", local_steps, ", interval ", interval, ", lossy ", loses_messages,
      ", on devices ", on_devices, ", own kernel ", own_kernel, ", tuned engine ", tunes_engine,
      ", mixed ", mixes_precision, ", timed ", is_timed, ", lazy zeros ", lazy_zeros, ", releases ",
      release_gradients, "; NaN at ", nan_at, " on ", nan_rank, nan_in_buffer ? " in a buffer" : "",
      overflows ? " as an overflow" : "", ", write ", static_cast<int>(write), " at ", write_at,
      ", unfreezes at ", unfreezes_at, ", writes at the end ", writes_at_end, "; ",
      absl::StrJoin(launches, ", then ", launch));
}

TensorMap Scenario::NewModel(int rank, at::Device device) const {
  const auto has = [&](const char* part) { return parts.count(part) > 0; };
  const auto start = [&](at::IntArrayRef shape) { return 0.5 * Random(shape, seed + rank); };
  TensorMap model = {{"first", Trainable(start({4, 4}))}, {"last", Trainable(start({4}))}};

  if (has("frozen")) model["frozen"] = start({4, 4}).flip(0);
  if (has("wide")) model["wide"] = Trainable(start({70000}));
  if (has("norm")) {
    model["buffer.mean"] = at::zeros({4});
    model["buffer.variance"] = at::ones({4});
  }
  if (has("range")) {
    model["buffer.low"] = at::full({4}, kInfinity);
    model["buffer.high"] = at::full({4}, -kInfinity);
  }
  if (has("assigned")) model["buffer.assigned"] = at::zeros({4}, at::kDouble);
  if (has("expanded")) model["buffer.expanded"] = start({1}).to(device).expand({4});
  if (has("mask")) model["buffer.mask"] = Floats({0, 0, -kInfinity, 0});
  if (has("integers")) {
    model["buffer.count"] = at::full({}, (int64_t{1} << 60) + 1, at::kLong);
    model["buffer.flags"] = at::zeros({4}, at::kBool);
  }
  if (has("complex")) model["buffer.turn"] = at::complex(start({2}), at::ones({2}));
  if (has("growing")) model["buffer.growing"] = at::zeros({0});
  for (auto& [name, tensor] : model) {
    if (tensor.device() != device)
      tensor = tensor.detach().to(device).requires_grad_(tensor.requires_grad());
  }
  if (has("tie")) model["first_again"] = model["first"];
  if (has("view")) model["buffer.view"] = model["first"].detach().t();
  return model;
}

void Scenario::Prepare(TensorMap& model, int attempt, int rank) const {
  const c10::NoGradGuard no_grad;
  if (attempt == unfreezes_at) model["frozen"].requires_grad_();
  // Through data(), a write leaves no mark on the tensor.
  if (write == Write::kClampAlways) model["first"].data().clamp_(-0.4, 0.4);
  if (attempt != write_at) return;
  if (write == Write::kScale) model["first"].mul_(0.5);
  if (write == Write::kShift) model["last"].data().add_(0.25);
  if (write == Write::kLoad)
    model["last"].set_data(Random({4}, seed + 77).to(model["last"].device()));
  if (write == Write::kFrozen && model.count("frozen") > 0) model["frozen"].mul_(0.5);
  if (write == Write::kOneSided && rank == 0) model["last"].add_(0.25);
}

void Scenario::Backward(TensorMap& model, int attempt, int rank, double loss_scale) const {
  const at::Tensor batch = 3 * Random({6, 4}, seed + 1000 + uint64_t{10} * attempt + rank) + 20;
  const bool spoiled = attempt == nan_at && rank == nan_rank;
  const at::Tensor seen = spoiled && !overflows ? batch * std::nan("") : batch;
  at::Tensor x = UseBuffers(model, nan_in_buffer ? batch : seen, seen - 20, rank);
  if (parts.count("norm") == 0) x = x / 20;

  at::Tensor loss = at::zeros({});
  for (const char* name : {"first", "frozen", "first_again"}) {
    if (model.count(name) == 0) continue;
    if (traffic.holds_back) {
      loss = loss + x.mm(model[name].cpu()).mul(x).mean();
    } else {
      x = x.mm(model[name].cpu()).tanh();
    }
  }
  const at::Tensor output = x.mv(model["last"].cpu());
  loss = loss + (traffic.holds_back ? output.mul(x.select(1, 0)) : (output - 1).square()).mean();
  if (model.count("wide") > 0)
    loss = loss + model["wide"].cpu().dot(Random({70000}, attempt + rank)) * 0.01;
  ((spoiled && overflows ? loss * 1e28 : loss) * loss_scale).backward();
}

void Scenario::Conclude(TensorMap& model) const {
  if (writes_at_end) model["last"].data().copy_(Random({4}, seed + 99));
}

}  // namespace gradwire::testing
