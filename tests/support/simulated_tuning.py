"""The tuner's decision on made-up times, with noise that the emulator does not have."""

import math
import random

from hccl_bench.tuning.choice import Tuner

GRID = [{"A": "1"}, {"A": "2"}, {"B": "1"}, {"B": "2"}]


def decide(speed, noise=0.0, drift=0.0, seed=0, candidates=GRID, combine=False):
    """Each start of workers is off by `noise`, and takes `drift` longer than the one before."""
    rng, starts = random.Random(seed), []

    def measure(candidate):
        starts.append(candidate)
        level = speed(candidate) * math.exp(rng.gauss(0, noise) + drift * len(starts))
        return {size: size * level * math.exp(rng.gauss(0, noise)) for size in (1, 2, 3, 4)}

    tuner = Tuner(dict.fromkeys((1, 2, 3, 4), 1), measure)
    tuner.run(candidates, combine)
    return tuner, starts


def winners(gain, noise, drift=0.0, seeds=range(200)):
    """The recommendation for each seed, or None. The second candidate has the gain."""
    tuners = (decide(lambda c: 1 - gain * (c == GRID[1]), noise, drift, seed)[0] for seed in seeds)
    return [tuner.winner and tuner.winner.candidate for tuner in tuners]
