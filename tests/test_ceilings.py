"""The one share of nominal bandwidth that reports and verdicts use."""

from dataclasses import replace

import pytest

from hccl_bench.hardware.expectations import ceiling_gb_s, share_of_nominal
from hccl_bench.hardware.topology import Tier, Topology
from hccl_bench.sweep.tables.terminal import results_table
from tests.support.made_up import A3, CPU, plan_for, timed_rows

A2 = replace(A3, chip="Ascend910B3")


@pytest.mark.parametrize(("devices", "ceiling"), [(2, 28), (4, 84), (8, 196)])
def test_a_group_on_the_a2s_mesh_has_one_link_to_each_peer(devices, ceiling):
    plan = plan_for("allreduce", A2, sizes="64M", devices=str(devices))
    (row,) = timed_rows(plan)
    for topology in (plan.topology, None):
        assert share_of_nominal(row, topology) == pytest.approx(row.busbw_gb_s / ceiling)


def test_the_given_figures_count_and_a_strange_grid_has_none():
    (case,) = plan_for("allreduce", A2, sizes="1K", devices="2").cases
    assert ceiling_gb_s(case, Topology((1, 8), {1: Tier("switch", 50)})) == 50
    assert ceiling_gb_s(case, Topology((1, 8))) == 28
    assert ceiling_gb_s(case, Topology((4, 2, 4))) is None
    assert ceiling_gb_s(replace(case, collective="matmul_allreduce")) == 28


def test_the_cpu_has_no_ceiling_on_the_grid_that_it_rehearses():
    plan = plan_for("allreduce", CPU, sizes="1K", devices="2")
    assert ceiling_gb_s(plan.cases[0], Topology((1, 2), {1: Tier("switch", 50)})) is None


def test_an_a3s_ceiling_counts_the_link_between_dies_only_for_groups_that_have_both():
    (case,) = plan_for("allgather", A3, sizes="1K", devices="8").cases
    assert ceiling_gb_s(case) == pytest.approx(196 * 7 / 6)
    assert ceiling_gb_s(replace(case, ranks=tuple(range(0, 16, 2)))) == 196
    assert ceiling_gb_s(replace(case, collective="sendrecv")) == 196


@pytest.mark.parametrize(
    ("collective", "dies", "reported_us"),  # by each die's share in MiB, as msmodeling's developers measured them
    [
        ("allgather", 16, {5: 435.1, 8.8: 679.0, 21.4: 1628.0, 40: 3080.2}),
        ("allgather", 16, {5: 435.1}),
        ("reducescatter", 16, {8.8: 808.5, 21.4: 2044.3, 40: 3664.6}),
        ("allgather", 8, {3.5: 166.9}),
        ("reducescatter", 8, {3.5: 202.1}),
    ],
)
def test_a_healthy_a3_looks_normal_and_one_that_has_lost_two_fifths_does_not(collective, dies, reported_us):
    times = {round(share * 1024) << 10: us for share, us in reported_us.items()}
    plan = plan_for(collective, A3, sizes=",".join(str(dies * size) for size in times), devices=str(dies))

    def shown(speed):
        return " ".join(results_table(timed_rows(plan, lambda row: times[row.message_bytes] / speed)).split())

    assert "(100%)" in shown(1) and "(60%)" in shown(0.6) and "Far below the published figure" in shown(0.6)
    assert not any(words in shown(speed) for words in ("Far below", "not wired") for speed in (0.9, 1, 1.1))
