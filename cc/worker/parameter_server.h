#ifndef GRADWIRE_CC_WORKER_PARAMETER_SERVER_H_
#define GRADWIRE_CC_WORKER_PARAMETER_SERVER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cc/base/status_macros.h"
#include "cc/optim/optimizer.h"
#include "cc/optim/recipe.h"
#include "cc/tensor/named_tensors.h"
#include "cc/tensor/tensor_map.h"
#include "cc/worker/run_options.h"

namespace gradwire {

// Trains the parameters of a LibTorch model, in place of a torch::optim
// optimizer and its zero_grad. Safe for concurrent use.
//
//   auto server = ParameterServer::Create({Adam{}}).value();
//   status = server->RegisterAll(model->named_parameters());
//   ...
//   loss.backward();
//   status = server->Step(/*rate=*/0.001);
class ParameterServer {
 public:
  // How far a run has come, counting what it resumed from.
  struct Progress {
    int64_t steps = 0;
    int64_t skipped_steps = 0;
    // Of the last step, before clipping, if gradients are checked.
    std::optional<double> gradient_norm;
    // The program's own, such as its position in the data.
    std::string user_state;

    // With compression or a cluster: the bytes of the tensors that this worker's
    // steps have sent and received, and what either would be with no compression.
    uint64_t bytes_up = 0;
    uint64_t bytes_down = 0;
    uint64_t dense_bytes = 0;
    // The spec that an automatic compression has chosen, once it has.
    std::string chosen_compression;
    // What ScaleLoss multiplies by now.
    double loss_scale = 1;
  };

  // The learning rate of a parameter at update number `count`, from 1.
  using Schedule = absl::FunctionRef<double(absl::string_view name, int64_t count)>;

  // Returns InvalidArgument if a setting is out of range, and Unavailable if
  // another job is using the checkpoint folder.
  static absl::StatusOr<std::unique_ptr<ParameterServer>> Create(const Optimizer& optimizer,
                                                                 const RunOptions& options = {});

  // A group or a pattern that matches no parameter is InvalidArgument from Resume or the first
  // step.
  static absl::StatusOr<std::unique_ptr<ParameterServer>> Create(const Recipe& recipe,
                                                                 const RunOptions& options = {});
  // For optimizers that take turns, as a GAN's do, with one checkpoint and one job. Each recipe
  // needs a name. A checkpoint at the interval waits for a step of the last.
  static absl::StatusOr<std::unique_ptr<ParameterServer>> CreateSeveral(
      std::vector<Recipe> recipes, const RunOptions& options = {});

  // Does Finish, unless it has, and reports a failure on standard error. In a cluster it then waits
  // for the other workers, which may need this one's shard. But if an exception is
  // unwinding, or a gradient is not zero while another worker trains on, the job saves
  // its last step, this one leaves, and the others are told so.
  ~ParameterServer();

  // Adds a parameter, and keeps a reference to each of its `replicas`, which may
  // be on different devices. The first one is the parameter's value. Returns
  // AlreadyExists if the name is taken, and InvalidArgument unless the replicas
  // are dense, floating and alike.
  absl::Status Register(std::string name, std::vector<at::Tensor> replicas);

  // Registers each item of named_parameters(), of a torch::nn::Module or a TorchScript module, up
  // to the first error. Each name follows `prefix`.
  template <class NamedTensors>
  absl::Status RegisterAll(const NamedTensors& parameters, const std::string& prefix = "") {
    for (const auto& item : parameters) {
      const auto [name, tensor] = NameAndTensor(item);
      GRADWIRE_RETURN_IF_ERROR(Register(prefix + name, {tensor}));
    }
    return absl::OkStatus();
  }

  // Adds a tensor that the forward pass changes, such as a batch norm's running
  // mean. Checkpoints hold it, and a step that is not finite puts it back.
  // Returns AlreadyExists if the name is taken.
  absl::Status RegisterBuffer(std::string name, std::vector<at::Tensor> replicas);

  // Registers each item of a module's named_buffers(), up to the first error.
  template <class NamedTensors>
  absl::Status RegisterAllBuffers(const NamedTensors& buffers, const std::string& prefix = "") {
    for (const auto& item : buffers) {
      const auto [name, tensor] = NameAndTensor(item);
      GRADWIRE_RETURN_IF_ERROR(RegisterBuffer(prefix + name, {tensor}));
    }
    return absl::OkStatus();
  }

