"""The peer of `cluster_worker steps`: Gloo's all-reduce, fused Adam and zeroing.

With the argument `zero`, each worker updates half of the weights, and broadcasts them.
"""

import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.optim import ZeroRedundancyOptimizer

ELEMENTS = 1 << 24


def main() -> None:
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo")
    weights, gradient = torch.zeros(ELEMENTS), torch.zeros(ELEMENTS)
    pattern = torch.arange(ELEMENTS, dtype=torch.float32).mul_(dist.get_rank() + 1).cos_()
    # That optimizer deals out whole tensors.
    parts = [torch.nn.Parameter(each) for each in weights.chunk(dist.get_world_size())]
    for part, own in zip(parts, gradient.chunk(len(parts))):
        part.grad = own
    optimizer = (
        ZeroRedundancyOptimizer(parts, torch.optim.Adam, lr=0.001, fused=True)
        if sys.argv[1] == "zero"
        else torch.optim.Adam(parts, lr=0.001, fused=True)
    )
    for _ in sys.stdin:
        gradient.add_(pattern).add_(weights)
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(gradient)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        took = time.perf_counter() - start
        dist.barrier()
        print(1000 * took, weights.norm().item(), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
