#ifndef GRADWIRE_CC_GRADWIRE_H_
#define GRADWIRE_CC_GRADWIRE_H_

// Gradwire's public C++ API. docs/cpp.md is its manual.

#include "cc/base/file_system.h"            // IWYU pragma: export
#include "cc/base/status_macros.h"          // IWYU pragma: export
#include "cc/base/string_stream.h"          // IWYU pragma: export
#include "cc/checkpoint/serving.h"          // IWYU pragma: export
#include "cc/client/in_process.h"           // IWYU pragma: export
#include "cc/codec/codec_spec.h"            // IWYU pragma: export
#include "cc/codec/codecs.h"                // IWYU pragma: export
#include "cc/codec/compressed_tensor.h"     // IWYU pragma: export
#include "cc/codec/compression.h"           // IWYU pragma: export
#include "cc/engine/fast_operators.h"       // IWYU pragma: export
#include "cc/engine/tensor_cache.h"         // IWYU pragma: export
#include "cc/federated/federated_client.h"  // IWYU pragma: export
#include "cc/federated/federated_server.h"  // IWYU pragma: export
#include "cc/federated/label_mask.h"        // IWYU pragma: export
#include "cc/federated/spec_builders.h"     // IWYU pragma: export
#include "cc/federated/spec_text.h"         // IWYU pragma: export
#include "cc/optim/optimizer.h"             // IWYU pragma: export
#include "cc/optim/recipe.h"                // IWYU pragma: export
#include "cc/rpc/client_token.h"            // IWYU pragma: export
#include "cc/rpc/environment.h"             // IWYU pragma: export
#include "cc/rpc/federated_dial.h"          // IWYU pragma: export
#include "cc/rpc/file_dial.h"               // IWYU pragma: export
#include "cc/rpc/grpc_network.h"            // IWYU pragma: export
#include "cc/rpc/grpc_server.h"             // IWYU pragma: export
#include "cc/table/embedding_tables.h"      // IWYU pragma: export
#include "cc/tensor/averager.h"             // IWYU pragma: export
#include "cc/tensor/norm.h"                 // IWYU pragma: export
#include "cc/tensor/operations.h"           // IWYU pragma: export
#include "cc/tensor/safetensors.h"          // IWYU pragma: export
#include "cc/tensor/tensor_file.h"          // IWYU pragma: export
#include "cc/tensor/tensor_message.h"       // IWYU pragma: export
#include "cc/worker/parameter_server.h"     // IWYU pragma: export

#endif  // GRADWIRE_CC_GRADWIRE_H_
