"""The stopping rule, the statistics and --refine, with an injected clock."""

import csv
import math
import random
from dataclasses import replace
from itertools import count, pairwise

import numpy as np
import pytest

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.measure.loop import Loop, case_sets
from hccl_bench.measure.refine import Refiner
from hccl_bench.store.database.lookup import LookupTable
from hccl_bench.timing.estimate import WORST_FILED_ERROR, estimate
from hccl_bench.timing.modes import ENOUGH_ROUNDS
from tests.support.made_up import A3, ClockedRanks, Deaf, measure, plan_for
from tests.support.product import SHARED, needs_shared


@pytest.mark.parametrize("rounds", [3, 5, 6, 12, 40, 300])
def test_the_interval_covers_the_true_median(rounds):
    rng = random.Random(rounds)
    trials = [estimate([[math.exp(rng.gauss(0, 0.1))] for _ in range(rounds)]) for _ in range(600)]
    assert 0.91 < np.mean([each.low <= 1 <= each.high for each in trials]) < 0.995


def test_a_sample_is_the_slowest_rank_and_bandwidth_follows():
    (row,) = measure(plan_for("allreduce", sizes="1000000", devices="4"), lambda _, rank: 100 * (rank + 1))
    assert (row.time_us, row.algbw_gb_s, row.busbw_gb_s) == (400, 2.5, 3.75)
    assert (row.rounds, row.noisy, row.rank_times_us) == (ENOUGH_ROUNDS, False, (100, 200, 300, 400))


def test_a_noisy_case_spends_its_budget_and_is_marked():
    rng = random.Random(0)
    (row,) = measure(plan_for("allreduce", sizes="1K", time_budget="0.1"), lambda *_: rng.lognormvariate(5, 0.7))
    assert row.noisy and row.rounds > ENOUGH_ROUNDS and row.ci_low_us < row.time_us < row.ci_high_us


def scattered(spread, to_file, **flags):
    """Returns a row whose rounds take about 10 ms each, so that five of them spend the budget."""
    rng, plan = random.Random(3), plan_for("allreduce", sizes="1K", devices="1", time_budget="0.04", **flags)
    ranks = ClockedRanks(lambda *_: 1e4 * rng.lognormvariate(0, spread))
    (row,) = Loop(plan, ranks, Deaf()).measure(case_sets(plan.rows), to_file={plan.rows[0].curve} if to_file else ())
    return row


def test_a_vague_time_for_the_database_is_measured_until_it_is_good_enough():
    plain, filed = scattered(0.5, to_file=False), scattered(0.5, to_file=True)
    assert plain.uncertainty > WORST_FILED_ERROR >= filed.uncertainty and filed.noisy


def test_the_longer_measuring_is_bounded_and_leaves_other_rows_alone():
    hopeless = scattered(2, to_file=True)
    assert hopeless.uncertainty > WORST_FILED_ERROR and 20 <= hopeless.rounds < 50
    assert scattered(0.1, to_file=True).rounds == scattered(0.1, to_file=False).rounds
    assert scattered(2, to_file=True, rounds="3").rounds == 3


def test_isolated_timing_gives_percentiles_over_calls():
    ticks = count(1)
    plan = plan_for("allreduce", sizes="1K", devices="1", timing="isolated", iters="101", rounds="1")
    (row,) = measure(plan, lambda *_: next(ticks))
    assert (row.time_us, row.p50_us, row.p90_us, row.p99_us) == (51, 51, 91, 100)
    assert row.ci_low_us is None and row.busbw_gb_s is None


def test_rounds_of_cases_take_turns_and_each_group_opens_once():
    order = []
    plan = plan_for("allreduce,allgather", sizes="6K", devices="2,3", iters="1", rounds="2")
    ranks = ClockedRanks(lambda case, rank: order.append(case["collective"]) or 1 if rank == 0 else 1)
    Loop(plan, ranks, Deaf()).measure(case_sets(plan.rows))
    assert order == ["allreduce", "allgather"] * 4
    assert [ranks.commands.count(command) for command in ("start", "open", "close")] == [1, 2, 2]


def refined(clock, **flags):
    refiner = Refiner(0.05, 150)
    rows = measure(
        plan_for("allreduce", iters="1", rounds="1", **flags), lambda case, _: clock(case["size_bytes"]), refiner
    )
    (outcome,) = refiner.outcomes()
    assert sum(row.refined for row in rows) <= 150
    return sorted((row for row in rows if row not in outcome.needless), key=lambda row: row.size_bytes), outcome


