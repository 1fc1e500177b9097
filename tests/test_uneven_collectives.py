"""Where HCCL has allgatherv and reducescatterv, by chip, release and placement."""

from dataclasses import replace

import pytest

from tests.support.made_up import plan_for
from tests.support.product import ONCE, bench, column, results
from tests.test_fused import ON_A2, ON_A3, on_hosts, released

BOTH = "allgatherv,reducescatterv"


def planned(inventory, **flags):
    return plan_for(BOTH, inventory, sizes="1M", no_db=True, **flags)


@pytest.mark.parametrize(
    ("inventory", "doubted"),
    [
        (on_hosts(released(ON_A2, "7.2"), 1, 8), False),
        (on_hosts(released(ON_A2, "7.2"), 1, 16), True),
        (on_hosts(released(ON_A2, "7.2"), 2, 8), True),
        (on_hosts(released(ON_A3, "7.1"), 1, 16), True),
        (on_hosts(released(ON_A2, "7.3"), 2, 8), False),
        (on_hosts(released(ON_A3, "7.3"), 1, 16), False),
        (on_hosts(released(ON_A3, "7.3"), 2, 16), True),
    ],
)
def test_before_cann_8_5_they_are_certain_only_inside_one_mesh_of_an_a2(inventory, doubted):
    plan = planned(inventory)
    assert [plan.in_doubt(case) for case in plan.cases] == [doubted] * 2


@pytest.mark.parametrize(("pods", "skipped"), [("aaa", False), ("abc", False), ("aab", True)])
def test_a3_super_pods_need_equal_numbers_of_servers(pods, skipped):
    cluster = on_hosts(ON_A3, 3, 16)
    cluster = replace(cluster, locations=tuple(replace(at, pod=pods[at.rank // 16]) for at in cluster.locations))
    assert ["servers in all super-pods" in row.reason for row in planned(cluster).rows] == [skipped] * 2


@pytest.mark.cold_start  # torch-npu reads CANN's version while it is imported
def test_an_old_a3_that_refuses_them_is_not_called_broken(npu, no_process_left):
    old = npu | {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_VERSION": "8.2.RC1"}
    bench(f"run {BOTH},allreduce --sizes 1K -d fp32 --devices 2 {ONCE} --no-db --out run", env=old)
    assert column(results(), "status") == ["skipped", "skipped", "ok"]
