"""Prints cc/accounting/epsilons.txt: the epsilons that Google's dp-accounting gives.

"$(tools/deps/ensure dp-accounting)/bin/python" tools/oracles/write_epsilons.py
"""

import itertools
import logging
import math
import random
from collections.abc import Iterator
from importlib.metadata import version

from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.rdp import RdpAccountant

# A chance, a noise multiplier and a number of rounds.
Rounds = tuple[float, float, int]


def epsilon_of(spent: list[Rounds], delta: float) -> float:
    accountant = RdpAccountant()
    for chance, multiplier, count in spent:
        accountant.compose(PoissonSampledDpEvent(chance, GaussianDpEvent(multiplier)), count)
    return float(accountant.get_epsilon(delta))


def cases() -> Iterator[tuple[list[Rounds], float]]:
    """Yields a grid, and then seeded histories of one to four kinds of round."""
    grid = itertools.product((1e-6, 1e-4, 0.01, 0.2, 0.5, 0.9, 1), (0.3, 0.7, 1.5, 8, 100))
    for (chance, multiplier), count in itertools.product(grid, (1, 300, 100_000)):
        for delta in (1e-3, 1e-12):
            yield [(chance, multiplier, count)], delta

    generator = random.Random(1)

    def draw(low: float, high: float) -> float:
        return float(f"{math.exp(generator.uniform(math.log(low), math.log(high))):.3g}")

    for case in range(120):
        kinds = range(1 + case % 4)
        spent = [(draw(1e-6, 1), draw(0.3, 100), round(draw(1, 1e5))) for _ in kinds]
        yield spent, draw(1e-12, 1e-3)


def main() -> None:
    # The oracle warns about each order that it leaves out.
    logging.disable(logging.WARNING)
    print(f"# From dp-accounting {version('dp-accounting')}, by tools/oracles/write_epsilons.py.")
    print("# Epsilon, delta, and then a chance, multiplier and count for each kind of round.")
    for spent, delta in cases():
        print(f"{epsilon_of(spent, delta):.10g}", delta, *itertools.chain(*spent))


if __name__ == "__main__":
    main()