@pytest.mark.parametrize("jump", [40, 100, 400])
def test_refining_brackets_a_step(jump):
    rows, _ = refined(lambda size: 30 + size / 2e4 + jump * (size >= 3 << 20), maxbytes="1G")
    low, high = next(pair for pair in pairwise(row.size_bytes for row in rows) if pair[1] >= 3 << 20)
    assert high / low <= 1.05
    assert all(row.size_bytes % max(32, 1 << max(row.size_bytes.bit_length() - 8, 0)) == 0 for row in rows)


def test_a_straight_curve_gains_no_lasting_points():
    rows, outcome = refined(lambda size: 30 + size / 2e4, maxbytes="1G")
    assert not any(row.refined for row in rows) and outcome.worst_error < 0.001


@needs_shared
def test_refining_halves_the_error_on_real_curves():
    points = list(csv.DictReader((SHARED / "curves/allreduce_910b.csv").read_text().splitlines()))
    errors = {"grid": [], "refined": []}
    for devices in ("2", "4", "8"):
        known = sorted((int(p["size_bytes"]), float(p["time_us"])) for p in points if p["num_devices"] == devices)

        def truth(size, known=known):
            return float(np.interp(size, *zip(*known, strict=True)))

        rows, _ = refined(truth, minbytes="2K", maxbytes="1G")
        for name, kept in (("grid", [row for row in rows if not row.refined]), ("refined", rows)):
            curve = LookupTable([(row.message_bytes, row.time_us) for row in kept])
            errors[name] += [
                abs(curve.look_up(x).time_us / truth(x) - 1) for x in np.geomspace(2049, (1 << 30) - 1, 1000)
            ]
    print(f"refined error over the grid's: {np.mean(errors['refined']) / np.mean(errors['grid']):.2f}")
    assert np.mean(errors["refined"]) <= np.mean(errors["grid"]) / 2


A2_HOSTS = replace(
    A3,
    chip="Ascend910B3",
    launched=True,
    locations=tuple(
        RankLocation(rank, f"host{rank // 2}", f"host{rank // 2}", rank % 2, rank % 2) for rank in range(4)
    ),
)


class BlockedAcrossHosts(ClockedRanks):
    def ask(self, groups, doing, command, /, **arguments):
        answers = super().ask(groups, doing, command, **arguments)
        if command == "time" and len({rank // 2 for rank in groups[0]}) > 1:
            return {rank: answer | {"in_time": False} for rank, answer in answers.items()}
        return answers


def test_a_call_that_blocks_the_host_on_one_group_is_still_gated_on_another():
    plan = plan_for("allgather", A2_HOSTS, sizes="1K", devices="2", tiers="0,1")
    rows = Loop(plan, BlockedAcrossHosts(lambda *_: 10), Deaf()).measure(case_sets(plan.rows))
    assert [(row.topology_tier, row.timing) for row in rows] == [(0, "pipelined"), (1, "device")]


@pytest.mark.parametrize(("mode", "across"), [("", "blocking"), ("AIV", "blocking"), ("AI_CPU", "device")])
def test_alltoallv_between_a2_servers_is_known_to_block(mode, across):
    inventory = replace(A2_HOSTS, settings={"HCCL_OP_EXPANSION_MODE": mode})
    plan = plan_for("alltoallv,alltoall", inventory, sizes="1K", devices="2", tiers="0,1", timing="device")
    assert [row.timing for row in plan.rows] == [across, "device", "device", "device"]


class Capturing(ClockedRanks):
    """Counts the calls that are captured on each group."""

    def __init__(self):
        super().__init__(lambda *_: 60)
        self.links, self.graphs = [], set()

    def ask(self, groups, doing, command, /, **arguments):
        answers = super().ask(groups, doing, command, **arguments)
        self.links += [0] * (command == "open")
        if command != "time":
            return answers
        graph = arguments["case"], min(arguments["calls"], arguments["most_captured"] or math.inf)
        assert arguments["calls"] % graph[1] == 0
        captured = graph[1] * (graph not in self.graphs)
        self.graphs.add(graph)
        self.links[-1] += captured
        return {rank: answer | {"captured": captured, "samples": [6e-5]} for rank, answer in answers.items()}


@pytest.mark.parametrize(("tier", "opened"), [("0", 4), ("1", 1)])
def test_graphs_across_roce_never_pile_up_links(tier, opened):
    sizes = {"minbytes": "1K", "maxbytes": "60K", "stepbytes": "1K"}
    plan, ranks = plan_for("allreduce", A2_HOSTS, timing="graph", devices="2", tiers=tier, **sizes), Capturing()
    assert len(Loop(plan, ranks, Deaf()).measure(case_sets(plan.rows))) == 60
    assert len(ranks.links) == opened and (opened == 1 or max(ranks.links) < 220)
