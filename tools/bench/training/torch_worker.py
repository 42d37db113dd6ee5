"""The peer `torch`, which TorchPeer.java starts: torch_worker.py FILE adam|adamw-ema.

It first answers with how far one step moves the weights. Then, for each line of input, it answers
with the median milliseconds of a burst.
"""

import math
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from burst import burst
from torch.optim import swa_utils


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


def main() -> None:
    torch.set_flush_denormal(True)
    arrays = {name: torch.from_numpy(array).clone() for name, array in np.load(sys.argv[1]).items()}
    count = sum(name.startswith("weight") for name in arrays)
    start = [arrays[f"weight{i}"] for i in range(count)]
    weights = [torch.nn.Parameter(each.clone()) for each in start]
    if sys.argv[2] == "adam":
        # DJL adds epsilon before the bias correction, and this makes the first steps agree.
        optimizer = torch.optim.Adam(weights, lr=0.001, eps=1e-8 / math.sqrt(0.001), fused=True)
    else:
        model = torch.nn.ParameterList(weights)
        optimizer = torch.optim.AdamW(weights, fused=True)
        average = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.999))
        optimizer.register_step_post_hook(lambda *_: average.update_parameters(model))
    run = steps(weights, [arrays[f"gradient{i}"] for i in range(count)], optimizer)

    run()
    squares = sum((a.detach() - b).square().sum().item() for a, b in zip(weights, start))
    print(math.sqrt(squares), flush=True)
    for _ in sys.stdin:
        print(burst(run), flush=True)


if __name__ == "__main__":
    main()
