"""Which times the database takes, and which give way."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.database.audit import audit
from hccl_bench.database.filing import add, file_sweep
from hccl_bench.database.offers import AddOptions, exclusion
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.job.observer import Observer
from hccl_bench.store.database.folder import open_database
from hccl_bench.store.run_folder import read_plan, read_run
from hccl_bench.store.run_record import read_record
from hccl_bench.timing.modes import TIMINGS, TimingMode
from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import bench, column, refused, table

NAME = "ATLAS_800_A3_752T_128G_DIE"
FOLDER = Path(f"results/db/{NAME}/hccl/v8.3.RC1")
TABLE = FOLDER / "hcom_allReduce_.csv"


def sweep(out, time_us, timing, sizes="1K", mode="AIV", settings=None, target="allreduce", **more):
    """Files a made-up run on an A3 as `run` does, and returns what it said."""
    settings = ({"HCCL_OP_EXPANSION_MODE": mode} if mode else {}) | (settings or {})
    run = write_run(
        out, target, lambda _: time_us, inventory=replace(A3, settings=settings), device_name=NAME, timing=timing,
        sizes=sizes, facts={"settings": settings}, **more,
    )  # fmt: skip
    said, record = [], read_record(run)
    observer = SimpleNamespace(say=said.append, warn=said.append)
    file_sweep(read_plan(run, record), read_run(run).rows, run, record.started, settings, observer)
    return "\n".join(said)


def added(*sources, root="results/db", **options):
    (filed,) = add(list(map(Path, sources)), AddOptions(Path(root), **options), Observer())
    return filed


def durations():
    return column(table(TABLE.read_text()), "Duration(us)")


def follow(said, beginning):
    """Runs the command that ends the line with this beginning."""
    (line,) = (line for line in said.splitlines() if line.startswith(beginning))
    return bench(shlex.split(line.partition(": hccl-bench ")[2])).err


def within(share):
    return lambda rows: [
        replace(row, ci_low_us=row.time_us * (1 - share), ci_high_us=row.time_us * (1 + share)) for row in rows
    ]


def as_format_2(folder=FOLDER):
    """Rewrites the provenance as the last release wrote it."""
    data = json.loads((folder / "provenance.json").read_text())
    data["origins"] = [{key: origin[key] for key in ("run", "timing", "tuning")} for origin in data["origins"]]
    data["rows"] = {name: {key: row[:2] for key, row in rows.items()} for name, rows in data["rows"].items()}
    (folder / "provenance.json").write_text(json.dumps(data | {"format_version": 2}))


def test_a_slow_card_changes_no_row_and_the_printed_commands_take_it_and_bring_the_old_one_back():
    sweep("good run", 20.65, "device", "1M")
    said = sweep("slow run", 61.64, "device", "1M")
    assert durations() == ["20.65"] and "filed 0 rows" in said
    assert f"new 61.6 us (from {Path('slow run').resolve()})" in said
    assert f"stored 20.6 us (from {Path('good run').resolve()})" in said
    said = follow(said, "to take the new rows")
    assert durations() == ["61.64"]
    follow(said, "to bring back the 1 time")
    assert durations() == ["20.65"] and open_database(FOLDER).entries("allreduce")[0].origin.run.endswith("good run")


@pytest.mark.parametrize(
    ("old_error", "new_us", "new_error", "kept", "conflict"),
    [(0, 124, 0, 124, False), (0, 126, 0, 100, True), (0, 76, 0, 76, False), (0, 74, 0, 100, True),
     (0.2, 130, 0.1, 130, False), (0.2, 140, 0.1, 100, True), (0.01, 130, 0.24, 100, False)],
)  # fmt: skip
def test_a_conflict_is_over_a_quarter_and_beyond_both_intervals(old_error, new_us, new_error, kept, conflict):
    sweep("a", 100, "device", edit=within(old_error))
    assert ("conflict" in sweep("b", new_us, "device", edit=within(new_error))) == conflict
    assert durations() == [f"{kept}.0"] and len(list(FOLDER.glob("backups/*"))) == (kept != 100)


def test_bringing_times_back_also_removes_the_sizes_that_came_with_the_bad_ones():
    sweep("good", 20, "auto", "1K,2K")
    said = follow(sweep("slow", 60, "auto", "1K,2K,4K"), "to take the new rows")
    sweep("later", 25, "auto", "8K")
    follow(said, "to bring back")
    assert durations() == ["20.0", "20.0", "25.0"]


def test_a_run_that_conflicts_at_most_sizes_adds_no_size_to_that_curve():
    sweep("a", 20, "device", "1K,2K,4K")
    assert "in doubt too" in sweep("b", 60, "device", "2K,3K") and durations() == ["20.0"] * 3
    sweep("c", 21, "device", "1K,2K,3K,4K", edit=lambda rows: [replace(rows[0], time_us=60, ci_low_us=None), *rows[1:]])
    assert durations() == ["20.0", "21.0", "21.0", "21.0"]


def test_a_row_that_is_known_to_worse_than_a_quarter_is_withheld():
    assert "1 row with an uncertainty of over 25%" in sweep("a", 20, "device", edit=within(0.26))
    assert "--unchecked" in refused("db add a") and not TABLE.exists()
    added("a", unchecked=True)
    assert durations() == ["20.0"]


def test_a_more_accurate_timing_replaces_a_curve_if_it_has_every_size_and_agrees():
    sweep("a", 14, "pipelined", "1K,2K")
    assert "have pipelined timing" in sweep("b", 12, "device") and "conflict" in sweep("c", 40, "device", "1K,2K")
    assert durations() == ["14.0"] * 2
    assert "bring back the 2 times" in sweep("d", 12, "device", "1K,2K")
    assert "2 left out" in sweep("e", 13, "pipelined", "1K,2K") and durations() == ["12.0"] * 2


def test_a_lower_bound_is_not_filed_by_itself_and_never_replaces_a_whole_time():
    assert "only a lower bound" in sweep("low", 10.4, "device", mode="") and not TABLE.exists()
    sweep("whole", 11, "auto", mode="")
    assert added("low").merge.refusals and durations() == ["11.0"]


@pytest.mark.parametrize(
    ("old", "mode", "timing"), [("device", "", "graph"), ("kernel", "", "auto"), ("device", "AIV", "auto")]
)
def test_whole_times_replace_the_lower_bounds_of_an_earlier_release(old, mode, timing):
    sweep("low", 10.4, old, "1K,2K", mode="", no_db=True)
    added("low")
    as_format_2()
    said = sweep("whole", 40.9, timing, mode=mode)
    assert durations() == ["40.9", "10.4"] and "filed 1 row" in said
    assert "1 row with only a lower bound" in "".join(audit(FOLDER).warnings)
    assert [entry.origin.expansion for entry in open_database(FOLDER).entries("allreduce")] == [
        mode or "AI_CPU",
        "AI_CPU",
    ]
    follow(said, "to bring back")
    assert durations() == ["10.4", "10.4"]


def test_modes_never_share_a_curve_and_the_check_says_when_tables_mix_them():
    sweep("a", 41, "graph", mode="")
    assert "filed 1 row" in sweep("b", 42, "graph", mode="AI_CPU") and not audit(FOLDER).warnings
    assert "in the AI_CPU mode" in sweep("c", 40, "graph") and durations() == ["42.0"]
    sweep("d", 12, "device", target="allgather")
    (warning,) = audit(FOLDER).warnings
    assert "AIV in 1 row of allgather; AI_CPU in 1 row of allreduce" in warning


def test_a_trials_curve_stays_until_the_printed_command_replaces_it():
    sweep("trial", 41, "auto", "1K,3K", mode="")
    said = sweep("main", 10, "auto", "1K,2K,4K")
    assert "does not take" in said and durations() == ["41.0"] * 2
    said = follow(said, "to take the new rows")
    assert durations() == ["10.0"] * 3 and not audit(FOLDER).warnings
    follow(said, "to bring back the 2 times")
    assert durations() == ["41.0"] * 2


def test_a_later_trial_does_not_decide_how_the_gaps_are_measured():
    sweep("main", 10, "auto", "1K,2K")
    sweep("trial", 41, "auto", mode="", target="allgather")
    bench("db check results/db --scenario gaps.yaml")
    scenario = Path("gaps.yaml").read_text()
    assert "prefer_aiv: true" in scenario and 'timing: "device"' in scenario
    shown = bench("db check results/db").out.splitlines()
    assert ["2", "2", "(die_level)", "22", "23", "24", "24"] in [line.split() for line in shown]


def test_a_new_timing_mode_stays_out_until_it_is_given_a_fidelity(monkeypatch):
    monkeypatch.setitem(TIMINGS, "new", TimingMode(name="new", summary=""))
    (row,) = plan_for("allreduce", A3, sizes="1K", devices="2").rows
    assert not exclusion(row) and "timing" in exclusion(replace(row, timing="new"))


@pytest.mark.parametrize("setting", ["HCCL_ALGO", "NCCL_ALGO"])
def test_a_truer_curve_under_other_settings_replaces_nothing(setting):
    sweep("a", 90, "pipelined")
    assert "1 left out" in sweep("b", 89, "device", settings={setting: "ring"}) and durations() == ["90.0"]


def test_spoilt_rows_never_overwrite_good_ones():
    sweep("a", 20, "pipelined")
    sweep("b", 900, "pipelined", settings={"ASCEND_LAUNCH_BLOCKING": "1"})
    assert added("b").merge.refusals and durations() == ["20.0"]
    assert len(added("b", root="other").changes) == 1


def test_rows_bound_by_the_host_need_an_explicit_add():
    said = sweep("a", 90, "pipelined", edit=lambda rows: [replace(row, launch_us=85) for row in rows])
    assert "bound by the host" in said and not TABLE.exists()
    added("a")
    assert durations() == ["90.0"]


def test_rows_that_fell_back_from_device_timing_need_an_explicit_add():
    said = sweep("a", 1909, "device", edit=lambda rows: [replace(row, timing="pipelined", launch_us=5) for row in rows])
    assert "1 row that fell back to another timing" in said and not TABLE.exists()
    added("a")
    assert durations() == ["1909.0"]


def test_a_tilde_that_names_no_user_is_part_of_the_name_as_in_the_shell():
    assert "filed 1 row in ~nosuchuser/db/" in sweep("a", 20, "auto", db="~nosuchuser/db")
    assert "~nosuchuser/model" in bench("db export ~nosuchuser/db --model ~nosuchuser/model").out
    assert "is a file; name the folder" in refused("db add a/results.csv")


def test_filing_names_the_line_that_makes_the_simulator_read_it():
    assert f'op_mapping.yaml say communication_data_ref: "{Path.cwd()}/' in sweep("a", 10, "device")
    assert "op_mapping.yaml" not in sweep("b", 10, "device")


def test_a_run_that_knew_only_its_chip_can_be_given_a_device_that_fits():
    locations = tuple(RankLocation(rank, "host", device=rank, physical=rank) for rank in range(2))
    inventory = replace(A3, chip="Ascend910B4", locations=locations, device_count=8, total_memory=61 << 30)
    facts = {"chip": inventory.chip, "devices": {"memory_bytes": inventory.total_memory}}
    run = write_run("a", inventory=inventory, sizes="1K", facts=facts)
    for name, tier in (("ATLAS_800_A2_280T_64G", "1"), ("ATLAS_800_A2_280T_64G_PCIE", "0")):
        folder = added(run, root="db", device_name=name).destination.folder
        assert folder == Path(f"db/{name}/hccl/v8.3.RC1")
        assert column(table((folder / TABLE.name).read_text()), "topology_tier") == [tier]
    with pytest.raises(UserError, match="the chip here is Ascend910B4"):
        added(run, root="db", device_name=NAME)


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


def test_kernel_times_that_an_earlier_release_took_on_an_ai_cpu_are_added_as_lower_bounds():
    sweep("old", 10.4, "kernel", mode="", no_db=True)
    record = Path("old/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 2}))
    assert "only a lower bound" in bench("db add old").err
    assert "filed 1 row" in sweep("new", 40.9, "auto", mode="") and durations() == ["40.9"]
