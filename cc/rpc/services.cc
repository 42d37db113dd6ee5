#include "cc/rpc/services.h"

#include <grpcpp/grpcpp.h>

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "cc/base/async.h"
#include "cc/base/env.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/rpc/segment_pool.h"
#include "cc/rpc/serving.h"
#include "proto/cluster.pb.h"
#include "proto/files.grpc.pb.h"
#include "proto/services.grpc.pb.h"
#include "proto/services.pb.h"
#include "proto/status.pb.h"

namespace gradwire {
namespace {

// What the services of a job have in common.
struct Gate {
  absl::Status Admit(const grpc::ServerContext& context) const {
    if (token.empty() || IsSameSecret(TokenOf(context), token)) return absl::OkStatus();
    return absl::UnauthenticatedError(
        TokenOf(context).empty() ? "it needs the job's token, as in GRADWIRE_TOKEN"
                                 : "it has another token, so it may belong to another job");
  }

  Server* server;
  std::string token;
};

class CoordinatorService : public proto::CoordinatorService::Service {
 public:
  explicit CoordinatorService(Gate gate) : gate_(std::move(gate)) {}

  grpc::Status Ask(grpc::ServerContext* context, const proto::CoordinatorRequest* request,
                   proto::CoordinatorReply* reply) override {
    return Serve(*context, [&] {
      GRADWIRE_RETURN_IF_ERROR(gate_.Admit(*context));
      const auto ask = [&](Done<proto::CoordinatorReply> done) {
        gate_.server->Ask(*request, std::move(done));
      };
      GRADWIRE_ASSIGN_OR_RETURN(*reply, AwaitResult<proto::CoordinatorReply>(Env::System(), ask));
      return absl::OkStatus();
    });
  }

  grpc::Status Status(grpc::ServerContext* context, const proto::StatusRequest* /*request*/,
                      proto::JobStatus* reply) override {
    return Serve(*context, [&] {
      GRADWIRE_RETURN_IF_ERROR(gate_.Admit(*context));
      *reply = gate_.server->Describe();
      return absl::OkStatus();
    });
  }

 private:
  const Gate gate_;
};

class ShardService : public proto::ShardService::Service {
 public:
  explicit ShardService(Gate gate) : gate_(std::move(gate)) {}

  grpc::Status Call(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<proto::ShardReply, proto::ShardRequest>* stream) override {
    return Serve(*context, [&] {
      GRADWIRE_RETURN_IF_ERROR(gate_.Admit(*context));
      const auto send = [&](const proto::ShardReply& reply) {
        return stream->Write(reply) ? absl::OkStatus()
                                    : absl::UnavailableError("the caller has gone");
      };
      proto::ShardRequest request;
      bool any = false;
      for (; stream->Read(&request); any = true) {
        if (request.has_push()) pool_.Adopt(*request.mutable_pieces());
        GRADWIRE_RETURN_IF_ERROR(gate_.server->holder.Handle(request, send));
        if (request.has_open() || request.has_close()) pool_.Shrink();
      }
      // A message that does not parse looks like the end of the stream.
      return any && !stream->Read(&request) ? absl::OkStatus()
                                            : Invalid("a request is missing or malformed");
    });
  }

 private:
  const Gate gate_;
  const SegmentPool pool_;
};

class FileService : public proto::FileService::Service {
 public:
  FileService(Gate gate, FileServer* files) : gate_(std::move(gate)), files_(files) {}

  grpc::Status Ask(grpc::ServerContext* context, const proto::FileRequest* request,
                   proto::FileReply* reply) override {
    return Serve(*context, [&] {
      GRADWIRE_RETURN_IF_ERROR(gate_.Admit(*context));
      if (files_ == nullptr)
        return absl::UnimplementedError("it serves no files. Start it with --folder DIR");
      *reply = files_->Handle(*request, [&] { return context->IsCancelled(); });
      return absl::OkStatus();
    });
  }

 private:
  const Gate gate_;
  FileServer* const files_;
};

}  // namespace

Services JobServices(Server& server, FileServer* files, const Security& security) {
  Services services;
  services.push_back(std::make_unique<CoordinatorService>(Gate{&server, security.token}));
  services.push_back(std::make_unique<ShardService>(Gate{&server, security.token}));
  services.push_back(std::make_unique<FileService>(Gate{&server, security.token}, files));
  return services;
}

}  // namespace gradwire
