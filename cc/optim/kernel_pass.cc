
#include "cc/optim/kernel_pass.h"

#include <ATen/ops/empty.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <utility>
#include <variant>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "cc/base/status_macros.h"
#include "cc/device/kernel_layout.h"
#include "cc/optim/gpu_kernels.h"

namespace gradwire {
namespace {

constexpr const char* kSwitch = "GRADWIRE_GPU_KERNEL";

// It is to be on once tools/gpu/check has passed on a card.
constexpr bool kIsOnByDefault = false;

std::optional<bool> AskedFor() {
  const char* text = std::getenv(kSwitch);  // NOLINT(concurrency-mt-unsafe): nothing here sets one.
  if (text == nullptr || *text == 0) return std::nullopt;
  bool on = false;
  if (absl::SimpleAtob(text, &on)) return on;
  throw std::invalid_argument(
      absl::StrCat(kSwitch, " must be true or false, but is \"", text, "\""));
}

}  // namespace

template <class... Arguments>
void KernelPass::Card::Launch(Driver::Kernel kernel, uint32_t blocks,
                              Arguments... arguments) const {
  std::array<void*, sizeof...(Arguments)> addresses = {&arguments...};
  driver->Launch(device, kernel, blocks, kernel::kThreads, addresses.data());
}

KernelPass::KernelPass(const Optimizer& optimizer)
    : entry_(absl::StrCat("Update", optimizer.Name())) {}

bool KernelPass::Takes(const Update& update) {
  const at::Tensor& weight = update.weights[0];
  return !weight.is_cpu() && CardOf(weight.device()).driver != nullptr &&
         KernelTable::Takes(update.gradients, update.weights, update.cleared);
}

void KernelPass::Reset() {
  for (Card& card : cards_) {
    card.table.Reset();
    card.positions.clear();
  }
  written_.clear();
}

void KernelPass::Add(const Update& update, TensorSpan state, const at::Tensor& master,
                     size_t position) {
  Card& card = CardOf(update.weights[0].device());
  card.table.Add(update.rate, update.gradients, update.weights, update.cleared, state, master);
  card.positions.push_back(position);
  for (const TensorSpan tensors : {update.weights, update.cleared}) {
    for (const at::Tensor& tensor : tensors) written_.push_back(tensor.unsafeGetTensorImpl());
  }
}

std::vector<SquareSums::Started> KernelPass::StartSquareSums() {
  std::vector<SquareSums::Started> started;
  for (Card& card : cards_) {
    if (card.table.tiles() == 0) continue;
    const kernel::Table table = card.table.Place(card.device);
    const at::TensorOptions doubles = at::TensorOptions(at::kDouble).device(card.device);
    const at::Tensor by_tile = at::empty({card.table.tiles()}, doubles);
    const at::Tensor by_row = at::empty({card.table.rows()}, doubles);
    card.Launch(card.square_tiles, card.table.tiles(), table, AddressOf(by_tile));
    card.Launch(card.sum_tiles, card.table.rows(), table, AddressOf(by_tile), AddressOf(by_row));
    started.push_back({by_row, card.positions});
  }
  return started;
}

void KernelPass::Run(const Optimizer& optimizer, int64_t count, const Gate& gate) {
  // Autograd must learn of the writes, to refuse a graph that is now stale.
  for (c10::TensorImpl* tensor : written_) tensor->bump_version();
  for (Card& card : cards_) {
    if (card.table.tiles() == 0) continue;
    const Gate own = gate.On(card.device);
    const StepSettings settings = optimizer.AtCount(count);
    const kernel::Step step{AddressOf(own.skip),         AddressOf(own.factor),  card.table.rate(),
                            settings.correction,         settings.epsilon_scale, optimizer.rescale,
                            optimizer.clip.value_or(-1), optimizer.weight_decay};
    std::visit(
        [&](const auto& algorithm) {
          card.Launch(card.update, card.table.tiles(), card.table.Place(card.device), step,
                      algorithm);
        },
        optimizer.algorithm);
  }
}

KernelPass::Card& KernelPass::CardOf(at::Device device) {
  for (Card& card : cards_) {
    if (card.device == device) return card;
  }
  Card card{device};
  if (const std::optional<bool> asked = AskedFor(); asked.value_or(kIsOnByDefault)) {
    if (const absl::Status loaded = Load(card); !loaded.ok() && asked.has_value()) {
      throw std::runtime_error(absl::StrCat(kSwitch,
                                            " asks for Gradwire's own kernel, which cannot run on ",
                                            device.str(), ": ", loaded.message()));
    }
  }
  return cards_.emplace_back(std::move(card));
}

absl::Status KernelPass::Load(Card& card) const {
  GRADWIRE_ASSIGN_OR_RETURN(Driver* const driver, Driver::For(card.device.type()));
  GRADWIRE_ASSIGN_OR_RETURN(card.update, driver->Load(card.device, GpuKernels(), entry_));
  GRADWIRE_ASSIGN_OR_RETURN(card.square_tiles,
                            driver->Load(card.device, GpuKernels(), "SquareTiles"));
  GRADWIRE_ASSIGN_OR_RETURN(card.sum_tiles, driver->Load(card.device, GpuKernels(), "SumTiles"));
  card.driver = driver;
  return absl::OkStatus();
}

}  // namespace gradwire
