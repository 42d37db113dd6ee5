// bench_worker DEVICE MAX_NORM STEPS SIZE...
//
// Gradwire's side of benchmark.py: Adam on tensors of these sizes. For each line of input it takes
// STEPS steps, and answers with the milliseconds of one and the mean of the last tensor. With a
// MAX_NORM of 0 it neither clips nor checks.

#include <ATen/core/Tensor.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/zeros.h>

#include <cstddef>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/device/fence.h"
#include "cc/worker/parameter_server.h"

namespace gradwire {
namespace {

absl::Time WhenIdle(at::Device device) {
  if (!device.is_cpu()) CurrentStream(device).synchronize();
  return absl::Now();
}

absl::Status Serve(const std::vector<std::string>& arguments) {
  if (arguments.size() < 4) return Invalid("see bench_worker.cc for its usage");
  const at::Device device(arguments[0]);
  const int steps = std::stoi(arguments[2]);
  RunOptions options;
  options.check_finite = false;
  if (const double max_norm = std::stod(arguments[1]); max_norm > 0)
    options.clip_global_norm = max_norm;
  GRADWIRE_ASSIGN_OR_RETURN(const auto server,
                            ParameterServer::Create({Adam{0.9, 0.999, 1e-15}}, options));
  std::vector<at::Tensor> weights;
  for (size_t i = 3; i < arguments.size(); ++i) {
    const at::Tensor& weight = weights.emplace_back(at::zeros({std::stoll(arguments[i])}, device));
    weight.requires_grad_().mutable_grad() = at::zeros(weight.sizes(), device);
    GRADWIRE_RETURN_IF_ERROR(server->Register(std::to_string(i), {weight}));
  }
  for (std::string line; std::getline(std::cin, line);) {
    for (const at::Tensor& each : weights)
      each.grad().copy_(at::linspace(1, 2, each.numel(), device));
    const absl::Time start = WhenIdle(device);
    for (int step = 0; step < steps; ++step) GRADWIRE_RETURN_IF_ERROR(server->Step(0.001));
    const absl::Duration took = WhenIdle(device) - start;
    std::cout << absl::ToDoubleMilliseconds(took) / steps << ' '
              << weights.back().mean().item<double>() << '\n'
              << std::flush;
  }
  return server->Finish();
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) {
  const absl::Status status =
      gradwire::CatchAsStatus([&] { return gradwire::Serve({argv + 1, argv + argc}); });
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
