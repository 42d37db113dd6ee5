#include "cc/federated/federated_client.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cc/base/atomic_file.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/file_system.h"
#include "cc/base/status_macros.h"
#include "cc/checkpoint/checkpoint_files.h"
#include "cc/federated/client_calls.h"
#include "cc/federated/client_memory.h"
#include "cc/federated/federated_server.h"
#include "cc/federated/held_task.h"
#include "cc/federated/transfer.h"
#include "cc/tensor/tensor_file.h"

namespace gradwire {
namespace {

using Step = proto::MaskingStep;

// Returns the text of an outcome that the client outlives, or else the error.
absl::StatusOr<std::string> RefusalIn(const absl::Status& status) {
  if (!IsOver(status) && !absl::IsInvalidArgument(status)) GRADWIRE_RETURN_IF_ERROR(status);
  return std::string(status.message());
}

}  // namespace

class FederatedClient::Work {
 public:
  Work(FederatedLink link, ClientOptions options, std::shared_ptr<ClientMemory> memory)
      : calls_(std::move(link), std::move(options)), memory_(std::move(memory)) {}

  absl::StatusOr<std::optional<ClientTask>> Next(bool wait) {
    GRADWIRE_RETURN_IF_ERROR(ReadMemory());
    proto::ClientRequest request;
    request.mutable_poll()->set_max_rate(calls_.options().max_rate);
    while (true) {
      GRADWIRE_ASSIGN_OR_RETURN(const proto::ClientReply reply, calls_.Ask(request, wait));
      if (!reply.has_assignment() && !reply.has_masking()) return std::nullopt;
      GRADWIRE_RETURN_IF_ERROR(CheckProtection(reply));
      GRADWIRE_ASSIGN_OR_RETURN(const bool has_task,
                                reply.has_masking() ? AnswerStage(reply) : true);
      if (!has_task) continue;
      ClientTask task;
      held_.reset();
      absl::StatusOr<std::unique_ptr<HeldTask>> held =
          HeldTask::Fetch(calls_, reply.assignment(), *memory_, task);
      if (IsOver(held.status())) continue;
      GRADWIRE_ASSIGN_OR_RETURN(held_, std::move(held));
      return task;
    }
  }

  absl::StatusOr<std::string> Reply(const ClientTask& task) {
    const std::unique_ptr<HeldTask> held = std::move(held_);
    const proto::Ticket& ticket = task.assignment.ticket();
    if (task.samples == 0) return RefusalIn(calls_.Decline(ticket));
    if (held && held->assignment().is_evaluation()) return Report(task);
    const absl::StatusOr<HeldTask::Reply> reply =
        CatchAsStatus([&] { return Make(held.get(), task); });
    if (!reply.ok()) {
      const absl::Status declined = calls_.Decline(ticket);
      if (!absl::IsPermissionDenied(reply.status())) return reply.status();
      GRADWIRE_RETURN_IF_ERROR(declined);
      return Leaving(ticket, reply.status());
    }
    const absl::Status status = calls_.Upload(ticket, reply->segments, reply->ending);
    // In the second case, the first answer was lost.
    if (status.ok() ||
        (absl::IsAlreadyExists(status) && absl::EndsWith(status.message(), kAccepted))) {
      held->Remember(*reply, *memory_);
      if (!reply->to_keep.empty()) GRADWIRE_RETURN_IF_ERROR(WriteMemory());
    }
    return RefusalIn(status);
  }

 private:
  std::string Leaving(const proto::Ticket& ticket, const absl::Status& why) const {
    return absl::StrCat("client ", calls_.options().id, " leaves round ", ticket.round(), ": ",
                        why.message());
  }

  absl::Status CheckProtection(const proto::ClientReply& reply) const {
    const bool is_input = reply.has_masking() && reply.masking().stage() == Step::INPUT;
    const proto::Assignment& assignment = reply.assignment();
    if (is_input != assignment.has_quantization() ||
        (reply.has_masking() && (is_input != reply.has_assignment() || assignment.is_evaluation())))
      return absl::InternalError("the server has sent a stage that makes no sense");
    const int64_t fewest = calls_.options().fewest_in_sum;
    if (reply.masking().threshold() >= fewest) return absl::OkStatus();
    calls_.Decline(reply.has_masking() ? reply.ticket() : assignment.ticket()).IgnoreError();
    return absl::PermissionDeniedError(absl::StrCat(
        "this client takes part only in secure sums of at least ", fewest,
        " clients, and the server ",
        reply.has_masking() ? absl::StrCat("allows sums of ", reply.masking().threshold())
                            : "wants a reply in the clear"));
  }

  Masker* MaskerFor(const proto::Ticket& ticket) const {
    std::optional<ClientMemory::Masking>& own = memory_->masking();
    return own && own->ticket.round() == ticket.round() && own->ticket.nonce() == ticket.nonce()
               ? &own->masker
               : nullptr;
  }

