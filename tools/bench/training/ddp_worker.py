"""The peer of RaceWorker.java: the same training in DistributedDataParallel.

Its methods are plain, fp16, powersgd:RANK and local:STEPS, which is post-local SGD.
"""

import copy
import gzip
import itertools
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.algorithms.model_averaging.utils import average_parameters

WIDTHS = (784, 1024, 512, 10)
BATCH = 256
EPOCHS = 4
TEST_EVERY = 20
FIRST_TEST = 160
TARGET = 0.85

Images = tuple[torch.Tensor, torch.Tensor]


def read_images(folder: Path, part: str) -> Images:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())

    return read("images-idx3", 16).view(-1, WIDTHS[0]) / 255, read("labels-idx1", 8).long()


def new_model(generator: torch.Generator) -> nn.Module:
    layers = []
    for inputs, outputs in itertools.pairwise(WIDTHS):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        for each in layers[-2].parameters():
            each.detach().uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
    return nn.Sequential(*layers[:-1])


def distribute(model: nn.Module, hook: str) -> nn.Module:
    # Local steps begin at once. DDP's own hook for them would only copy the gradients about.
    if hook.startswith("local"):
        return model
    # One bucket, since Gloo runs PowerSGD's chained reductions of several in no fixed order.
    wrapped = nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, bucket_cap_mb=25 if "powersgd" in hook else None
    )
    if hook == "fp16":
        wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif hook != "plain":
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=int(hook.split(":")[1]), start_powerSGD_iter=2
        )
        wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return wrapped


def accuracy(model: nn.Module, test: Images) -> float:
    with torch.no_grad():
        return float(model(test[0]).argmax(1).eq(test[1]).double().mean())


def averaged(model: nn.Module) -> nn.Module:
    """Does what PeriodicModelAverager does."""
    average_parameters(model.parameters(), dist.group.WORLD)
    return model


def train(line: str, data: Images, test: Images) -> str:
    hook, rate, seed, steps = line.split()
    period = int(hook.split(":")[1]) if hook.startswith("local") else 0
    generator = torch.Generator().manual_seed(int(seed))
    model = new_model(generator)
    wrapped = distribute(model, hook)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    share = BATCH // dist.get_world_size()
    in_epoch = len(data[1]) // BATCH
    dist.barrier()
    start = time.perf_counter()
    for step in range(int(steps) or EPOCHS * in_epoch):
        if step % in_epoch == 0:
            order = torch.randperm(len(data[1]), generator=generator)
        rows = order.narrow(0, step % in_epoch * BATCH + dist.get_rank() * share, share)
        output = wrapped(data[0].index_select(0, rows))
        nn.functional.cross_entropy(output, data[1].index_select(0, rows)).backward()
        decay = (1 + math.cos(math.pi * step / (EPOCHS * in_epoch))) / 2
        optimizer.param_groups[0]["lr"] = float(rate) * decay
        optimizer.step()
        optimizer.zero_grad()
        if period and (step + 1) % period == 0:
            averaged(model)
        if steps == "0" and step + 1 >= FIRST_TEST and (step + 1) % TEST_EVERY == 0:
            result = averaged(copy.deepcopy(model)) if period else model
            reached = torch.tensor(accuracy(result, test) >= TARGET).int()
            dist.all_reduce(reached)
            if reached:
                break
    if period and (step + 1) % period != 0:
        averaged(model)
    return f"{time.perf_counter() - start} {accuracy(model, test)} {step + 1}"


def main() -> None:
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo")
    data, test = (read_images(Path(sys.argv[1]), part) for part in ("train", "t10k"))
    for line in sys.stdin:
        print(train(line, data, test), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
