// An ordinary LibTorch training loop, with Gradwire in place of torch::optim.
// It teaches a small network to tell three interleaved spirals apart.

#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/utils.h>

#include <exception>
#include <iostream>
#include <string_view>

#include "cc/gradwire.h"

namespace {

constexpr std::string_view kHelp =
    "Usage: train\n\n"
    "Trains a small network on three spirals, and fails unless it learns.\n\n"
    "Example:\n  tools/bazel run //cc/examples:train\n";

constexpr int kClasses = 3;

struct Batch {
  at::Tensor points;
  at::Tensor labels;
};

Batch Spirals(int size) {
  const at::Tensor labels = torch::randint(kClasses, {size}, torch::kLong);
  const at::Tensor radius = 0.1 + torch::rand({size});
  const at::Tensor angle = 2 * M_PI / kClasses * labels + 5 * radius + 0.15 * torch::randn({size});
  return {torch::stack({radius * angle.cos(), radius * angle.sin()}, 1), labels};
}

absl::Status Train() {
  torch::manual_seed(1);
  torch::nn::Sequential model(torch::nn::Linear(2, 64), torch::nn::ReLU(),
                              torch::nn::Linear(64, 64), torch::nn::ReLU(),
                              torch::nn::Linear(64, kClasses));

  GRADWIRE_ASSIGN_OR_RETURN(auto server, gradwire::ParameterServer::Create({gradwire::Adam{}}));
  GRADWIRE_RETURN_IF_ERROR(server->RegisterAll(model->named_parameters()));

  for (int step = 1; step <= 500; ++step) {
    const Batch batch = Spirals(128);
    const at::Tensor loss =
        torch::nn::functional::cross_entropy(model->forward(batch.points), batch.labels);
    loss.backward();
    GRADWIRE_RETURN_IF_ERROR(server->Step(/*rate=*/0.01));  // Also zeroes the gradients.
    if (step % 100 == 0) std::cout << "step " << step << ": loss " << loss.item<float>() << '\n';
  }

  const Batch test = Spirals(1000);
  const auto correct = model->forward(test.points).argmax(1).eq(test.labels).sum().item<int>();
  std::cout << correct << " of 1000 new points are classified correctly\n";
  return correct > 950 ? absl::OkStatus() : absl::InternalError("the network did not learn");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1) {
    const bool asked = std::string_view(argv[1]) == "--help";
    (asked ? std::cout : std::cerr) << kHelp;
    return asked ? 0 : 2;
  }
  const absl::Status status = Train();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
