"""The peer `torch`, which TorchPeer.java starts: torch_worker.py step|batch FILE BATCH_SIZE.

It first answers with how far one step moves the weights. Then, for each line of input, it answers
with the median milliseconds of a burst.
"""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

BURST_SECONDS = 0.3
# Longer than OpenMP's threads spin.
PAUSE_SECONDS = 0.25


def steps(
    weights: list[torch.Tensor], gradients: list[torch.Tensor], optimizer: torch.optim.Optimizer
) -> Callable[[], float]:
    """Replays real gradients, which leaves the caches warmer than a backward pass would."""
    for weight in weights:
        weight.grad = torch.zeros_like(weight)

    def run() -> float:
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad.add_(gradient)
        start = time.perf_counter()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return time.perf_counter() - start

    return run


def batches(
    weights: list[torch.Tensor],
    data: list[tuple[torch.Tensor, torch.Tensor]],
    optimizer: torch.optim.Optimizer,
) -> Callable[[], float]:
    """Trains the perceptron that has these weights and biases."""
    endless = itertools.cycle(data)

    def run() -> float:
        x, labels = next(endless)
        start = time.perf_counter()
        for i in range(0, len(weights), 2):
            x = functional.linear(x.relu() if i > 0 else x, weights[i], weights[i + 1])
        functional.cross_entropy(x, labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - start

    return run


def main() -> None:
    torch.set_flush_denormal(True)
    mode, path, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
    arrays = {name: torch.from_numpy(array).clone() for name, array in np.load(path).items()}
    count = sum(name.startswith("weight") for name in arrays)
    start = [arrays[f"weight{i}"] for i in range(count)]
    weights = [each.clone().requires_grad_() for each in start]
    # DJL adds epsilon before the bias correction, and this makes the first steps agree.
    optimizer = torch.optim.Adam(weights, lr=0.001, eps=1e-8 / math.sqrt(0.001), fused=True)
    if mode == "step":
        run = steps(weights, [arrays[f"gradient{i}"] for i in range(count)], optimizer)
    else:
        images, labels = arrays["images"].flatten(1), arrays["labels"].long()
        run = batches(weights, list(zip(images.split(size), labels.split(size)))[:-1], optimizer)

    run()
    squares = sum((a.detach() - b).square().sum().item() for a, b in zip(weights, start))
    print(math.sqrt(squares), flush=True)
    for _ in sys.stdin:
        times = []
        end = time.perf_counter() + BURST_SECONDS
        while time.perf_counter() < end:
            times.append(run())
        time.sleep(PAUSE_SECONDS)
        print(1000 * statistics.median(times), flush=True)


if __name__ == "__main__":
    main()
