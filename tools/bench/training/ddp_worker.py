"""The peer of `cluster_worker train|pace FOLDER`: the same training in DistributedDataParallel.

Each line of input is "HOOK RATE SEED", where the hook is plain, fp16 or powersgd:RANK.
"""

import gzip
import itertools
import math
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

WIDTHS = (784, 1024, 512, 10)
BATCH = 256
EPOCHS = 4
TEST_EVERY = 20
TARGET = 0.85
PACED_STEPS = 9

Images = tuple[torch.Tensor, torch.Tensor]


def read_images(folder: Path, part: str) -> Images:
    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())

    return read("images-idx3", 16).view(-1, WIDTHS[0]) / 255, read("labels-idx1", 8).long()


def new_model(generator: torch.Generator) -> nn.Module:
    """Draws the weights that perceptron.cc does."""
    layers = []
    for inputs, outputs in itertools.pairwise(WIDTHS):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        for each in layers[-2].parameters():
            each.detach().uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)
    return nn.Sequential(*layers[:-1])


def distribute(model: nn.Module, hook: str) -> nn.Module:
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


def train(line: str, paced: bool, data: Images, test: Images) -> str:
    hook, rate, seed = line.split()
    generator = torch.Generator().manual_seed(int(seed))
    model = new_model(generator)
    wrapped = distribute(model, hook)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    share = BATCH // dist.get_world_size()
    in_epoch = len(data[1]) // BATCH
    times = []
    dist.barrier()
    for step in range(PACED_STEPS if paced else EPOCHS * in_epoch):
        start = time.perf_counter()
        if step % in_epoch == 0:
            order = torch.randperm(len(data[1]), generator=generator)
        rows = order.narrow(0, step % in_epoch * BATCH + dist.get_rank() * share, share)
        output = wrapped(data[0].index_select(0, rows))
        nn.functional.cross_entropy(output, data[1].index_select(0, rows)).backward()
        decay = (1 + math.cos(math.pi * step / (EPOCHS * in_epoch))) / 2
        optimizer.param_groups[0]["lr"] = float(rate) * decay
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
        if (step + 1) % TEST_EVERY == 0:
            reached = torch.tensor(dist.get_rank() == 0 and accuracy(model, test) >= TARGET).int()
            dist.all_reduce(reached)
            if reached:
                break
    return f"{sum(times)} {accuracy(model, test)} {len(times)} {1000 * statistics.median(times)}"


def main() -> None:
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo")
    data, test = (read_images(Path(sys.argv[2]), part) for part in ("train", "t10k"))
    for line in sys.stdin:
        print(train(line, sys.argv[1] == "pace", data, test), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