  // Returns whether there is now a task. A neighbour's fault may be why it refuses, so that only
  // ends its part in this round.
  absl::StatusOr<bool> AnswerStage(const proto::ClientReply& reply) {
    const proto::Ticket& ticket = reply.ticket();
    const ClientOptions& options = calls_.options();
    if (reply.masking().stage() == Step::KEYS)
      memory_->masking().emplace(ClientMemory::Masking{
          ticket, Masker(NewName(), std::max<int64_t>(options.fewest_in_sum, 0))});
    Masker* const masker = MaskerFor(ticket);
    absl::StatusOr<Step> answer =
        masker != nullptr
            ? masker->Answer(reply.masking())
            : absl::PermissionDeniedError("it has been restarted, and no longer has its keys");
    if (!answer.ok()) {
      Env::System().Warn(Leaving(ticket, answer.status()));
      GRADWIRE_RETURN_IF_ERROR(calls_.Decline(ticket));
      return false;
    }
    if (answer->stage() == Step::INPUT) return true;
    if (answer->stage() == Step::UNMASK) memory_->masking().reset();
    proto::ClientRequest request = About(ticket);
    *request.mutable_masking() = *std::move(answer);
    GRADWIRE_ASSIGN_OR_RETURN(const std::string refusal, RefusalIn(calls_.Ask(request).status()));
    if (!refusal.empty()) Env::System().Warn(refusal);
    return false;
  }

  absl::StatusOr<HeldTask::Reply> Make(const HeldTask* held, const ClientTask& task) const {
    if (held == nullptr)
      return absl::FailedPreconditionError("this task has been answered already");
    if (!held->assignment().has_quantization()) return held->Encode(task, *memory_);
    Masker* const masker = MaskerFor(held->assignment().ticket());
    if (masker == nullptr) return absl::PermissionDeniedError("it has joined another round since");
    return held->Hide(task, *masker);
  }

  absl::StatusOr<std::string> Report(const ClientTask& task) const {
    proto::ClientRequest request = About(task.assignment.ticket());
    request.mutable_evaluation()->set_samples(task.samples);
    request.mutable_evaluation()->mutable_metrics()->insert(task.metrics.begin(),
                                                            task.metrics.end());
    return RefusalIn(calls_.Ask(request).status());
  }

  absl::Status ReadMemory() {
    const std::string& path = calls_.options().memory_file;
    if (has_read_ || path.empty()) return absl::OkStatus();
    const absl::StatusOr<std::unique_ptr<ByteSource>> source = FileSystem::Posix().Open(path);
    if (absl::IsNotFound(source.status())) {
      // Now, so that a bad path is found before any training.
      GRADWIRE_RETURN_IF_ERROR(
          FileSystem::Posix().CreateDirectory(std::filesystem::absolute(path).parent_path()));
      GRADWIRE_RETURN_IF_ERROR(WriteMemory());
    } else {
      GRADWIRE_RETURN_IF_ERROR(source.status());
      absl::StatusOr<TensorMap> tensors = ReadTensorFile(**source, kOnlyTheFileLimits);
      GRADWIRE_RETURN_IF_ERROR(Annotate(path, tensors.status()));
      memory_->tensors() = *std::move(tensors);
    }
    has_read_ = true;
    return absl::OkStatus();
  }

  absl::Status WriteMemory() const {
    const std::string& path = calls_.options().memory_file;
    if (path.empty()) return absl::OkStatus();
    return WriteAtomically(FileSystem::Posix(), path, [&](ByteSink& sink) {
      return WriteTensorFile(memory_->tensors(), sink);
    });
  }

  const ClientCalls calls_;
  const std::shared_ptr<ClientMemory> memory_;
  bool has_read_ = false;
  std::unique_ptr<HeldTask> held_;
};

FederatedClient::FederatedClient(FederatedLink link, ClientOptions options)
    : work_(std::make_shared<Work>(std::move(link), std::move(options),
                                   std::make_shared<ClientMemory>())) {}

FederatedClient::FederatedClient(const SimulatedLink& link, ClientOptions options) {
  std::shared_ptr<ClientMemory> memory = link.MemoryOf(options.id);
  work_ = std::make_shared<Work>(link, std::move(options), std::move(memory));
}

absl::Status FederatedClient::Run(Trainer train, Trainer evaluate) {
  while (true) {
    GRADWIRE_ASSIGN_OR_RETURN(std::optional<ClientTask> task, Next(/*wait=*/true));
    if (!task) return absl::OkStatus();
    GRADWIRE_RETURN_IF_ERROR(Do(*task, train, evaluate));
  }
}

absl::Status FederatedClient::RunOnce(Trainer train, Trainer evaluate) {
  GRADWIRE_ASSIGN_OR_RETURN(std::optional<ClientTask> task, Next(/*wait=*/false));
  return task ? Do(*task, train, evaluate) : absl::OkStatus();
}

absl::Status FederatedClient::Do(ClientTask& task, Trainer train, Trainer evaluate) {
  absl::Status status =
      CatchAsStatus([&] { return task.assignment.is_evaluation() ? evaluate(task) : train(task); });
  if (!status.ok()) task.samples = 0;
  const absl::StatusOr<std::string> refusal = Reply(task);
  if (refusal.ok() && !refusal->empty()) Env::System().Warn(*refusal);
  status.Update(refusal.status());
  return status;
}

absl::StatusOr<std::optional<ClientTask>> FederatedClient::Next(bool wait) {
  return CatchAsStatus([&] { return work_->Next(wait); });
}

absl::StatusOr<std::string> FederatedClient::Reply(const ClientTask& task) {
  return CatchAsStatus([&] { return work_->Reply(task); });
}

}  // namespace gradwire
