"""Times Adam's step in Gradwire and in PyTorch, which take turns on one device."""

import math
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

# A step reads the gradient, the weight and two moments, and writes all four.
BYTES_FOR_EACH = 8 * 4
WARM_UP_TURNS = 2

WIDE = [784 * 4096, 4096, 4096 * 3328, 3328, 3328 * 10, 10]
GPT2_LAYER = [768] * 6 + [768 * 2304, 2304, 768 * 768, 768 * 3072, 3072, 3072 * 768]
GPT2 = [50257 * 768, 1024 * 768] + GPT2_LAYER * 12 + [768, 768]


@dataclass(frozen=True)
class Case:
    name: str
    sizes: list[int]
    target: float
    # The share of a copy's bandwidth that is asked for.
    target_share: float | None = None
    # Above 0, both sides clip, and Gradwire checks for NaNs.
    max_norm: float = 0


CASES = [
    Case("gpu/adam/wide", WIDE, 1.15, 0.85),
    Case("gpu/adam/gpt2", GPT2, 1.15, 0.85),
    Case("gpu/adam/deep", [1024] * 1000, 5),
    Case("gpu/adam/gpt2-clipped", GPT2, 1.5, max_norm=1),
]


@dataclass(frozen=True)
class Timing:
    """Medians over the turns."""

    milliseconds: float
    peer_milliseconds: float
    times_faster: float
    share_of_copy: float


@dataclass(frozen=True)
class Bench:
    worker: Path
    device: str
    turns: int
    # They are queued one after another, so that the wait for the device counts for little.
    steps: int

    def run(
        self, case: Case, sides: Mapping[str, Mapping[str, str]], deadline: float
    ) -> dict[str, Timing]:
        """Times a worker in each of these environments. Raises if one fails, or disagrees with the peer."""
        peer = self._peer(case)
        source = torch.ones(sum(case.sizes) * BYTES_FOR_EACH // 8, device=self.device)
        target = torch.empty_like(source)
        seconds = str(max(1, deadline - time.monotonic()))
        command = ["timeout", "--signal=KILL", seconds, str(self.worker), self.device]
        command += map(str, [case.max_norm, self.steps, *case.sizes])
        rows: dict[str, list[tuple[float, float, float, float]]] = {side: [] for side in sides}
        with ExitStack() as stack:
            workers = {
                side: stack.enter_context(
                    subprocess.Popen(
                        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
                    )
                )
                for side, env in sides.items()
            }
            for _ in range(WARM_UP_TURNS + self.turns):
                theirs, expected = peer()
                copy = self._time(lambda: target.copy_(source))
                for side, worker in workers.items():
                    ours, mean = _ask(worker)
                    if not math.isclose(mean, expected, rel_tol=1e-3):
                        raise RuntimeError(f"{side} has weights of {mean}, and PyTorch {expected}")
                    rows[side].append((ours, theirs, theirs / ours, copy / ours))
        return {
            side: Timing(*map(statistics.median, zip(*turns[WARM_UP_TURNS:])))
            for side, turns in rows.items()
        }

    def _peer(self, case: Case) -> Callable[[], tuple[float, float]]:
        weights = [torch.zeros(size, device=self.device, requires_grad=True) for size in case.sizes]
        # The two add epsilon at different places, which one this small hides.
        adam = torch.optim.Adam(weights, lr=0.001, eps=1e-15, fused=True)

        def step() -> None:
            if case.max_norm > 0:
                torch.nn.utils.clip_grad_norm_(weights, case.max_norm, foreach=True)
            adam.step()
            adam.zero_grad(set_to_none=False)

        def turn() -> tuple[float, float]:
            for weight in weights:
                weight.grad = torch.linspace(1, 2, weight.numel(), device=self.device)
            return self._time(step), weights[-1].mean().item()

        return turn

    def _time(self, work: Callable[[], object]) -> float:
        synchronize = torch.get_device_module(self.device).synchronize
        synchronize()
        start = time.perf_counter()
        for _ in range(self.steps):
            work()
        synchronize()
        return (time.perf_counter() - start) * 1000 / self.steps


def _ask(worker: "subprocess.Popen[bytes]") -> tuple[float, float]:
    assert worker.stdin and worker.stdout
    worker.stdin.write(b"\n")
    answer = worker.stdout.readline().split()
    if not answer:
        raise RuntimeError(f"the worker ended with status {worker.wait()}")
    return float(answer[0]), float(answer[1])
