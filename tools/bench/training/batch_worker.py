"""The peers of BatchSuite.java: batch_worker.py batch|products MODEL FILE BATCH_SIZE.

It answers as TrainingWorker.java does. With `products`, it repeats only the matrix products and
convolutions of a batch.
"""

import itertools
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from burst import burst
from models import TWINS
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}


class Products(TorchDispatchMode):  # type: ignore[misc]
    """Records those calls, with their arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function.overloadpacket.__name__ in PRODUCTS:
            self.calls.append((function, args, kwargs or {}))
        return function(*args, **(kwargs or {}))

    def repeat(self) -> None:
        with torch.no_grad():
            for function, args, kwargs in self.calls:
                function(*args, **kwargs)


def load(name: str, arrays: dict[str, torch.Tensor]) -> torch.nn.Module:
    if name in TWINS:
        return TWINS[name]([arrays[f"weight{i}"] for i in range(len(arrays) - 2)]).eval()
    from minilm import MiniLm

    return MiniLm()


def main() -> None:
    torch.set_flush_denormal(True)
    mode, name, path, size = sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4])
    arrays = {key: torch.from_numpy(array).clone() for key, array in np.load(path).items()}
    data = list(zip(arrays["inputs"].split(size), arrays["labels"].long().split(size)))[:-1]
    model = load(name, arrays)
    first_loss = functional.cross_entropy(model(data[0][0]), data[0][1]).item()
    optimizer = torch.optim.Adam(model.train().parameters(), lr=0.001, fused=True)
    endless = itertools.cycle(data)

    def batch() -> None:
        x, labels = next(endless)
        functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    work: Callable[[], None] = batch
    if mode == "products":
        with Products() as products:
            batch()
        work = products.repeat

    def timed() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    print(first_loss, flush=True)
    for _ in sys.stdin:
        print(burst(timed), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)


if __name__ == "__main__":
    main()
