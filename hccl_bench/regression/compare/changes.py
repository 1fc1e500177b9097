"""Tests whether curves of times changed by more than a threshold, or stayed within it. It works on plain numbers.

A *change* is the logarithm of new time over base time. A *stretch* is some neighbouring sizes of one curve.
docs/statistics.md has the methods and the constants.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median, stdev

from hccl_bench.regression.compare.noise import (
    EQUIVALENCE_ALPHA,
    LEAST_NOISE,
    Pair,
    between_run_error,
    shows_scatter,
    standard_errors,
)

ALPHA = 0.02  # the chance, over all curves together, that noise alone makes one slower
_SPIKES = 0.05  # the share of single samples that are taken to be up to twice too slow; larger spikes are rarer
_SPIKES_WITH_INTERVALS = 1e-12  # a median of rounds does not spike
_BETWEEN_RUN_Z = 2.5
_OUTLYING_Z = 3.0
_EQUIVALENCE_Z = NormalDist().inv_cdf(1 - EQUIVALENCE_ALPHA)
_ALWAYS_LARGE = math.log(1.5)


@dataclass(frozen=True)
class Stretch:
    places: range  # in its curve
    change: float
    verdict: str  # same, slower, faster or unsure

    @property
    def ratio(self) -> float:
        return math.exp(self.change)


@dataclass
class Judgement:
    finding: Stretch  # the curve's verdict, and the sizes that it is about
    cases: list[str]  # the verdict on each size
    suspect: Stretch | None = None  # a slowdown that could be neither confirmed nor ruled out


def judge(curves: Sequence[Mapping[int, Pair]], threshold: float, strict: bool = False) -> list[Judgement]:
    """Judges each curve, which maps rising sizes to their times. `threshold` is a fraction.

    Give all the curves of one decision in one call, since the margins grow with their number.
    With `strict`, every size that was measured beyond the threshold is a suspect, even if noise can explain it. So is
    a size that rose by over half of it, and whose own intervals do not rule out twice the threshold.
    """
    if not curves:
        return []
    pairs = [list(curve.values()) for curve in curves]
    rules = _Rules(math.log1p(threshold), len(curves), sum(map(len, curves)))
    tested = [_Curve(curve, noise, rules) for curve, noise in zip(pairs, standard_errors(pairs), strict=True)]
    by_size: dict[int, list[_Case]] = {}
    for curve, each in zip(curves, tested, strict=True):
        for place, size in enumerate(curve):
            by_size.setdefault(size, []).append((each, place))
    noise_known = any(map(shows_scatter, pairs))
    for cases in by_size.values():
        # A curve that is alone has no others to show that a slow size is only noise.
        _mark_one_size(cases, rules.limit, len(by_size), noise_known, strict or len(curves) == 1)
    for each in tested if strict else ():
        each.unexplained += each.imprecise_rises()
    return [each.judgement() for each in tested]


class _Rules:
    def __init__(self, limit: float, curves: int, cases: int) -> None:
        self.limit = limit
        # A change must pass the threshold by z standard errors. A whole curve's z can grow slowly with the number
        # of curves, since the likelihood ratio has the full Bonferroni correction.
        self.curve_z = NormalDist().inv_cdf(1 - ALPHA / math.sqrt(curves))
        self.stretch_z = NormalDist().inv_cdf(1 - ALPHA / 4 / cases)
        self.curve_log_ratio = math.log(curves / ALPHA)
        self.stretch_log_ratio = math.log(cases / ALPHA)


class _Curve:
    def __init__(self, pairs: list[Pair], noise: list[float], rules: _Rules) -> None:
        self.pairs, self.noise, self.rules = pairs, noise, rules
        self.changes = [pair.change for pair in pairs]
        self.middle = median(self.changes)
        self.repeated = len(pairs[0].base) > 1 or len(pairs[0].new) > 1
        self.weights = [error**-2 for error in noise]
        # These places are found by looking at the same size in all curves.
        self.slower_with_others: list[int] = []
        self.unexplained: list[int] = []  # they may be beyond the threshold, and noise is no excuse for them

    def judgement(self) -> Judgement:
        """Judges the curve and each of its sizes."""
        limit, whole = self.rules.limit, self._test(range(len(self.pairs)))
        parts = [self._test(places) for places in self._candidates() if self._may_matter(places)]
        parts += [Stretch(range(at, at + 1), self.changes[at], "slower") for at in self.slower_with_others]
        cases = ["same" if self._equivalent(range(at, at + 1), by) else "unsure" for at, by in enumerate(self.changes)]
        finding = whole
        for verdict, sign in (("faster", -1), ("slower", 1)):
            if found := [stretch for stretch in (whole, *parts) if stretch.verdict == verdict]:
                finding = max(found, key=self._prominence)
                for place in {place for stretch in found for place in stretch.places}:
                    if sign * self.changes[place] > limit:
                        cases[place] = verdict
        if finding.verdict == "slower":
            return Judgement(finding, cases)
        doubts = [part for part in parts if part.verdict == "unsure" and self._suspicious(part)]
        doubts += [Stretch(range(at, at + 1), self.changes[at], "unsure") for at in self.unexplained]
        if whole.verdict == "unsure" and whole.change + self._margin_of_error(whole.places) > limit:
            doubts.append(whole)
        suspect = max(doubts, key=self._prominence, default=None)
        return Judgement(suspect or finding, cases, suspect)

    def imprecise_rises(self) -> list[int]:
        """Returns the places that are slower by over half the threshold, and that may be so by twice the threshold."""
        return [
            at
            for at, change in enumerate(self.changes)
            if self.rules.limit / 2 < change <= self.rules.limit
            and self.pairs[at].has_intervals
            and change + self._margin_of_error(range(at, at + 1)) > 2 * self.rules.limit
        ]

    def stands_out(self, place: int) -> bool:
        change = self.changes[place]
        if change <= self.rules.limit + _OUTLYING_Z * self.noise[place]:
            return False
        return change > _BETWEEN_RUN_Z * between_run_error([self.pairs[place]])

    def _suspicious(self, part: Stretch) -> bool:
        """Says whether an unconfirmed slowdown of some sizes is large, or is too clear to be noise alone."""
        limit, clear = self.rules.limit, self.rules.stretch_z * self._standard_error(part.places)
        return part.change > 2 * limit or (self._testable(part.places) and part.change > max(limit, clear))

    def _testable(self, places: range) -> bool:
        """A single sample cannot be tested, because it may always be a spike."""
        return len(places) > 1 or self.pairs[places.start].has_intervals

    def _margin_of_error(self, places: range) -> float:
        between_runs = between_run_error(self.pairs[places.start : places.stop]) if self.repeated else 0.0
        return _EQUIVALENCE_Z * math.hypot(self._standard_error(places), between_runs)

    def _equivalent(self, places: range, change: float) -> bool:
        """Says whether the change is shown to be within the threshold, by two one-sided tests."""
        return abs(change) + self._margin_of_error(places) <= self.rules.limit

    def _candidates(self) -> list[range]:
        """Returns every run of sizes beyond the threshold, or beyond its doublings, in either direction."""
        changes = self.changes
        # The median of three bridges a size at which the other side spiked.
        inner = [sorted(three)[1] for three in zip(changes, changes[1:], changes[2:], strict=False)]
        found = {range(at, at + 1) for at, change in enumerate(changes) if abs(change) > self.rules.limit}
        for values in (changes, [changes[0], *inner, changes[-1]] if inner else changes):
            for signed in (values, [-value for value in values]):
                level, highest = max(self.rules.limit, 1e-3), max(signed)
                while level < highest:
                    found.update(_runs_above(signed, level))
                    level *= 2
        found.discard(range(len(changes)))
        return sorted(found, key=lambda places: (places.start, places.stop))

    def _may_matter(self, places: range) -> bool:
        size = abs(sum(self.changes[places.start : places.stop])) / len(places)
        return size > self.rules.limit and size > min(_OUTLYING_Z * self._standard_error(places), _ALWAYS_LARGE)

    def _prominence(self, stretch: Stretch) -> float:
        """Ranks stretches by their change and their length, as a CUSUM statistic does."""
        return abs(sum(self.changes[place] for place in stretch.places)) / math.sqrt(len(stretch.places))

    def _standard_error(self, places: range) -> float:
        return 1 / math.sqrt(sum(self.weights[places.start : places.stop]))

    def _test(self, places: range) -> Stretch:
        rules, change = self.rules, self._winsorised_mean(places)
        if abs(change) <= rules.limit:
            return Stretch(places, change, "same" if self._equivalent(places, change) else "unsure")
        # A part of a curve was picked for looking changed, so it must clear more than the whole.
        whole = len(places) == len(self.pairs) > 1
        margin = rules.curve_z if whole else rules.stretch_z
        # Where the curve as a whole moved the other way, that hides some of a part's change.
        hidden = min(max(-math.copysign(1, change) * self.middle, 0), rules.limit)
        confirmed = (
            self._testable(places)
            and abs(change) + hidden > rules.limit + margin * self._standard_error(places)
            and self._log_likelihood_ratio(places, change)
            > (rules.curve_log_ratio if whole else rules.stretch_log_ratio)
            and abs(change) > _BETWEEN_RUN_Z * between_run_error(self.pairs[places.start : places.stop])
        )
        if not confirmed:
            return Stretch(places, change, "unsure")
        return Stretch(places, change, "slower" if change > 0 else "faster")

    def _winsorised_mean(self, places: range) -> float:
        """Returns the inverse-variance mean, with each size clipped to two standard errors from the median."""
        middle = median(self.changes[places.start : places.stop])
        pull = 0.0
        for place in places:
            reach = 2 * self.noise[place]
            pull += self.weights[place] * max(-reach, min(self.changes[place] - middle, reach))
        return middle + pull * self._standard_error(places) ** 2

    def _log_likelihood_ratio(self, places: range, change: float) -> float:
        """Returns the log likelihood ratio of this change against none.

        Each sample may be a spike (a mixture model), so one size adds at most -log of the chance of a spike.
        """
        total = 0.0
        for place in places:
            exponent = change * (self.changes[place] - change / 2) * self.weights[place]
            odds, spike = math.exp(max(-50, min(exponent, 50))), _spike_chance(self.pairs[place], change)
            total += math.log((spike + odds) / (1 + spike * odds))
        return total


def _spike_chance(pair: Pair, change: float) -> float:
    if pair.has_intervals:
        return _SPIKES_WITH_INTERVALS
    runs = sum(time is not None for time in (pair.new if change > 0 else pair.base))
    chance = 2 * _SPIKES if runs == 2 else _SPIKES  # the median of two follows a spike in either
    return chance * math.pow(min(1.0, 2 / math.exp(abs(change))), 2.5)


def _runs_above(values: list[float], level: float) -> Iterator[range]:
    start = None
    for place, value in enumerate([*values, level]):
        if value > level and start is None:
            start = place
        elif value <= level and start is not None:
            yield range(start, place)
            start = None


_Case = tuple[_Curve, int]  # a curve, and the place of one size in it


def _mark_one_size(cases: list[_Case], limit: float, sizes: int, noise_known: bool, strict: bool) -> None:
    """Looks at one size in all the curves that have it, and marks where it is slower or may be."""
    beyond = [(curve, place) for curve, place in cases if curve.changes[place] > limit]
    in_most = len(beyond) > max(len(cases) // 2, 1)
    confirmed = beyond if in_most and _slower_on_average(cases, limit, sizes) else _outliers_in_many(cases, sizes)
    for curve, place in confirmed:
        curve.slower_with_others.append(place)
    for curve, place in beyond:
        noise_assumed = not (noise_known or curve.pairs[place].has_intervals)
        clear_and_alone = len(cases) == 1 and curve.changes[place] > _OUTLYING_Z * curve.noise[place]
        if strict or in_most or noise_assumed or clear_and_alone:
            curve.unexplained.append(place)


def _slower_on_average(cases: list[_Case], limit: float, sizes: int) -> bool:
    """Says whether one size is beyond the threshold over all curves, by a t test in which each curve is a sample."""
    from scipy.special import stdtrit  # it loads slowly, and most comparisons never get here

    changes, pairs = [curve.changes[place] for curve, place in cases], [curve.pairs[place] for curve, place in cases]
    noise = max(stdev(changes), median(pair.interval_noise for pair in pairs), LEAST_NOISE)
    margin = -stdtrit(len(cases) - 1, ALPHA / 4 / sizes) * noise / math.sqrt(len(cases))
    drift = median(between_run_error([pair]) for pair in pairs)
    return bool(fmean(changes) > max(limit + margin, _BETWEEN_RUN_Z * drift))


def _outliers_in_many(cases: list[_Case], sizes: int) -> list[_Case]:
    """Returns the curves in which one size stands out, if they are more than spikes can explain."""
    outliers = [(curve, place) for curve, place in cases if curve.stands_out(place)]
    too_many = _chernoff_exponent(len(outliers), len(cases), 2 * _SPIKES) > math.log(10 * sizes / ALPHA)
    return outliers if too_many else []


def _chernoff_exponent(hits: int, trials: int, chance: float) -> float:
    """Returns a lower bound on -log of the binomial probability of so many hits or more."""
    share = hits / trials
    if share <= chance:
        return 0.0
    misses = (trials - hits) * math.log((1 - share) / (1 - chance)) if hits < trials else 0.0
    return hits * math.log(share / chance) + misses
