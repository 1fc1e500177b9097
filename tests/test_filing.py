"""Which times the database takes, and which give way."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.database.filing import AddOptions, add_runs, exclusion, file_sweep
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.job.observer import Observer
from hccl_bench.store.run_folder import read_plan, read_run
from hccl_bench.store.run_record import read_record
from hccl_bench.timing.modes import TIMINGS, TimingMode
from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import column, table

NAME = "ATLAS_800_A3_752T_128G_DIE"
FOLDER = Path(f"results/db/{NAME}/hccl/v8.3.RC1")
TABLE = FOLDER / "hcom_allReduce_.csv"


def sweep(out, time_us, timing, sizes="1K", settings=None, **more):
    """Files a made-up run as `run` does, and returns what it said."""
    facts = {"settings": settings or {}}
    run = write_run(
        out, clock=lambda _: time_us, inventory=A3, device_name=NAME, timing=timing, sizes=sizes, facts=facts, **more
    )
    said = []
    file_sweep(
        read_plan(run, read_record(run)),
        read_run(run).rows,
        run,
        settings or {},
        SimpleNamespace(say=said.append, warn=said.append),
    )
    return " ".join(said)


def durations():
    return column(table(TABLE.read_text()), "Duration(us)")


def test_a_truer_curve_replaces_a_worse_one_and_never_the_reverse():
    sweep("a", 90, "pipelined", "1K,2K")
    before = TABLE.read_text()
    assert "less accurate timing" in sweep("b", 12, "device") and durations() == ["12.0"]
    assert [path.read_text() for path in FOLDER.glob(f"{TABLE.name}.*.bak")] == [before]
    sweep("c", 10, "kernel")
    assert "1 left out" in sweep("d", 12, "device") and "1 left out" in sweep("e", 90, "pipelined")
    assert durations() == ["10.0"]


@pytest.mark.parametrize(("mode", "kept"), [("", "45.0"), ("AICPU_CacheDisable", "45.0"), ("AIV", "12.0")])
def test_device_timing_replaces_graph_timing_only_where_no_ai_cpu_works_ahead(mode, kept):
    settings = {"HCCL_OP_EXPANSION_MODE": mode} if mode else {}
    sweep("a", 45, "graph", settings=settings)
    sweep("b", 12, "device", settings=settings)
    assert durations() == [kept]


def test_a_new_timing_mode_stays_out_until_it_is_given_a_fidelity(monkeypatch):
    monkeypatch.setitem(TIMINGS, "new", TimingMode(name="new", summary=""))
    (row,) = plan_for("allreduce", A3, sizes="1K", devices="2").rows
    assert not exclusion(row) and "timing" in exclusion(replace(row, timing="new"))


@pytest.mark.parametrize("setting", ["HCCL_ALGO", "NCCL_ALGO"])
def test_a_truer_curve_under_other_settings_replaces_nothing(setting):
    sweep("a", 90, "pipelined")
    assert "1 left out" in sweep("b", 12, "device", settings={setting: "ring"}) and durations() == ["90.0"]


def test_spoilt_rows_never_overwrite_good_ones():
    sweep("a", 20, "pipelined")
    sweep("b", 900, "pipelined", settings={"ASCEND_LAUNCH_BLOCKING": "1"})
    (filed,) = add_runs([Path("b")], AddOptions(Path("results/db")), Observer())
    assert filed.merge.refused and durations() == ["20.0"]
    (filed,) = add_runs([Path("b")], AddOptions(Path("other")), Observer())
    assert filed.merge.counts["added"] == 1


def test_rows_bound_by_the_host_need_an_explicit_add():
    said = sweep("a", 90, "pipelined", edit=lambda rows: [replace(row, launch_us=85) for row in rows])
    assert "bound by the host" in said and not TABLE.exists()
    add_runs([Path("a")], AddOptions(Path("results/db")), Observer())
    assert durations() == ["90.0"]


def test_rows_that_fell_back_from_device_timing_need_an_explicit_add():
    said = sweep("a", 1909, "device", edit=lambda rows: [replace(row, timing="pipelined", launch_us=5) for row in rows])
    assert "1 row that fell back from device timing" in said and not TABLE.exists()
    add_runs([Path("a")], AddOptions(Path("results/db")), Observer())
    assert durations() == ["1909.0"]


def test_filing_names_the_line_that_makes_the_simulator_read_it():
    assert f'op_mapping.yaml says communication_data_ref: "{Path.cwd()}/' in sweep("a", 10, "device")
    assert "op_mapping.yaml" not in sweep("b", 10, "device")


def test_a_run_that_knew_only_its_chip_can_be_given_a_device_that_fits():
    locations = tuple(RankLocation(rank, "host", device=rank, physical=rank) for rank in range(2))
    inventory = replace(A3, chip="Ascend910B4", locations=locations, device_count=8, total_memory=61 << 30)
    facts = {"chip": inventory.chip, "devices": {"memory_bytes": inventory.total_memory}}
    run = write_run("a", inventory=inventory, sizes="1K", facts=facts)
    for name, tier in (("ATLAS_800_A2_280T_64G", "1"), ("ATLAS_800_A2_280T_64G_PCIE", "0")):
        (filed,) = add_runs([run], AddOptions(Path("db"), device_name=name), Observer())
        assert filed.folder == Path(f"db/{name}/hccl/v8.3.RC1")
        assert column(table((filed.folder / TABLE.name).read_text()), "topology_tier") == [tier]
    with pytest.raises(UserError, match="the chip here is Ascend910B4"):
        add_runs([run], AddOptions(Path("db"), device_name=NAME), Observer())


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"cache": "cold"}, "cannot be cold"),
        ({"env": ["TASK_QUEUE_ENABLE=2"]}, "TASK_QUEUE_ENABLE=2"),
        ({"env": ["HCCL_OP_EXPANSION_MODE=AIV"]}, "cannot capture broadcast on an A3"),
    ],
)
def test_what_cannot_be_captured_is_skipped_in_the_plan(flags, reason):
    (row,) = plan_for("broadcast", A3, timing="graph", sizes="1K", no_db=True, **flags).rows
    assert row.status == "skipped" and reason in row.reason
