// Fits y = 3x, through a codec and with a checkpoint.

#include <ATen/ops/linspace.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <iostream>

#include "cc/gradwire.h"

#ifdef NDEBUG
#error "This is a debug build, and Gradwire must leave its asserts on."
#endif

namespace {

absl::Status Train(const at::Tensor& slope) {
  gradwire::RunOptions options;
  GRADWIRE_ASSIGN_OR_RETURN(options.cluster, gradwire::ClusterFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(options.compression, gradwire::Compression::Parse("bf16"));
  options.checkpoint = {"checkpoints", /*every_steps=*/100};
  GRADWIRE_ASSIGN_OR_RETURN(const auto server,
                            gradwire::ParameterServer::Create({gradwire::Adam{}}, options));
  GRADWIRE_RETURN_IF_ERROR(server->Register("slope", {slope}));
  GRADWIRE_RETURN_IF_ERROR(server->Resume());
  const at::Tensor x = at::linspace(-1, 1, 16);
  while (server->progress().steps < 300) {
    x.mul(slope).sub(x.mul(3)).square().mean().backward();
    GRADWIRE_RETURN_IF_ERROR(server->Step(/*rate=*/0.1));
  }
  return server->Finish();
}

}  // namespace

int main() {
  const at::Tensor slope = at::zeros({1}).requires_grad_();
  const absl::Status status = Train(slope);
  std::cout << status << ": C++ learned the slope " << slope.item<float>() << '\n';
  return status.ok() && std::abs(slope.item<float>() - 3) < 0.01 ? 0 : 1;
}
