"""PyTorch's twins of the networks in Workload.java. Each takes its weights in DJL's order."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch.nn import functional


class Twin(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, weights: list[torch.Tensor]) -> None:
        super().__init__()
        self.weights = [torch.nn.Parameter(each) for each in weights]
        self.registered = torch.nn.ParameterList(self.weights)
        self.statistics: dict[int, list[torch.Tensor]] = defaultdict(list)

    def norm(
        self, x: torch.Tensor, weights: Iterator[torch.Tensor], eps: float = 1e-5
    ) -> torch.Tensor:
        scale, shift = next(weights), next(weights)
        statistics = self.statistics[id(scale)]
        if not statistics:
            statistics += [torch.zeros_like(scale), torch.ones_like(scale)]
        return functional.batch_norm(x, *statistics, scale, shift, self.training, eps=eps)


def linear(x: torch.Tensor, weights: Iterator[torch.Tensor]) -> torch.Tensor:
    return functional.linear(x, next(weights), next(weights))


class Wide(Twin):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        w = iter(self.weights)
        return linear(linear(linear(x.flatten(1), w).relu_(), w).relu_(), w)


class ResNet50(Twin):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        w = iter(self.weights)
        x = self.norm(functional.conv2d(x, next(w), None, 2, 3), w, 2e-5).relu_()
        x = functional.max_pool2d(x, 3, 2, 1)
        for stage, units in enumerate([3, 4, 6, 3]):
            for unit in range(units):
                stride = 2 if stage > 0 and unit == 0 else 1
                y = self.norm(functional.conv2d(x, next(w), next(w), stride), w).relu_()
                y = self.norm(functional.conv2d(y, next(w), None, 1, 1), w, 2e-5).relu_()
                y = self.norm(functional.conv2d(y, next(w), next(w)), w)
                if unit == 0:
                    x = self.norm(functional.conv2d(x, next(w), None, stride), w)
                x = y.add_(x).relu_()
        return linear(x.mean((2, 3)), w)


class Transformer(Twin):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        w = iter(self.weights)
        share = 0.1 if self.training else 0.0
        # One row for each token.
        x = functional.embedding(tokens.flatten(), next(w))
        for _ in range(4):
            keys, queries, values = (
                linear(x, w).view(*tokens.shape, 4, -1).transpose(1, 2) for _ in range(3)
            )
            y = functional.scaled_dot_product_attention(queries, keys, values, dropout_p=share)
            y = linear(y.transpose(1, 2).reshape(x.shape), w)
            y = self.norm(functional.dropout(y, share) + x, w)
            y = linear(functional.gelu(linear(y, w)), w)
            x = self.norm(functional.dropout(y, share) + x, w)
        return linear(x.view(*tokens.shape, -1).mean(1), w)


TWINS = {"wide": Wide, "wide-32": Wide, "resnet50": ResNet50, "transformer": Transformer}
