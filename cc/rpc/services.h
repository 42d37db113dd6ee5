#ifndef GRADWIRE_CC_RPC_SERVICES_H_
#define GRADWIRE_CC_RPC_SERVICES_H_

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <vector>

#include "cc/federated/federated_server.h"
#include "cc/rpc/file_server.h"
#include "cc/rpc/security.h"
#include "cc/server/server.h"

namespace gradwire {

// The services of services.proto and files.proto. They check who calls, and delegate.
using Services = std::vector<std::unique_ptr<grpc::Service>>;

// `server` must outlive them, and so must `files` unless it is null.
Services JobServices(Server& server, FileServer* files, const Security& security);

Services FederatedServices(std::shared_ptr<FederatedServer> server, const Security& security);

}  // namespace gradwire

#endif  // GRADWIRE_CC_RPC_SERVICES_H_
