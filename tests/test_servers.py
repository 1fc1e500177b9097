"""Servers that msmodeling has no device for, super-pods, and what HCCL's own buffers and settings cost."""

import json
import os
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.database.filing import exclusion
from hccl_bench.hardware import box16, survey
from hccl_bench.hardware.expectations import ceiling_gb_s
from hccl_bench.hardware.servers import require_whole_logical_pods, with_servers
from hccl_bench.hardware.settings import concealed, spoilers, tuning
from hccl_bench.plan.device_naming import conclusion
from hccl_bench.ranks.supervisor.local_workers import port_settings
from hccl_bench.tuning.candidates import Traffic, documented_values
from tests.support.made_up import A3, notes_on_settings, plan_for
from tests.support.product import ONCE, column, command_for, results
from tests.test_dry_run import A2_NAME, A3_NAME, planned
from tests.test_machine import A2_PCIE, machine

TWO_HOSTS = [None, None]
BOX16 = machine("Ascend910B2C", [None], per_host=16)


@pytest.mark.parametrize(
    ("inventory", "grid", "tiers"),
    [
        (BOX16, (1, 2, 8), ["inter_module", "intra_node"]),
        (machine("Ascend910B1", TWO_HOSTS, 16), (2, 2, 8), ["inter_node", "inter_module", "intra_node"]),
        (machine("Ascend910B4", TWO_HOSTS, 8, hccs=False), (2, 8), ["inter_node", "pcie"]),
        (machine("Ascend910B4", TWO_HOSTS, 1, hccs=False), (2, 8), ["inter_node"]),
        (machine("Ascend910B4", [None], 10, hccs=False), (1, 10), ["intra_host"]),
        (machine("Ascend950PR_9599", TWO_HOSTS, 8, gib=80), (2, 2, 2, 4), ["inter_node", "pcie_switch", "ub"]),
    ],
)
def test_a_detected_device_gives_way_to_the_hosts(inventory, grid, tiers):
    for target in ("allreduce", "a3-matrix"):
        plan = plan_for(target, inventory, sizes="1K", devices="2", tiers="all")
        assert (plan.device, plan.topology.grid) == (inventory.chip, grid)
        assert list(dict.fromkeys(case.tier_name for case in plan.cases)) == tiers
    assert f"the device is {inventory.chip}, after the chip" in conclusion(plan, inventory)
    assert {case.num_devices for case in plan_for("quick", inventory).cases} == {len(inventory.locations)}


def test_times_over_pcie_never_get_the_name_of_a_device_with_roce():
    device = "ATLAS_800_A2_376T_64G"
    assert plan_for("allreduce", BOX16, sizes="1K", grid="2,8").device == "Ascend910B2C"
    for flag in ("config", "device_name"):
        plan = plan_for("allreduce", BOX16, sizes="1K", **{flag: device})
        assert (plan.device, plan.topology.grid) == ("Ascend910B2C", (1, 2, 8)) and device in plan.notes[0]
    inside, across = plan_for("allreduce", BOX16, sizes="1K", devices="8,16").cases
    assert (ceiling_gb_s(inside, plan.topology), ceiling_gb_s(across, plan.topology)) == (196, None)


@pytest.mark.parametrize(
    ("flags", "possible"),
    [
        ({"devices": "12"}, False),
        ({"devices": "12", "tiers": "1"}, True),
        ({"devices": "12", "env": ["HCCL_INTRA_ROCE_ENABLE=1"]}, True),
        ({"devices": "2", "tiers": "1", "groups": "all"}, True),
        ({"devices": "3", "groups": "all"}, False),  # each group is in one module, but their barrier is not
    ],
)
def test_a_group_on_both_modules_needs_matching_cards(flags, possible):
    rows = plan_for("allreduce", BOX16, sizes="1K", **flags).rows
    assert {row.reason for row in rows} == {"" if possible else box16.UNMATCHED}


def test_a_ring_over_both_modules_gets_a_warning():
    assert "EI0010" in plan_for("sendrecv", BOX16, sizes="1K").notes[0]
    assert not plan_for("sendrecv", BOX16, sizes="1K", devices="8").notes


def write_table(version, servers, per_server):
    listed = [
        {"server_id": f"s{s}", "device": [{"device_id": d, "rank_id": s * per_server + d} for d in range(per_server)]}
        for s in range(servers)
    ]
    Path("t.json").write_text(json.dumps({"version": version, "server_list": listed}))
    return "t.json"


