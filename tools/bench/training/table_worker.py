"""table_worker.py PEER TABLES ROWS WIDTH IDS is a peer of TableWorker.java, and answers as it does."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from burst import PAUSE_SECONDS

BATCH = 2048
RATE = 0.01
EPSILON = 1e-8
STEPS_IN_A_TURN = 10

# Given a batch's ids, one row for each table, it returns its rows side by side. The second is the
# step, unless the backward pass makes that.
Model = tuple[Callable[[torch.Tensor], torch.Tensor], Callable[[], None]]


def plain(name: str, tables: int, rows: int, width: int) -> Model:
    bags = [
        torch.nn.EmbeddingBag(
            rows, width, mode="sum", sparse=True, _weight=torch.zeros(rows, width)
        )
        for _ in range(tables)
    ]
    weights = [each.weight for each in bags]
    optimizer = (
        torch.optim.SparseAdam(weights, RATE)
        if name == "torch-adam"
        else torch.optim.Adagrad(weights, RATE, eps=EPSILON)
    )
    offsets = torch.arange(BATCH)

    def step() -> None:
        optimizer.step()
        optimizer.zero_grad()

    return lambda ids: torch.cat([bag(each, offsets) for bag, each in zip(bags, ids)], 1), step


def fbgemm(name: str, tables: int, rows: int, width: int) -> Model:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    module = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, width, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)] * tables,
        optimizer=ops.OptimType.EXACT_ROWWISE_ADAGRAD
        if name == "fbgemm-rowwise"
        else ops.OptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=EPSILON,
        bounds_check_mode=ops.BoundsCheckMode.NONE,
    )
    module.init_embedding_weights_uniform(0, 0)
    offsets = torch.arange(tables * BATCH + 1)
    return lambda ids: module(ids.view(-1), offsets), lambda: None


def torchrec(tables: int, rows: int, width: int) -> Model:
    import torchrec as rec
    from torch.distributed.optim import _apply_optimizer_in_backward

    dist.init_process_group("gloo")
    names = [f"t{i}" for i in range(tables)]
    collection = rec.EmbeddingBagCollection(
        [
            rec.EmbeddingBagConfig(
                rows, width, each, feature_names=[each], weight_init_min=0, weight_init_max=0
            )
            for each in names
        ],
        device=torch.device("meta"),
    )
    _apply_optimizer_in_backward(
        torch.optim.Adagrad, collection.parameters(), {"lr": RATE, "eps": EPSILON}
    )
    module = rec.distributed.DistributedModelParallel(collection, device=torch.device("cpu"))
    lengths = torch.ones(tables * BATCH, dtype=torch.int32)

    def forward(ids: torch.Tensor) -> torch.Tensor:
        return module(rec.KeyedJaggedTensor(names, ids.view(-1), lengths=lengths)).values()

    return forward, lambda: None


def main() -> None:
    torch.set_flush_denormal(True)
    name = sys.argv[1]
    tables, rows, width = (int(each) for each in sys.argv[2:5])
    if name == "torchrec":
        forward, step = torchrec(tables, rows, width)
    else:
        forward, step = (fbgemm if name.startswith("fbgemm") else plain)(name, tables, rows, width)
    ids = torch.from_numpy(np.fromfile(sys.argv[5], np.int64)).view(-1, tables, BATCH)
    if dist.is_initialized():
        ids = ids[dist.get_rank() :: dist.get_world_size()]
    batches = itertools.cycle(ids)
    gradient = torch.arange(BATCH * tables * width, dtype=torch.float32).cos_().view(BATCH, -1)

    def train() -> float:
        batch = next(batches)
        start = time.perf_counter()
        forward(batch).backward(gradient)
        step()
        return time.perf_counter() - start

    for _ in sys.stdin:
        millis = 1000 * statistics.median(train() for _ in range(STEPS_IN_A_TURN))
        norm = forward(ids[0]).detach().norm().item()
        time.sleep(PAUSE_SECONDS)
        print(millis, norm, flush=True)


if __name__ == "__main__":
    main()
