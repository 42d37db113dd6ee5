#include "cc/rpc/grpc_stream.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/rpc/probe.h"
#include "cc/rpc/transport.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/proto_utils.h"

namespace gradwire {
namespace {

// Returns a call's result, with the likely cause of a failure that is not the service's own.
absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context) {
  const std::string& text = status.error_message();
  if (status.ok() || context.GetServerTrailingMetadata().count(kOwnErrorTrailer) > 0)
    return {static_cast<absl::StatusCode>(status.error_code()), text};
  switch (status.error_code()) {
    case grpc::UNIMPLEMENTED:
      return absl::UnimplementedError("what listens there is not this kind of Gradwire server");
    case grpc::DEADLINE_EXCEEDED:
      return NoAnswer();
    case grpc::RESOURCE_EXHAUSTED:
      return absl::UnavailableError(absl::StrCat(
          "it has no thread or memory for the call. Raise its limits, or add servers (", text,
          ")"));
    case grpc::UNAVAILABLE:
    case grpc::CANCELLED:
    case grpc::INTERNAL:
    case grpc::UNKNOWN:
      return absl::UnavailableError(absl::StrCat(
          "the connection broke. It may have died, or not be a Gradwire server (", text, ")"));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), text};
  }
}

// gRPC's callback API would do, but after an idle second its threads sleep for a tenth of one.
grpc::CompletionQueue& Queue();

// It has one operation in progress at a time, whose tag is itself, and deletes itself at the end.
class Stream {
 public:
  Stream(const std::shared_ptr<grpc::Channel>& channel, grpc::ClientContext& context,
         StreamCall call, std::function<void(const absl::Status&)> finished)
      : context_(context), call_(std::move(call)), finished_(std::move(finished)) {
    // The headers go with the first request, so starting is no operation of its own.
    context.set_initial_metadata_corked(true);
    stream_ = grpc::TemplatedGenericStub<google::protobuf::Message, grpc::ByteBuffer>(channel)
                  .PrepareCall(&context, call_.method, &Queue());
    stream_->StartCall(nullptr);
  }

  // Starts the operation after the one that has ended with `ok`.
  void Proceed(bool ok) {
    if (stage_ == Stage::kFinishing) {
      const std::unique_ptr<Stream> self(this);
      stream_.reset();
      failure_.Update(FromGrpc(status_, context_));
      finished_(failure_);
      return;
    }
    try {
      if (stage_ == Stage::kWriting && ok && written_ < call_.requests.size()) {
        grpc::WriteOptions options;
        if (++written_ == call_.requests.size()) options.set_last_message();
        stream_->Write(*call_.requests[written_ - 1], options, this);
        return;
      }
      const bool was_writing = std::exchange(stage_, Stage::kReading) == Stage::kWriting;
      if (ok && !was_writing) call_.take(taken_++, reply_);
      if (ok || was_writing) {
        stream_->Read(&reply_, this);
        return;
      }
    } catch (...) {
      failure_ = CurrentExceptionAsStatus();
      context_.TryCancel();
    }
    stage_ = Stage::kFinishing;
    stream_->Finish(&status_, this);
  }

 private:
  enum class Stage : uint8_t { kWriting, kReading, kFinishing };

  grpc::ClientContext& context_;
  const StreamCall call_;
  const std::function<void(const absl::Status&)> finished_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<google::protobuf::Message, grpc::ByteBuffer>>
      stream_;
  Stage stage_ = Stage::kWriting;
  size_t written_ = 0;
  size_t taken_ = 0;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  absl::Status failure_;
};

grpc::CompletionQueue& Queue() {
  static grpc::CompletionQueue* const queue = [] {
    auto* const made = new grpc::CompletionQueue();
    // They parse and copy the replies, so a large machine gets more.
    for (unsigned i = std::clamp(std::thread::hardware_concurrency() / 2, 2U, 8U); i > 0; --i) {
      Env::System().Spawn([made] {
        void* tag = nullptr;
        for (bool ok = false; made->Next(&tag, &ok);) static_cast<Stream*>(tag)->Proceed(ok);
      });
    }
    return made;
  }();
  return *queue;
}

}  // namespace

void StartStream(const std::shared_ptr<grpc::Channel>& channel, grpc::ClientContext& context,
                 StreamCall call, std::function<void(const absl::Status&)> finished) {
  (new Stream(channel, context, std::move(call), std::move(finished)))->Proceed(/*ok=*/true);
}

}  // namespace gradwire
