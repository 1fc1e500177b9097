"""The statistics behind compare, on plain numbers."""

import random

import pytest

from hccl_bench.regression.compare.changes import judge
from hccl_bench.regression.compare.noise import Pair, Time

FLAT = [1] * 16
BOTH_KINDS = pytest.mark.parametrize("uncertainty", [None, 0.05])


def curve(ratios, rng, noise=0.03, uncertainty=None, spikes=0.0):
    def time(value):
        return [Time(value * rng.lognormvariate(0, noise) * (1.6 if rng.random() < spikes else 1), uncertainty)]

    return {size: Pair(time(100), time(100 * ratio)) for size, ratio in enumerate(ratios)}


def verdicts(curves):
    return [judgement.finding.verdict for judgement in judge(curves, 0.1)]


@BOTH_KINDS
@pytest.mark.parametrize("slowed", [1, 4, 8])
@pytest.mark.parametrize("factor", [1.5, 10])
def test_a_slowdown_fails_however_many_curves_share_it(slowed, factor, uncertainty):
    rng = random.Random(slowed)
    noise = 0.025  # as the intervals say
    curves = [curve([factor if index < slowed else 1] * 16, rng, noise, uncertainty) for index in range(8)]
    assert verdicts(curves) == ["slower"] * slowed + ["same"] * (8 - slowed)


@BOTH_KINDS
@pytest.mark.parametrize("places", [range(4), range(6, 10), range(12, 16)])
@pytest.mark.parametrize("elsewhere", [1, 0.5])
def test_a_slowdown_of_some_sizes_is_found_and_placed(places, elsewhere, uncertainty):
    ratios = [1.5 if place in places else elsewhere for place in range(16)]
    (judgement,) = judge([curve(ratios, random.Random(1), uncertainty=uncertainty)], 0.1)
    assert (judgement.finding.verdict, judgement.finding.places) == ("slower", places)
    assert judgement.finding.ratio == pytest.approx(1.5, rel=0.06)


@BOTH_KINDS
@pytest.mark.parametrize(
    "ratios",
    [[1, 10, 10], [1, 1, 1, 3, 3, 3], [1.3**size for size in range(10)], [1, 1, 10, 10] * 4, [1] * 14 + [5, 5]],
)
def test_the_shape_of_a_slowdown_is_not_taken_for_noise(ratios, uncertainty):
    assert verdicts([curve(ratios, random.Random(0), uncertainty=uncertainty)]) == ["slower"]


@pytest.mark.parametrize("ratios", [[10], [*FLAT, 10], [*FLAT, 1.6, *FLAT]])
def test_a_lone_size_needs_an_interval_or_other_curves(ratios):
    rng = random.Random(0)
    (lone,) = judge([curve(ratios, rng)], 0.1)
    assert lone.finding.verdict == "unsure" and lone.suspect.ratio > 1.4
    assert verdicts([curve(ratios, rng, uncertainty=0.05)]) == ["slower"]
    assert set(verdicts([curve(ratios, rng) for _ in range(8)])) == {"slower"}


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("noise", [0.03, 0.08])
def test_spikes_rarely_alarm_and_rarely_hide_a_slowdown(count, noise):
    rng = random.Random(count)
    alarms = caught = 0
    for _ in range(100):
        curves = [curve(FLAT, rng, noise, spikes=0.04) for _ in range(count)]
        alarms += "slower" in verdicts(curves)
        caught += verdicts([curve([1.3] * 16, rng, noise, spikes=0.04), *curves[1:]])[0] == "slower"
    assert alarms <= 2 and caught >= 94


def test_wide_intervals_and_runs_that_disagree_leave_a_suspect():
    wide = curve([2, 2], random.Random(0), uncertainty=2)
    drifting = {size: Pair([Time(70, 0.01), Time(130, 0.01)], [Time(130, 0.01)]) for size in range(16)}
    for judgement in judge([wide, drifting], 0.1):
        assert judgement.finding.verdict == "unsure" and judgement.suspect


@BOTH_KINDS
def test_a_gain_is_faster_and_no_suspect(uncertainty):
    (judgement,) = judge([curve([0.5] * 16, random.Random(0), uncertainty=uncertainty)], 0.1)
    assert (judgement.finding.verdict, judgement.suspect, set(judgement.cases)) == ("faster", None, {"faster"})


@pytest.mark.parametrize(
    ("ratio", "uncertainty", "verdict", "suspect"),
    [
        (1.0, 0.02, "same", False),
        (1.0, 0.4, "unsure", True),
        (1.09, 0.04, "unsure", True),
        (0.92, 0.04, "unsure", False),
    ],
)
def test_same_must_be_shown(ratio, uncertainty, verdict, suspect):
    (judgement,) = judge([curve([ratio] * 3, random.Random(0), 0, uncertainty)], 0.1)
    assert (judgement.finding.verdict, bool(judgement.suspect), set(judgement.cases)) == (verdict, suspect, {verdict})


@BOTH_KINDS
@pytest.mark.parametrize("ratios", [[0.8, 0.8, 0.9, 1.16], [1, 1.16, 1], [*FLAT, 1.16]])
def test_one_size_that_is_slower_in_every_curve_is_a_regression(ratios, uncertainty):
    rng = random.Random(0)
    judgements = judge([curve(ratios, rng, 0.005, uncertainty) for _ in range(12)], 0.1)
    place = ratios.index(1.16)
    assert {(each.finding.verdict, each.finding.places) for each in judgements} == {("slower", range(place, place + 1))}


@pytest.mark.parametrize("seed", range(40))
def test_a_measured_slowdown_never_passes_if_all_curves_share_it_or_the_test_is_strict(seed):
    rng = random.Random(seed)
    sizes, uncertainty = rng.choice([1, 3, 5, 16]), rng.choice([None, 0.02, 0.3])
    level, place = rng.choice([0.6, 1]), rng.randrange(sizes)
    curves = [curve([level] * sizes, rng, 0.08, uncertainty) for _ in range(rng.choice([1, 2, 5, 12]))]
    for slowed, strict in ((curves[:1], True), (curves, False)):
        for each in slowed:
            each[place] = Pair([Time(100, uncertainty)], [Time(rng.uniform(110.1, 125), uncertainty)])
        judgements = judge(curves, 0.1, strict)[: len(slowed)]
        assert all(each.suspect or each.finding.verdict == "slower" for each in judgements)


def test_strict_does_not_pass_a_rise_whose_interval_reaches_beyond_the_threshold():
    curves = [curve([1] * 16, random.Random(seed), 0.002, 0.01) for seed in range(3)]
    curves[0][5] = Pair([Time(100, 0.01)], [Time(108, 0.3)])
    assert not any(each.suspect for each in judge(curves, 0.1))
    assert [each.suspect and each.suspect.places for each in judge(curves, 0.1, True)] == [range(5, 6), None, None]


def test_noise_that_is_only_assumed_excuses_no_slowdown():
    (judgement,) = judge([curve([0.9, 0.9, 0.9, 1.16], random.Random(0), 0)], 0.1)
    assert judgement.suspect.places == range(3, 4)


def test_one_size_that_is_clearly_slower_in_the_only_curve_is_a_suspect():
    (judgement,) = judge([curve([*FLAT, 1.16], random.Random(0), 0.005)], 0.1)
    assert judgement.suspect.places == range(16, 17)


def test_runs_that_drift_together_confirm_no_size():
    drifting = {size: Pair([Time(80), Time(125)], [Time(125)]) for size in range(4)}
    assert set(verdicts([drifting] * 12)) == {"unsure"}
