// Writes small TorchScript modules to the paths that are given.

#include <ATen/Context.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/jit/api/module.h>

#include <exception>
#include <iostream>
#include <limits>

namespace {

// It has a batch norm's buffers, and one weight that two layers share.
torch::jit::Module Classifier() {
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
  return module;
}

// Its buffers are of every awkward kind. Outside training it returns what they hold.
torch::jit::Module Odd() {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  torch::jit::Module module("Odd");
  const at::Tensor zeros = at::zeros({64});
  module.register_attribute("training", c10::BoolType::get(), true);
  module.register_parameter("weight", at::randn({10, 64}).mul_(0.125), false);
  module.register_buffer("scale", at::ones({1}).mul_(2).expand({64}));
  module.register_buffer("low", at::ones({1}).mul_(kInfinity));
  module.register_buffer("high", at::ones({1}).mul_(-kInfinity));
  module.register_buffer("count", at::zeros({1}, at::kLong));
  module.register_buffer("mean", zeros);
  module.register_buffer("square", zeros);
  module.register_buffer("last_input", at::zeros({0}));
  module.register_attribute("first_mean", c10::OptionalType::ofTensor(), c10::IValue(),
                            /*is_param=*/false, /*is_buffer=*/true);
  module.define(R"(
    def forward(self, x):
        first = self.first_mean
        if not self.training:
            held = [self.low, self.high, self.count.float(), self.mean, self.square,
                    self.last_input.sum().reshape(1)]
            if first is not None:
                held.append(first)
            return torch.cat(held)
        self.last_input = x
        x = x.flatten(1) * self.scale - 1
        self.low.copy_(torch.minimum(self.low, x.min()))
        self.high = torch.maximum(self.high, x.max())
        self.count.add_(1)
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        self.square = 0.9 * self.square + 0.1 * (x * x).mean(0)
        if first is None:
            first = x.mean(0)
            self.first_mean = first
        return torch.linear(x - self.mean + first, self.weight)
  )");
  return module;
}

// TorchScript's optimizer gives its elementwise operators other derivatives, which round otherwise.
torch::jit::Module Gated() {
  torch::jit::Module module("Gated");
  module.register_attribute("training", c10::BoolType::get(), true);
  module.register_parameter("weight", at::randn({10, 64}).mul_(0.125), false);
  module.define(R"(
    def forward(self, x):
        x = torch.linear(x.flatten(1), self.weight)
        return torch.tanh(x) * torch.sigmoid(x) / (x * x + 3) + x
  )");
  return module;
}

torch::jit::Module Sparse() {
  torch::jit::Module module("Sparse");
  module.register_attribute("training", c10::BoolType::get(), true);
  module.register_parameter("embedding", at::ones({5, 2}), false);
  module.define(R"(
    def forward(self, ids):
        return torch.embedding(self.embedding, ids, -1, False, True)
  )");
  return module;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  at::manual_seed(1);
  Classifier().save(argv[1]);
  Odd().save(argv[2]);
  Gated().save(argv[3]);
  Sparse().save(argv[4]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
