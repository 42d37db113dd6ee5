// Learns the slope of the line y = 3x.

#include <ATen/ops/linspace.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <exception>
#include <iomanip>
#include <iostream>

#include "cc/gradwire.h"

namespace {

absl::Status Train() {
  // 1. Say what Gradwire should do, and with which optimizer.
  gradwire::RunOptions options;
  options.checkpoint = {"checkpoints", /*every_steps=*/100};
  GRADWIRE_ASSIGN_OR_RETURN(options.cluster, gradwire::ClusterFromEnvironment());
  GRADWIRE_ASSIGN_OR_RETURN(options.compression, gradwire::Compression::Parse("bf16"));
  GRADWIRE_ASSIGN_OR_RETURN(const auto server,
                            gradwire::ParameterServer::Create({gradwire::Adam{}}, options));

  // 2. Register each tensor that is to be trained.
  const at::Tensor slope = at::zeros({1}).requires_grad_();
  GRADWIRE_RETURN_IF_ERROR(server->Register("slope", {slope}));

  // 3. Join the other workers, and resume from any checkpoint.
  GRADWIRE_RETURN_IF_ERROR(server->Resume());
  std::cout << "worker " << options.cluster.rank << " of " << options.cluster.workers
            << " starts at step " << server->progress().steps << '\n';

  // 4. Train. Each step updates the slope and zeroes its gradient.
  const at::Tensor x = at::linspace(-1, 1, 16);
  const at::Tensor y = x.mul(3);
  while (server->progress().steps < 300) {
    x.mul(slope).sub(y).square().mean().backward();
    GRADWIRE_RETURN_IF_ERROR(server->Step(/*rate=*/0.1));
  }
  GRADWIRE_RETURN_IF_ERROR(server->Finish());

  const auto learned = slope.item<float>();
  std::cout << "after " << server->progress().steps << " steps, y = " << std::fixed
            << std::setprecision(2) << learned << " x\n";
  return std::abs(learned - 3) < 0.01 ? absl::OkStatus() : absl::InternalError("a wrong slope");
}

}  // namespace

int main() try {
  const absl::Status status = Train();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {  // LibTorch reports its own errors by throwing.
  std::cerr << error.what() << '\n';
  return 1;
}
