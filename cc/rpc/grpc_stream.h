#ifndef GRADWIRE_CC_RPC_GRPC_STREAM_H_
#define GRADWIRE_CC_RPC_GRPC_STREAM_H_

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/byte_buffer.h"

namespace gradwire {

// One call that writes all its requests and then reads every reply. On the wire, a unary call is
// such a stream too.
struct StreamCall {
  const char* method;
  // There is at least one. They must live until the call has finished.
  std::vector<const google::protobuf::Message*> requests;
  // Takes each reply, numbered from 0. What it throws cancels the call, and is its result.
  std::function<void(size_t number, grpc::ByteBuffer& reply)> take;
};

// Starts the call, and does not wait. A few threads, which all the calls of the process share,
// carry it on and give `finished` its result. `context` must live as long as `finished` does.
void StartStream(const std::shared_ptr<grpc::Channel>& channel, grpc::ClientContext& context,
                 StreamCall call, std::function<void(const absl::Status&)> finished);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_GRPC_STREAM_H_
