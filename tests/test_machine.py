"""What is concluded about an Ascend machine, from made-up inventories and rank tables."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.database.filing import exclusion
from hccl_bench.hardware import host, survey
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.servers import OUTSIDE_ANY_POD, with_servers
from hccl_bench.hardware.tools import npu_smi
from hccl_bench.job.observer import Observer
from hccl_bench.measure.sampler import kernel_batch_length
from hccl_bench.plan.device_naming import conclusion
from hccl_bench.plan.hccl_modes import zero_copy_variables
from hccl_bench.plan.options import Options
from hccl_bench.plan.rank_table import topology_and_locations
from hccl_bench.ranks.supervisor.local_workers import network_settings
from hccl_bench.ranks.supervisor.worker_output import WarningsOnce
from hccl_bench.store.datasets import open_dataset
from hccl_bench.sweep.hccl_test import stand_in_request
from tests.support.made_up import A3, notes_on_settings, plan_for, write_run

A2_PCIE, A3_560 = "ATLAS_800_A2_280T_64G_PCIE", "ATLAS_800_A3_560T_128G_DIE"


def machine(chip=A3.chip, ids=((0, 0),), per_host=4, gib=61, **more):
    """A host for each (super-pod, server) of `ids`."""
    locations = [
        RankLocation(h * per_host + d, f"host{h}", f"machine{h}", d, d)
        for h in range(len(ids))
        for d in range(per_host)
    ]
    locations = with_servers(locations, {each.rank: ids[each.rank // per_host] for each in locations}, {})
    return replace(A3, chip=chip, locations=locations, device_count=per_host, total_memory=gib << 30, **more)


@pytest.mark.parametrize(
    ("inventory", "device"),
    [
        (machine("Ascend910B2C"), "ATLAS_800_A2_376T_64G"),
        (machine("Ascend910B3"), "ATLAS_800_A2_313T_64G"),
        (machine("Ascend910B4-1", hccs=True), "ATLAS_800_A2_280T_64G"),
        (machine("Ascend910B4", hccs=False), A2_PCIE),
        (machine("Ascend910B4", gib=29, hccs=False), "ATLAS_800_A2_280T_32G_PCIE"),
        (machine("Ascend910B4", gib=29, hccs=True), "Ascend910B4"),
        (machine("Ascend910B4"), "Ascend910B4"),
        (machine("Ascend910_9372"), "Ascend910_9372"),
        (machine("Ascend910_9362", [(0, 0), (0, 1)]), A3_560),
        (machine("Ascend910_9362", [(0, 0), (1, 0)]), f"{A3_560}_ROCE"),
        (machine("Ascend910_9362", [(0, OUTSIDE_ANY_POD)] * 2), f"{A3_560}_ROCE"),
        (machine("Ascend910_9362", [(0, 0), (0, 1)], settings={"HCCL_INTER_HCCS_DISABLE": "TRUE"}), f"{A3_560}_ROCE"),
        (machine("Ascend950PR_9599", gib=80), "ATLAS_350_425T_84G"),
    ],
)
def test_the_chip_settles_the_device_and_beats_a_bundled_scenario(inventory, device):
    for target in ("allreduce", "a3-matrix"):
        plan = plan_for(target, inventory, sizes="1K", devices="2", tiers="all")
        assert plan.device == device and not any(exclusion(row) for row in plan.rows if row.status == "planned")
    assert f"the device is {device}" in conclusion(plan, inventory) and "--device-name" in conclusion(plan, inventory)


@pytest.mark.parametrize(
    ("inventory", "flags", "words"),
    [
        (machine("Ascend910B3"), {"device_name": A3_560}, "the chip here is Ascend910B3"),
        (machine(), {"config": A3_560}, "name ATLAS_800_A3_752T_128G_DIE"),
        (machine("Ascend910_9362", [(0, 0), (0, 1)]), {"device_name": f"{A3_560}_ROCE"}, "share a super-pod"),
        (machine(per_host=1), {"devices": "2"}, "this host has 1"),
    ],
)
def test_what_contradicts_the_machine_is_refused(inventory, flags, words):
    with pytest.raises(UserError, match=words):
        plan_for("allreduce", inventory, **flags)


def test_groups_stay_in_one_super_pod_and_those_that_cannot_stay_out_of_the_database():
    inventory = machine(ids=[(1, 0), (2, 0), (2, 1)], per_host=16)
    inside, across = plan_for("allreduce", inventory, sizes="1K", devices="32,48", tiers="0").rows
    assert inside.ranks == tuple(range(16, 48)) and "tier 0 (inter_pod)" in inside.title() and not exclusion(inside)
    assert "tier 0 (RoCE)" in across.title() and "RoCE" in exclusion(across)


def test_a_swept_setting_can_put_a_group_on_roce():
    swept = {"sizes": "1K", "devices": "8", "env": ["HCCL_INTER_HCCS_DISABLE=FALSE,TRUE"]}
    rows = plan_for("allreduce", machine(ids=[(0, 0), (0, 1)]), **swept).rows
    assert [row.tier_name for row in rows] == ["inter_pod", "RoCE"]


def test_containers_on_one_server_are_one_server():
    locations = [RankLocation(rank, f"container{rank}", "machine", 0, 2 * rank) for rank in range(2)]
    inventory = replace(A3, locations=with_servers(locations, {0: (0, 3), 1: (0, 3)}, {}))
    assert plan_for("allreduce", inventory, sizes="1K").rows[0].topology_tier == 1


def test_a_run_that_was_stored_without_tier_names_gets_them():
    run = write_run("run", inventory=machine(), sizes="1K")
    path = run / "results.csv"
    path.write_text(path.read_text().replace("intra_pod", ""))
    assert "tier 1 (intra_pod)" in open_dataset(run).rows[0].title()


def test_the_wiring_comes_from_the_matrix_and_not_from_its_legend(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path.cwd()}:/bin")
    assert npu_smi.has_hccs() is None
    for link, expected in (("HCCS", True), ("PHB", False)):
        shown = f"    NPU0  NPU1  CPU Affinity\nNPU0  X  {link}  0-23\nNPU1  {link}  X  0-23\n\nLegend:\n  HCCS = HCCS"
        Path("npu-smi").write_text(f"#!/bin/sh\necho '{shown}'\n")
        Path("npu-smi").chmod(0o755)
        assert npu_smi.has_hccs() is expected


def servers_table(version="1.2", per_server=4):
    servers = [
        {
            "server_id": f"s{s}",
            "device": [{"device_id": str(d), "rank_id": str(s * per_server + d)} for d in range(per_server)],
        }
        for s in range(2)
    ]
    pods = [{"super_pod_id": str(s), "server_list": [{"server_id": f"s{s}"}]} for s in range(2)]
    table = {"status": "completed", "version": version, "server_count": "2", "server_list": servers}
    return json.dumps(table | ({"super_pod_list": pods} if version == "1.2" else {}), indent=1)


def levels_table():
    ranks = [
        {
            "rank_id": r,
            "local_id": r % 4,
            "device_id": r % 4,
            "level_list": [{"net_layer": 0, "net_instance_id": f"n{r // 4}"}],
        }
        for r in range(8)
    ]
    return json.dumps({"status": "completed", "version": "2.0", "rank_count": 8, "rank_list": ranks})


@pytest.mark.parametrize(
    ("text", "grid", "second"),
    [(servers_table("1.0"), (2, 8), 8), (servers_table(), (2, 8, 2), 16), (levels_table(), (2, 4), 4)],
    ids=["1.0", "1.2", "2.0"],
)
def test_a_rank_table_gives_the_grid_and_the_places(text, grid, second):
    Path("t.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    topology, locations = topology_and_locations(Path("t.json"))
    assert topology.grid == grid and [each.place for each in locations] == [*range(4), *range(second, second + 4)]
    plan = plan_for("allreduce", rank_table="t.json", sizes="1K", devices="2", tiers="0")
    assert plan.topology.grid == grid and plan.rows[0].ranks == (0, 4)


def test_a_rank_table_overrides_the_super_pods_but_must_describe_the_job():
    Path("t.json").write_text(servers_table())
    assert plan_for("allreduce", machine(ids=[(0, 0), (0, 1)]), rank_table="t.json").rows[0].tier_name == "RoCE"
    for inventory, words in (
        (machine(), "lists 8 ranks, but the job has 4"),
        (machine(per_host=8), "rank 4 on device 0"),
    ):
        with pytest.raises(UserError, match=words):
            plan_for("allreduce", inventory, rank_table="t.json")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"1.2",', '"1.2", // the version', "t.json:3: JSON has no comments"),
        ('"1.2"', '"3.0"', "version is '3.0'"),
        ("completed", "initializing", "status is not 'completed'"),
        ('"server_list"', '"prefill_device_list"', "vllm-ascend's table"),
        ('"server_list"', '"server_group_list"', "MindIE's table"),
        ('"server_list"', '"servers"', "has no server_list"),
        ('count": "2"', 'count": "3"', "server_count is 3, but the table lists 2"),
        ('"rank_id": "5"', '"rank_id": "1"', "server_list[1].device[1].rank_id repeats the rank of server_list[0]"),
        ('"rank_id": "5"', '"rank_id": "8"', "from 0 to 7"),
        ('"device_id": "1"', '"device_id": "x"', "server_list[0].device[1].device_id is wrong"),
        ('"device_id": "1"', '"device_id": "0"', "repeats the device"),
        ('"s1"', '"s9"', "super_pod_list[1].server_list[0].server_id is not in"),
        ("{", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_rank_table_gets_its_place_and_cause(old, new, words):
    Path("t.json").write_text(servers_table().replace(old, new, 1))
    with pytest.raises(UserError) as refusal:
        topology_and_locations(Path("t.json"))
    assert words in str(refusal.value)


@pytest.mark.parametrize(("mask", "words"), [("4,5,6,7", "its indices are 0 to 3"), ("1,0", "ascending")])
def test_a_mask_that_hides_every_device_is_explained(mask, words, monkeypatch):
    monkeypatch.setattr(host, "npu_nodes", lambda: [Path(f"/dev/davinci{n}") for n in range(4, 8)])
    monkeypatch.setattr(survey, "might_work", lambda backend: "")
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", mask)
    with pytest.raises(UserError, match=words):
        survey.choose("hccl", None, 0, False, lambda *_: {"problem": "no device is visible"})


def test_hccl_gets_the_address_that_reaches_rank_0_unless_the_user_chose():
    assert network_settings("hccl", "192.0.2.7", {})["HCCL_IF_IP"] == "192.0.2.7"
    for address, given in (
        ("127.0.0.1", {}),
        ("192.0.2.7", {"HCCL_SOCKET_IFNAME": "eth1"}),
        ("192.0.2.7", {"HCCL_IF_IP": "x"}),
    ):
        assert "HCCL_IF_IP" not in network_settings("hccl", address, given)


def test_only_what_looks_like_a_version_is_one():
    assert all(map(host.is_version, ("8.5.0", "8.3.RC1.alpha001", "25.2.0")))
    assert not any(map(host.is_version, ("", "p\x7f", "8", "8.5/../x")))


@pytest.mark.parametrize(
    ("version", "algorithm"),
    [
        ("2.6.0.post5", "bytes"),
        ("2.7.1.post2", "bytes"),
        ("2.7.1.post4", "native"),
        ("2.9.0", "bytes"),
        ("2.13.0", "native"),
    ],
)
def test_unsigned_dtypes_move_as_bytes_where_torch_npu_lacks_them(version, algorithm):
    plan = plan_for("allgather", replace(A3, versions=A3.versions | {"torch_npu": version}), dtype="uint16", sizes="1K")
    assert (plan.rows[0].algorithm, plan.workload(plan.rows[0]).as_bytes) == (algorithm, algorithm == "bytes")


def test_scatters_copies_count_as_memory():
    assert f"needs {(3 << 20) + (1 << 19)} bytes" in plan_for("scatter", A3, sizes="1M", max_memory="2M").rows[0].reason


def test_a_profiler_window_holds_fewer_large_cases():
    lengths = [kernel_batch_length([size] * 100, Options()) for size in (1 << 10, 1 << 30, 1 << 40)]
    assert lengths == [48, 4, 1]


def test_a_parser_that_works_is_progress_and_one_that_waits_is_not():
    from hccl_bench.ranks.worker.profiling import pulsing_while_busy

    def pulses(command):
        seen = []
        with subprocess.Popen(command) as child, pulsing_while_busy(lambda: seen.append(1)):
            child.wait()
        return len(seen)

    assert pulses([sys.executable, "-c", "import time\nwhile time.process_time() < 0.7: pass"]) >= 2
    assert pulses(["sleep", "0.7"]) <= 1


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("HCCL_BUFSIZE=200", "did you mean HCCL_BUFFSIZE?"),
        ("hccl_algo=ring", "did you mean HCCL_ALGO?"),
        ("HCCL_OP_EXPANSION_MODE=AI_CPU,AIVV", "no value 'AIVV'; did you mean AIV?"),
        ("HCCL_OP_EXPANSION_MODE=aiv", "no value 'aiv'; did you mean AIV?"),
        ("HCCL_OP_EXPANSION_MODE=HOST_TS", "not for the A3"),
        ("HCCL_ALGO=level0:NA;level1:ring", "between servers"),
        ("HCCL_BUFFSIZE=200M", "without a unit"),
        ("NCCL_ALGO=Ring", "no effect on hccl"),
        ("HCCL_FROBNICATE=1", "may have no effect"),
    ],
)
def test_a_setting_that_will_not_work_gets_a_warning(setting, words):
    (note,) = notes_on_settings(A3, env=[setting])
    assert words in note


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("level0:NA; level1:H-D_R", ""),
        ("allreduce=level0:NA;level1:ring/allgather=level0:NA;level1:NHR;level2:NB", ""),
        ("ring", "write it like level0:NA;level1:ring"),
        ("level0:NA;level1:ring;", "write it like"),
        ("level0:NA;level1:nhr", "did you mean 'NHR'?"),
        ("level0:NA;levl1:ring", "did you mean 'level1'?"),
        ("level1:ring;level1:NB", "level1 only once"),
        ("all_reduce=level0:NA;level1:ring", "did you mean 'allreduce'?"),
        ("allreduce=level1:ring/level1:NB", "start each part with its operator"),
    ],
)
def test_hccl_algo_is_read_as_hccl_reads_it(value, words):
    notes = notes_on_settings(machine(ids=[(0, 0), (0, 1)]), env=[f"HCCL_ALGO={value}"])
    assert len(notes) == bool(words) and words in "".join(notes)


def test_right_settings_get_no_warning_and_exported_slips_do():
    assert not notes_on_settings(A3, env=["HCCL_BUFFSIZE=200,", "HCCL_DETERMINISTIC=True"])
    assert not notes_on_settings(A3, env=["OMP_NUM_THREADS=1"])
    exported = replace(A3, settings={"HCCL_BUFSIZE": "<hidden>", "NCCL_ALGO": "Ring"})
    (note,) = notes_on_settings(exported, no_db=True)
    assert "did you mean HCCL_BUFFSIZE?" in note


def test_a_warning_that_every_rank_repeats_is_shown_once(capsys):
    once = WarningsOnce()
    once.show(["[W1226 a.cpp:168] Warning: The current CANN and Soc versions require processing for 32 padding size"])
    for rank in range(2):
        once.show([f"[rank{rank}]:[W1226 09:27:3{rank}.4005 a.cpp:168] Warning: padded", "  where", "an error"])
    assert capsys.readouterr().err.splitlines()[1:] == ["  where", "an error", "an error"]


@pytest.mark.parametrize(
    ("target", "flags", "words"),
    [
        ("allreduce", {}, ""),
        ("alltoall", {}, "needs one of allreduce"),
        ("allreduce", {"sizes": "1M"}, "a size above 16M"),
        ("allreduce", {"env": ["HCCL_OP_EXPANSION_MODE=AIV"]}, "the AI CPU mode"),
        ("allreduce", {"env": ["HCCL_DETERMINISTIC=true"]}, "HCCL_DETERMINISTIC"),
        ("allreduce", {"dtype": "fp32", "op": "prod"}, "prod and int64"),
        ("allreduce", {"algorithm": "ring"}, "not a tree"),
        ("allreduce", {"devices": "6"}, "the same number of ranks in each server"),
        ("allreduce", {"devices": "8"}, "HCCL_OP_RETRY_ENABLE"),
    ],
)
def test_a_row_is_zero_copy_only_where_every_condition_holds(target, flags, words):
    flags = {"memory": "zero_copy", "sizes": "64M", "devices": "4"} | flags
    (row,) = plan_for(target, machine(ids=[(0, 0), (0, 1)]), **flags).rows
    assert row.status == ("skipped" if words else "planned") and words in row.reason and exclusion(row)


@pytest.mark.parametrize(
    ("inventory", "flags", "words"),
    [
        (machine("Ascend910B3"), {"memory": "zero_copy"}, "needs the chip A3"),
        (machine(), {"accelerator": "aiv_only"}, "needs a 950"),
        (machine(), {"memory": "zero_copy", "devices": "2", "tiers": "1", "sizes": "64M"}, "would use 0, 2"),
        (machine(versions={"cann": "8.5.0", "torch_npu": "2.13.0"}), {"memory": "symmetric"}, "CANN 9.2"),
        (machine(versions={"cann": "9.2.0", "torch_npu": "2.7.1"}), {"memory": "symmetric"}, "2.7.1 lacks"),
    ],
)
def test_a_mode_that_the_machine_cannot_have_is_refused_by_name(inventory, flags, words):
    with pytest.raises(UserError, match=words):
        plan_for("allreduce", inventory, **flags)


def test_the_two_memory_modes_exclude_each_other_and_zero_copy_gets_its_variables():
    with pytest.raises(UserError, match="-z 1 and -m 1"):
        stand_in_request("all_reduce_test", {"zero_copy": "1", "symmetric_memory": "1"}, Observer())
    variables = zero_copy_variables(machine(ids=[(0, 0), (0, 1)]).locations)[6]
    assert variables == {"RANK": "6", "LOCAL_RANK": "2", "GROUP_RANK": "1", "LOCAL_WORLD_SIZE": "4"}