  // Joins any cluster, and takes the first worker's weights.
  // Restores the newest good checkpoint, if there is one: the registered tensors,
  // what training has frozen or unfrozen, the optimizer, LibTorch's generators and
  // progress(). Call it once all is
  // registered and before the first forward pass; without it, Step refuses to
  // overwrite a run. Warns of damaged checkpoints on standard error. If none is
  // good, or the model or optimizer differs, it fails and changes nothing.
  absl::Status Resume();

  // For each parameter whose first replica requires gradients: sums the
  // replicas' `.grad`, updates once, writes the result to every replica and
  // zeroes every `.grad`. A missing gradient counts as zeros. Bad input gives
  // InvalidArgument, naming the parameter, and changes nothing. `schedule` must
  // not call this server.
  //
  // Unless RunOptions turns the check off, a gradient that is not finite gives
  // InvalidArgument too, but zeroes every `.grad` and puts the buffers back. If a
  // checkpoint could not be written, the next step is applied and then says so.
  //
  // On a GPU the step does not wait for that check. It skips itself there, and the error comes from
  // the next step, once that has been taken, or from Finish.
  //
  // A worker with dedicated servers that has lost its job joins it again. The step
  // is then dropped, and progress() says where the job stands.
  absl::Status Step(double rate);
  absl::Status Step(Schedule schedule);
  // The same for the parameters of one among several optimizers, which counts its own updates.
  absl::Status Step(absl::string_view optimizer, double rate);
  absl::Status Step(absl::string_view optimizer, Schedule schedule);
  // Zeroes what another's backward pass has left in the `.grad` of that one's parameters.
  absl::Status ZeroGradients(absl::string_view optimizer);

  // Returns the loss to call backward on. With RunOptions::loss_scaling every loss must pass here.
  at::Tensor ScaleLoss(const at::Tensor& loss);

  // Returns a table of the registered parameters, with the optimizer, rate and decay of each.
  absl::StatusOr<std::string> DescribeGroups();

  // Gives the model the moving averages of its weights while `use` runs, as to validate. That must
  // not step. Returns FailedPrecondition if no optimizer has an `ema_decay`.
  absl::Status WithEma(absl::FunctionRef<void()> use);
  // Atomically writes the model with those averages, as safetensors.
  absl::Status SaveEma(const std::string& file);

  // The optimizer's begin_count, plus the steps that have succeeded. On a GPU, this and progress()
  // wait for the check of the last step.
  int64_t count() const;

  Progress progress() const;

  // Sets what the next step records for checkpoints as Progress::user_state.
  void SetUserState(std::string state);

  // Saves the state at the end of the last step, and waits until it is durable. In a
  // cluster, every worker must call it at the same step.
  absl::Status SaveCheckpoint();

  // Does that if `metric` beats the best so far, and returns whether. The checkpoint then stays in
  // the folder "best", within the run's. In a cluster the first worker's metric counts.
  absl::StatusOr<bool> KeepIfBest(double metric, bool lower_is_better = false);

  // Has the next step, on every worker, save a checkpoint and wait for it. It is
  // safe in a signal handler. CheckpointRequested is true until that is done.
  void RequestCheckpoint();
  bool CheckpointRequested() const;

  // For a process that must go now, as on SIGTERM: saves the last step, whatever this worker and
  // the others are doing, and waits until it is durable. A worker then leaves its job, and its
  // later calls fail. Any thread may call it, but not a signal handler.
  absl::Status Stop();

  // Ends training: waits for the other workers to do so, saves a checkpoint if
  // anything is unsaved, and makes one exact exchange that leaves all with the same
  // weights. Those are the average, if there is one. Training may go on afterwards.
  absl::Status Finish();

  // Returns copies of the weights that the shards would now end training with. They
  // are the model's own, unless it compresses or averages.
  absl::StatusOr<TensorMap> Result();

  // Waits for every worker that is training to call it too, and returns their
  // `bytes` by rank. Together those may be 8 MiB.
  absl::StatusOr<std::map<int, std::string>> AllGather(std::string bytes);

 private:
  struct State;

  explicit ParameterServer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_WORKER_PARAMETER_SERVER_H_