@pytest.mark.parametrize(
    ("config", "grid"), [({}, (1, 2, 8)), ({"config": A2_NAME}, (1, 2, 8)), ({"config": A3_NAME}, (48, 8, 2))]
)
def test_sixteen_devices_in_a_table_of_version_1_0(config, grid):
    plan = planned("allreduce", sizes="1K", rank_table=write_table("1.0", 1, 16), **config).plan
    assert plan.topology.grid == grid and [case.num_devices for case in plan.cases] == [16]


def test_a_dry_run_assumes_the_cluster_of_its_rank_table():
    run = planned("allreduce", sizes="1G", rank_table=write_table("1.2", 24, 16))
    assert run.booking().assumption.endswith("A3 chips, with 64G of memory free; 24 hosts with 16 ranks each")
    assert [case.num_devices for case in run.plan.cases] == [384]
    rehearsal = planned("allreduce", sizes="1G", rank_table="t.json", backend="gloo")
    assert (rehearsal.hosts, rehearsal.ranks_per_host) == (1, 384)


@pytest.mark.parametrize("hosts", [{"hosts": "64"}, {}])
def test_a_super_pod_has_at_most_48_servers(hosts):
    run = planned("allreduce", config=A3_NAME, sizes="1K", devices="768,1024", **hosts)
    assert [row.tier_name for row in run.plan.rows] == ["inter_pod", "RoCE"]
    assert (
        run.booking().database_rows == 1 and "64 hosts with 16 ranks each, in 2 super-pods" in run.booking().assumption
    )


def test_a_dry_run_for_several_hosts_of_a_device_that_is_one_server():
    run = planned("allreduce", config=A2_PCIE, sizes="1K", hosts="2")
    assert run.plan.topology.grid == (2, 8) and "DEVICE" in run.booking().database.parts


def test_a_dry_run_of_expert_dispatch_takes_linear_memory():
    def peak_bytes(hosts):
        tracemalloc.start()
        run = planned("moe_dispatch_combine", config=A3_NAME, hosts=str(hosts), experts="2048", tokens="8")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert run.plan.cases
        return peak

    peak_bytes(1)  # the imports
    assert peak_bytes(128) < 5 * peak_bytes(32)


