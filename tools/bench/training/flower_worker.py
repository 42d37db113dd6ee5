"""The peer of `federated_worker aggregate`: Flower's aggregate_inplace on the same replies."""

import os
import sys
import time

import numpy as np

REPLIES = 50
TENSORS = 10
WIDTH = 1024


def main() -> None:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
    from flwr.server.strategy.aggregate import aggregate_inplace

    indices = np.arange(WIDTH * WIDTH, dtype=np.float32).reshape(WIDTH, WIDTH)
    results = []
    for client in range(REPLIES):
        arrays = [(indices + client * (tensor + 1)) % 97 for tensor in range(TENSORS)]
        reply = FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), client + 1, {})
        results.append((None, reply))
    for _ in sys.stdin:
        start = time.perf_counter()
        mean = aggregate_inplace(results)
        took = time.perf_counter() - start
        print(1000 * took, mean[-1][0, :50].sum(), flush=True)


if __name__ == "__main__":
    main()
