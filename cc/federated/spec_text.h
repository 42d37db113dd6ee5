#ifndef GRADWIRE_CC_FEDERATED_SPEC_TEXT_H_
#define GRADWIRE_CC_FEDERATED_SPEC_TEXT_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/federated.pb.h"

namespace gradwire {

// Reads a spec's text form, and checks it. InvalidArgument names a bad line by number.
//
//   group D 128 scaled multiple 8        # or fixed, or labels
//   parameter qkv.weight [H*q + H*q + H*v, D]
//   statistic "norm mean" [D]            # or counter, local or frozen
//   alias decoder.weight token.weight
absl::StatusOr<proto::ModelSpec> ParseModelSpec(absl::string_view text);

std::string ModelSpecText(const proto::ModelSpec& spec);

}  // namespace gradwire

#endif  // GRADWIRE_CC_FEDERATED_SPEC_TEXT_H_
