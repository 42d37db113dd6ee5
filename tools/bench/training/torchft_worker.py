"""The peer of FailoverWorker.java: the same training in torchft, on Gloo.

    torchft_worker.py SETTINGS               The lighthouse, which answers with its port.
    torchft_worker.py SETTINGS PORT FOLDER   A replica group of one process.

SETTINGS is tuned or default. A replica reports its steps as FailoverWorker.java does.
torchft listens on every address, so Lighthouse.java runs all these in a network namespace.
"""

import itertools
import logging
import os
import sys
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torchft
from ddp_worker import BATCH, new_model, read_images
from torchft.coordination import LighthouseServer

LOOPBACK = "127.0.0.1"
WORKERS = 4


@dataclass(frozen=True)
class Settings:
    """Times are in milliseconds. The defaults are those of torchft and its lighthouse's command."""

    heartbeat_interval: int = 100
    heartbeat_timeout: int = 5000
    quorum_tick: int = 100
    join_timeout: int = 60000
    group_timeout: int = 60000
    async_quorum: bool = True
    # Only the dead replica's neighbours in Gloo's ring see an error. Unless they then close their
    # connections, the others wait for the group's timeout.
    abort_on_error: bool = False


SETTINGS = {
    "default": Settings(),
    # With a timeout of 25 ms, torchft dropped live replicas on a busy machine.
    "tuned": Settings(
        heartbeat_interval=10, heartbeat_timeout=50, quorum_tick=5, abort_on_error=True
    ),
}


def serve_lighthouse(settings: Settings) -> None:
    lighthouse = LighthouseServer(
        bind=f"{LOOPBACK}:0",
        min_replicas=WORKERS - 1,
        join_timeout_ms=settings.join_timeout,
        quorum_tick_ms=settings.quorum_tick,
        heartbeat_timeout_ms=settings.heartbeat_timeout,
    )
    print(lighthouse.address().rpartition(":")[2], flush=True)
    sys.stdin.read()
    lighthouse.shutdown()


def flat_gradients(model: torch.nn.Module) -> torch.Tensor:
    """Makes the gradients views of one tensor, so that a step needs one all-reduce."""
    sizes = [each.numel() for each in model.parameters()]
    gradients = torch.zeros(sum(sizes))
    for parameter, part in zip(model.parameters(), gradients.split(sizes)):
        parameter.grad = part.view_as(parameter)
    return gradients


def train(settings: Settings, lighthouse_port: int, folder: Path) -> None:
    rank = int(os.environ["RANK"])
    images, labels = read_images(folder, "train")
    model = new_model(torch.Generator().manual_seed(1))
    adam = torch.optim.Adam(model.parameters(), lr=0.001, fused=True)

    def load(state: dict[str, Any]) -> None:
        model.load_state_dict(state["model"])
        adam.load_state_dict(state["adam"])

    store = dist.TCPStore(LOOPBACK, 0, is_master=True, wait_for_workers=False)
    group = torchft.ProcessGroupGloo(timedelta(milliseconds=settings.group_timeout))
    manager = torchft.Manager(
        group,
        load,
        lambda: {"model": model.state_dict(), "adam": adam.state_dict()},
        min_replica_size=WORKERS - 1,
        use_async_quorum=settings.async_quorum,
        rank=0,
        world_size=1,
        store_addr=LOOPBACK,
        store_port=store.port,
        lighthouse_addr=f"http://{LOOPBACK}:{lighthouse_port}",
        replica_id=str(rank),
        hostname=LOOPBACK,
        heartbeat_interval=timedelta(milliseconds=settings.heartbeat_interval),
        init_sync=False,
    )
    # Not torchft's DistributedDataParallel, whose hook fails an assertion when Gloo loses a peer.
    gradients = flat_gradients(model)
    share = BATCH // WORKERS
    for first in itertools.cycle(range(rank * share, len(labels) // BATCH * BATCH, BATCH)):
        manager.start_quorum()
        gradients.zero_()
        output = model(images[first : first + share])
        torch.nn.functional.cross_entropy(output, labels[first : first + share]).backward()
        manager.allreduce(gradients).wait()
        if manager.should_commit():
            adam.step()
            print(manager.current_step(), time.monotonic_ns(), flush=True)
        elif settings.abort_on_error:
            group.abort()


def main() -> None:
    torch.set_flush_denormal(True)
    logging.disable(logging.ERROR)
    settings = SETTINGS[sys.argv[1]]
    if len(sys.argv) == 2:
        serve_lighthouse(settings)
    else:
        train(settings, int(sys.argv[2]), Path(sys.argv[3]))


if __name__ == "__main__":
    main()
