"""One turn of a peer that shares its cores with others."""

import statistics
import time
from collections.abc import Callable

BURST_SECONDS = 0.3
# Longer than OpenMP's threads spin.
PAUSE_SECONDS = 0.25


def burst(run: Callable[[], float]) -> float:
    """Repeats `run`, which returns its seconds, and returns the median in milliseconds."""
    times = []
    end = time.perf_counter() + BURST_SECONDS
    while time.perf_counter() < end:
        times.append(run())
    time.sleep(PAUSE_SECONDS)
    return 1000 * statistics.median(times)
