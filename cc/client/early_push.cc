#include "cc/client/early_push.h"

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <cstddef>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/client/shard_calls.h"
#include "cc/tensor/assign.h"
#include "cc/tensor/kinds.h"

namespace gradwire {
namespace {

struct Draft {
  proto::PushId id;
  proto::Position position;
  // By the tensor's number.
  std::map<uint32_t, at::Tensor> gradients;
  EarlyPush::Sent sent;
  std::vector<std::shared_ptr<Client::Calls>> calls;
  bool is_stale = false;
};

}  // namespace

// The hooks keep it, and so it may outlive its client.
struct EarlyPush::State {
  State(Client& own_client, absl::Span<const std::unique_ptr<WorkerEnd>> own_ends)
      : client(own_client), ends(own_ends) {}

  void Add(uint32_t number, const at::Tensor& gradient, Draft& into)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const Plan::Tensor& tensor = client.plan().tensors[number];
    WorkerEnd& end = *ends[number];
    const c10::NoGradGuard no_grad;
    const at::Tensor& copy = into.gradients[number] =
        end.EncodesOnDevice() ? gradient.clone() : OnHost(gradient, tensor.type, /*copy=*/true);
    if (!sends) return;
    end.outgoing.clear();
    if (!end.Encode({into.position, client.rank(), copy, {}, nullptr, {}})) return;
    proto::ShardRequest envelope;
    *envelope.mutable_push()->mutable_id() = into.id;
    PieceBatch batch(client, envelope);
    for (size_t i = 0; i < end.outgoing.size(); ++i) {
      if (end.outgoing[i].ByteSizeLong() > 0) batch.Add(tensor.first_part + i, end.outgoing[i]);
    }
    into.calls.push_back(client.Start(batch.Take()));
    into.sent[number] = std::exchange(end.outgoing, {});
  }

  // Only for use while there is a push.
  Client& client;
  const absl::Span<const std::unique_ptr<WorkerEnd>> ends;

  absl::Mutex mutex;
  std::optional<Draft> push ABSL_GUARDED_BY(mutex);
  bool is_held ABSL_GUARDED_BY(mutex) = false;
  // Whether the last step's gradients were those of its backward pass.
  bool sends ABSL_GUARDED_BY(mutex) = true;
};

class EarlyPush::Hook : public torch::autograd::PostAccumulateGradHook {
 public:
  Hook(std::shared_ptr<State> state, uint32_t number) : state_(std::move(state)), number_(number) {}

  void operator()(const at::Tensor& weight) override {
    const absl::MutexLock lock(&state_->mutex);
    std::optional<Draft>& push = state_->push;
    const at::Tensor& gradient = weight.grad();
    if (!push || push->is_stale || state_->is_held || !gradient.defined() ||
        !state_->ends[number_]->Fits(gradient))
      return;
    // The program adds up several backward passes, or else memory is short.
    push->is_stale =
        push->gradients.count(number_) > 0 || !CatchAsStatus([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
                                                 state_->Add(number_, gradient, *push);
                                                 return absl::OkStatus();
                                               }).ok();
  }

 private:
  const std::shared_ptr<State> state_;
  const uint32_t number_;
};

EarlyPush::EarlyPush(Client& client, absl::Span<const std::unique_ptr<WorkerEnd>> ends)
    : client_(client), state_(std::make_shared<State>(client, ends)) {}

EarlyPush::~EarlyPush() { Drop(); }

void EarlyPush::Hold(bool held) {
  const absl::MutexLock lock(&state_->mutex);
  state_->is_held = held;
}

void EarlyPush::Expect(ModelSpan model, const proto::PushId& id, const proto::Position& position) {
  for (uint32_t number = 0; number < model.size(); ++number) {
    const Plan::Tensor& tensor = client_.plan().tensors[number];
    const at::Tensor& weight = model[number].replicas[0];
    if (!model[number].trains() || model[number].replicas.size() > 1 || !weight.is_leaf() ||
        tensor.table || tensor.optimizer.sparse_rows)
      continue;
    // A weight has room for one, which the program may have taken.
    const auto& hook = torch::autograd::impl::post_acc_grad_hooks(weight);
    if (hook == nullptr || dynamic_cast<Hook*>(hook.get()) != nullptr)
      torch::autograd::impl::set_post_acc_grad_hooks(weight,
                                                     std::make_unique<Hook>(state_, number));
  }
  const absl::MutexLock lock(&state_->mutex);
  state_->push = Draft{id, position};
}

void EarlyPush::Drop() {
  const absl::MutexLock lock(&state_->mutex);
  state_->push.reset();
}

absl::StatusOr<EarlyPush::Sent> EarlyPush::Take(
    const proto::Position& position, absl::FunctionRef<at::Tensor(uint32_t number)> gradient_of) {
  absl::ReleasableMutexLock lock(&state_->mutex);
  std::optional<Draft> push = std::exchange(state_->push, std::nullopt);
  if (!push || push->position.attempts() != position.attempts() ||
      push->position.steps() != position.steps())
    return Sent();
  state_->sends = !push->is_stale && absl::c_all_of(push->gradients, [&](const auto& each) {
    const at::Tensor now = gradient_of(each.first);
    return now.defined() && SameBits(now, each.second);
  });
  if (!state_->sends) return Sent();
  lock.Release();
  for (const std::shared_ptr<Client::Calls>& each : push->calls)
    GRADWIRE_RETURN_IF_ERROR(client_.Finish(*each).status());
  return std::move(push->sent);
}

}  // namespace gradwire
