#include "cc/table/anchor.h"

#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <mutex>
#include <utility>

#include "cc/base/errors.h"

namespace gradwire {
namespace {

// It is a hook only so that the tensor owns it, through a move to another device too.
struct Attachment : torch::autograd::FunctionPreHook {
  explicit Attachment(std::shared_ptr<Table> own) : table(std::move(own)) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& all) override {
    return all;
  }

  bool IsMarked(const at::Tensor& anchor) const {
    return anchor.grad().is_same(mark) && mark.defined() && mark._version() == 0;
  }

  const std::shared_ptr<Table> table;

  std::mutex mutex;
  std::vector<RowSet> gradients;
  // The anchor's `.grad` and version, as of the last of those.
  at::Tensor mark;
  int64_t version = 0;
};

Attachment* AttachmentOf(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.numel() != 0 ||
      torch::autograd::impl::get_autograd_meta(tensor) == nullptr)
    return nullptr;
  for (const auto& each : torch::autograd::impl::hooks(tensor)) {
    if (auto* const own = dynamic_cast<Attachment*>(each.get())) return own;
  }
  return nullptr;
}

Attachment& Require(const at::Tensor& anchor) {
  Attachment* const own = AttachmentOf(anchor);
  TORCH_CHECK(own != nullptr, "a table's parameter has been given a hook or other values");
  return *own;
}

}  // namespace

void AttachTable(const at::Tensor& anchor, std::shared_ptr<Table> table) {
  if (AttachmentOf(anchor) == nullptr)
    torch::autograd::impl::add_hook(anchor, std::make_unique<Attachment>(std::move(table)));
}

std::shared_ptr<Table> TableOf(const at::Tensor& tensor) {
  const Attachment* const own = AttachmentOf(tensor);
  return own != nullptr ? own->table : nullptr;
}

Tables TablesAmong(const TensorMap& parameters) {
  Tables tables;
  for (const auto& [name, tensor] : parameters) {
    if (std::shared_ptr<Table> table = TableOf(tensor)) tables[name] = std::move(table);
  }
  return tables;
}

void AddRowGradient(const at::Tensor& anchor, RowSet gradient) {
  Attachment& own = Require(anchor);
  const std::scoped_lock lock(own.mutex);
  if (!own.IsMarked(anchor)) {
    own.gradients.clear();
    anchor.mutable_grad() = own.mark = at::empty_like(anchor);
  }
  own.gradients.push_back(std::move(gradient));
  // However long no step comes, it then holds little more than a row for each id.
  if (own.gradients.size() > 32) own.gradients = {RowSet::Sum(own.gradients, anchor.size(1))};
  own.version = anchor._version();
}

absl::Status GetRowGradients(const at::Tensor& anchor, std::vector<RowSet>& gradients) {
  Attachment* const own = AttachmentOf(anchor);
  if (own == nullptr || !anchor.grad().defined()) return absl::OkStatus();
  const std::scoped_lock lock(own->mutex);
  if (!own->gradients.empty() && !own->IsMarked(anchor)) {
    return Invalid(
        "the program has changed its gradient, which holds none of the table's rows. To clip "
        "gradients, use the option for that");
  }
  gradients.insert(gradients.end(), own->gradients.begin(), own->gradients.end());
  return absl::OkStatus();
}

absl::Status CheckSteppedByRows(const at::Tensor& anchor) {
  Attachment& own = Require(anchor);
  const std::scoped_lock lock(own.mutex);
  if (own.gradients.empty() || own.version == anchor._version()) return absl::OkStatus();
  own.gradients.clear();
  return absl::FailedPreconditionError(
      "an optimizer has stepped it without updating its rows, which only Gradwire can do. Add a "
      "Gradwire listener in Java, or use a ParameterServer in C++");
}

bool HasRowGradients(const at::Tensor& tensor) {
  Attachment* const own = AttachmentOf(tensor);
  if (own == nullptr) return false;
  const std::scoped_lock lock(own->mutex);
  return !own->gradients.empty() && own->IsMarked(tensor);
}

void DropRowGradients(const at::Tensor& tensor) {
  if (Attachment* const own = AttachmentOf(tensor)) {
    const std::scoped_lock lock(own->mutex);
    own->gradients.clear();
  }
}

}  // namespace gradwire
