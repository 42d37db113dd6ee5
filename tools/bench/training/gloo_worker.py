"""The peer of `cluster_worker steps`: Gloo's all-reduce, fused Adam and zeroing."""

import sys
import time

import torch
import torch.distributed as dist

ELEMENTS = 1 << 24


def main() -> None:
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo")
    weights = torch.zeros(ELEMENTS, requires_grad=True)
    pattern = torch.arange(ELEMENTS, dtype=torch.float32).mul_(dist.get_rank() + 1).cos_()
    gradient = weights.grad = torch.zeros(ELEMENTS)
    optimizer = torch.optim.Adam([weights], lr=0.001, fused=True)
    for _ in sys.stdin:
        gradient.add_(pattern).add_(weights.detach())
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(gradient)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        took = time.perf_counter() - start
        dist.barrier()
        print(1000 * took, weights.detach().norm().item(), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
