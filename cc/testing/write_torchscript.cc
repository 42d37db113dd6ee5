// Writes a small TorchScript classifier of 64 inputs to the path that is given.
// It has a batch norm's buffers, and one weight that two layers share.

#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/jit/api/module.h>

#include <exception>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  at::manual_seed(1);
  torch::jit::Module module("Classifier");
  const at::Tensor tied = at::randn({16, 16}).mul_(0.25);
  module.register_attribute("training", c10::BoolType::get(), true);
  module.register_parameter("input_weight", at::randn({16, 64}).mul_(0.125), false);
  module.register_parameter("norm_bias", at::zeros({16}), false);
  module.register_parameter("first_weight", tied, false);
  module.register_parameter("second_weight", tied, false);
  module.register_parameter("output_weight", at::randn({10, 16}).mul_(0.25), false);
  module.register_buffer("running_mean", at::zeros({16}));
  module.register_buffer("running_var", at::ones({16}));
  module.define(R"(
    def forward(self, x):
        x = torch.linear(x.flatten(1), self.input_weight)
        x = torch.batch_norm(x, None, self.norm_bias, self.running_mean, self.running_var,
                             self.training, 0.1, 1e-5, False)
        x = torch.tanh(torch.linear(x, self.first_weight))
        x = torch.tanh(torch.linear(x, self.second_weight))
        return torch.linear(x, self.output_weight)
  )");
  module.save(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
