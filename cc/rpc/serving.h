// What every service does with a call, whichever kind of context gRPC gives it.

#ifndef GRADWIRE_CC_RPC_SERVING_H_
#define GRADWIRE_CC_RPC_SERVING_H_

#include <grpcpp/grpcpp.h>

#include <cstddef>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/rpc/transport.h"

namespace gradwire {

template <class Context>
grpc::Status AsOwnStatus(Context& context, const absl::Status& status) {
  // Longer texts could pass gRPC's limit on headers, and hide the error.
  constexpr size_t kMostErrorBytes = 2000;
  if (!status.ok()) context.AddTrailingMetadata(kOwnErrorTrailer, "1");
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMostErrorBytes))};
}

template <class Function>
grpc::Status Serve(grpc::ServerContext& context, Function function) {
  return AsOwnStatus(context, CatchAsStatus(function));
}

template <class Context>
absl::string_view TokenOf(const Context& context) {
  const auto found = context.client_metadata().find(kTokenHeader);
  return found == context.client_metadata().end()
             ? ""
             : absl::StripPrefix({found->second.data(), found->second.size()}, kTokenPrefix);
}

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_SERVING_H_