def test_a_plain_run_on_two_hosts_of_pcie_cards(npu, hosts):
    Path("npu-smi").write_text("#!/bin/sh\necho 'NPU0  X  PHB  0-23\nNPU1  PHB  X  0-23'\n")
    Path("npu-smi").chmod(0o755)
    env = {"CANN_EMU_CHIP": "Ascend910B4", "CANN_EMU_SOCKETS": "./", "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    with hosts(2) as pair:
        ranks = pair.launch(command_for(f"run allreduce --sizes 1K {ONCE} --out run"), Path.cwd(), env=npu | env)
    assert [rank.returncode for rank in ranks] == [0, 0], ranks[0].stderr
    assert (column(results(), "device"), column(results(), "tier_name")) == (["Ascend910B4"], ["inter_node"])


def test_one_logical_super_pod_over_two_real_ones_stops_the_job_and_blames_no_host(npu, hosts):
    env = {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_DEVICES": "1", "HCCL_LOGIC_SUPERPOD_ID": "0"}
    with hosts(2) as pair:
        ranks = pair.launch(
            command_for("diagnose --bad-hosts bad"), Path.cwd(), env=npu | env,
            extra=lambda rank: {"CANN_EMU_SERVER": str(rank), "CANN_EMU_SUPER_POD": str(rank + 4)},
        )  # fmt: skip
    assert [rank.returncode for rank in ranks] == [2, 2] and Path("bad").read_text() == ""
    assert "HCCL_LOGIC_SUPERPOD_ID is 0 on both host0 and host1, but they are in the super-pods 4" in ranks[0].stderr


def test_logical_super_pods_may_divide_a_real_one():
    locations = machine(ids=TWO_HOSTS, per_host=1).locations
    for ids, logical in (
        ({0: (4, 0), 1: (4, 1)}, "ab"),
        ({0: (4, 0), 1: (4, 1)}, "aa"),
        ({0: (4, 0), 1: (5, 0)}, "ab"),
    ):
        logical = dict(enumerate(logical))
        require_whole_logical_pods(placed := with_servers(locations, ids, logical), ids, logical)
        assert [each.pod for each in placed] == list(logical.values())


def test_logical_super_pods_count_where_cann_reports_no_ids():
    inventory = machine(ids=TWO_HOSTS)
    assert "which super-pod" in " ".join(plan_for("allreduce", inventory, sizes="1K").notes)
    for second, tier in (("a", "inter_pod"), ("b", "RoCE")):
        logical = {each.rank: "a" if each.host == "host0" else second for each in inventory.locations}
        plan = plan_for("allreduce", replace(inventory, locations=with_servers(inventory.locations, {}, logical)))
        assert plan.rows[0].tier_name == tier and bool(exclusion(plan.rows[0])) == (tier == "RoCE")
        assert "which super-pod" not in " ".join(plan.notes)


@pytest.mark.parametrize(
    ("shown", "ids"),
    [
        ("\tSDID : 9\n\tSuper Pod Size : 384\n\tSuper Pod ID   : $5\n\tServer Index   : $7", [2, 1]),
        ("no support", None),
    ],
)
def test_npu_smi_tells_the_ids_that_cann_does_not(shown, ids, monkeypatch):
    Path("npu-smi").write_text(f'#!/bin/sh\necho "{shown}"\n')
    Path("npu-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:/bin")
    monkeypatch.setattr(survey, "might_work", lambda backend: "")
    facts = {"chip": A3.chip, "versions": {}, "cache_bytes": 0, "device_count": 16, "pod_and_server": None}
    assert survey.survey("hccl", 5, lambda *_: facts)["pod_and_server"] == ids


def test_hccls_buffers_count_as_memory():
    small, large = plan_for("allreduce", A3, sizes="45G", env=["HCCL_BUFFSIZE=200,8193"]).rows
    assert small.status == "planned" and large.status == "skipped" and "HCCL_BUFFSIZE takes" in large.reason
    # The vendor's form has a second communicator.
    experts = replace(A3, vendor_calls=frozenset({"npu_moe_distribute_dispatch_v2"}))
    rows = plan_for("moe_dispatch_combine", experts, tokens="8", env=["HCCL_BUFFSIZE=20000"]).rows
    assert {row.algorithm: row.status for row in rows} == {"native": "skipped", "composed": "planned"}


@pytest.mark.parametrize(
    ("exported", "swept", "words"),
    [
        ({}, "HCCL_INTRA_ROCE_ENABLE=0,1", "refuses HCCL_INTRA_ROCE_ENABLE=0 while HCCL_INTRA_PCIE_ENABLE is unset"),
        ({"HCCL_INTRA_PCIE_ENABLE": "0"}, "A=1", "refuses HCCL_INTRA_PCIE_ENABLE=0"),
        ({"HCCL_INTRA_PCIE_ENABLE": "1"}, "HCCL_INTRA_ROCE_ENABLE=0,1", "are both 1"),
        ({"HCCL_INTRA_PCIE_ENABLE": "0"}, "HCCL_INTRA_ROCE_ENABLE=0,1", ""),
        ({"ASCEND_GLOBAL_LOG_LEVEL": "0"}, "A=1", "debug logs"),
        ({"ASCEND_GLOBAL_LOG_LEVEL": "1"}, "HCCL_USE_NEW_SELECTOR=0,1", ""),
    ],
)
def test_settings_are_judged_as_the_workers_will_have_them(exported, swept, words):
    notes = notes_on_settings(replace(A3, settings=exported), env=[swept])
    assert len(notes) == bool(words) and words in "".join(notes)


def test_debug_logs_spoil_times_and_a_transfer_time_out_does_not():
    settings = {"ASCEND_GLOBAL_LOG_LEVEL": "0", "HCCL_TRANSFER_TIMEOUT": "120", "HCCL_TUNER_PLUGIN": "a.so"}
    assert concealed(settings) == settings and spoilers(settings) == ["ASCEND_GLOBAL_LOG_LEVEL=0"]
    assert list(tuning(settings)) == ["ASCEND_GLOBAL_LOG_LEVEL", "HCCL_TUNER_PLUGIN"]
    assert tuning({"HCCL_USE_NEW_SELECTOR": "<hidden, check 49>"}) == tuning({"HCCL_USE_NEW_SELECTOR": "1"})


def test_tuning_tries_what_the_links_and_collectives_can_use():
    def tried(family, *traffic):
        return str(documented_values(family, "", Traffic(1024, *traffic)))

    inside, between = tried("A3", True), tried("A3", True, frozenset(), True)
    assert "QPS" not in inside and "level2" not in inside and "QPS" in between and "level2:ring" in between
    plain, all_to_all = (tried("A2", True, frozenset({name})) for name in ("allreduce", "alltoallv"))
    assert all(word in all_to_all and word not in plain for word in ("pairwise", "AI_CPU")) and "QPS" in plain


def test_the_system_chooses_hccls_port_unless_the_user_has():
    assert port_settings({}) == {"HCCL_HOST_SOCKET_PORT_RANGE": "auto"}
    assert not port_settings({"HCCL_IF_BASE_PORT": "50000"})
    assert not port_settings({"HCCL_HOST_SOCKET_PORT_RANGE": "50000-50050"})
