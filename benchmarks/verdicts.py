"""How often compare's statistics are right, on made-up curves. It counts and does not time, so any machine will do.

A curve has 16 sizes. Every sample has log-normal noise and, with spikes, a 4% chance of being 1.6 times too slow.
A row is one sample, as in an imported log or a database, or the median of nine with its interval, as in a run.
A broad slowdown makes every curve, or half of them, 1.5 times slower, by turns.
"""

import argparse
import itertools

import numpy as np
from common import state

from hccl_bench.regression.compare.changes import judge
from hccl_bench.regression.compare.noise import Pair, Time
from hccl_bench.timing.estimate import estimate

SIZES = [8192 << power for power in range(16)]
ROUNDS = 9
THRESHOLD = 0.1
# Which of the sorted rounds the product takes as a row's time and as the ends of its interval.
_RANKS = estimate([[rank] for rank in range(ROUNDS)])


def measure(rng: np.random.Generator, curves: int, noise: float, spikes: bool, intervals: bool) -> list[list[Time]]:
    shape = (curves, len(SIZES), ROUNDS if intervals else 1)
    samples = (30 + np.array(SIZES)[:, None] / 5e4) * rng.lognormal(0, noise, shape)
    if spikes:
        samples *= np.where(rng.random(shape) < 0.04, 1.6, 1)
    if not intervals:
        return [list(map(Time, curve)) for curve in samples[..., 0].tolist()]
    samples.sort()
    low, value, high = (samples[..., rank] for rank in (_RANKS.low, _RANKS.value, _RANKS.high))
    return [list(map(Time, *curve)) for curve in zip(value.tolist(), ((high - low) / 2 / value).tolist(), strict=True)]


def paired(base: list[Time], new: list[Time], factor: float = 1.0, only: int | None = None) -> dict[int, Pair]:
    return {
        size: Pair([old], [Time(fresh.value * (factor if only in (None, size) else 1), fresh.uncertainty)])
        for size, old, fresh in zip(SIZES, base, new, strict=True)
    }


def slower(curves: list[dict[int, Pair]]) -> list[bool]:
    return [judgement.finding.verdict == "slower" for judgement in judge(curves, THRESHOLD)]


def trial(seed: int, curves: int, noise: float, spikes: bool, intervals: bool) -> tuple[bool, ...]:
    """Returns whether unchanged curves gave an alarm or a doubt, and whether each kind of slowdown was caught."""
    rng = np.random.default_rng([seed, curves, round(noise * 100), spikes, intervals])
    base, new = (measure(rng, curves, noise, spikes, intervals) for _ in range(2))
    unchanged = list(map(paired, base, new))
    one_slow = [paired(base[0], new[0], 1.3), *unchanged[1:]]
    count = curves if seed % 2 else (curves + 1) // 2
    broad = [paired(base[index], new[index], 1.5) for index in range(count)] + unchanged[count:]
    quiet = judge(unchanged, THRESHOLD)
    alarm, doubt = any(each.finding.verdict == "slower" for each in quiet), any(each.suspect for each in quiet)
    strict_doubt = any(each.suspect for each in judge(unchanged, THRESHOLD, strict=True))
    one_size = judge(
        [paired(*sides, 1.2, only=SIZES[seed % len(SIZES)]) for sides in zip(base, new, strict=True)], THRESHOLD
    )
    one_size_passed = not any(each.suspect or each.finding.verdict == "slower" for each in one_size)
    return alarm, doubt, strict_doubt, slower(one_slow)[0], any(slower(broad)[:count]), one_size_passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--curves", type=int, nargs="+", default=[1, 8, 100])
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for intervals, curves, noise, spikes in itertools.product(
        (False, True), options.curves, (0.03, 0.08), (False, True)
    ):
        trials = [trial(seed, curves, noise, spikes, intervals) for seed in seeds]
        alarms, doubts, strict_doubts, caught, broad, one_size_passed = 100 * np.mean(trials, axis=0)
        rows = "intervals" if intervals else "one sample"
        print(f"{rows}, curves: {curves}, noise {noise:.0%}, {'with' if spikes else 'no'} spikes")
        state("  % false alarms", alarms, at_most=2)
        state("  % of unchanged pairs called 'Inconclusive'", doubts)
        state("  % of unchanged pairs that --strict fails", strict_doubts)
        state("  % called 'No regression' with one size 20% slower in every curve", one_size_passed)
        state("  % of 30% slowdowns of one curve caught", caught, at_least=95)
        state("  % of broad slowdowns caught", broad, at_least=100)


if __name__ == "__main__":
    main()
