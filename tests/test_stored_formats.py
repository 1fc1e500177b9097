"""What earlier releases stored opens whole, and what a later one stored asks for an upgrade.

Each frozen file is read into today's types and written again. A key that was renamed or dropped is then missing.
"""

import json
import shutil
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest

import hccl_bench
from hccl_bench.base.errors import UserError
from hccl_bench.hardware.host import cpu_name
from hccl_bench.health.stored_diagnosis import read_diagnosis
from hccl_bench.report.formats import FORMATS
from hccl_bench.soak.page import soak_document
from hccl_bench.store.database.folder import open_database
from hccl_bench.store.kinds import DOCTOR, KINDS
from hccl_bench.store.results_csv import format_results, read_results
from hccl_bench.store.rounds import read_rounds, round_record
from hccl_bench.store.rows import rows_of
from hccl_bench.store.run_folder import in_order, read_plan, read_run, replay
from hccl_bench.store.run_record import read_record
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.store.soak_log import read_soak, soak_record
from hccl_bench.store.stored import FORMAT_VERSION, LaterRelease
from tests.support.made_up import plan_for
from tests.support.product import ROOT, bench, column, refused, results, table

FIXTURES = ROOT / "tests/fixtures"
SECOND = FIXTURES / "v1-42f9986"


def each(pattern):
    folders = sorted(path.parent for path in FIXTURES.glob(pattern))
    return pytest.mark.parametrize(
        "folder", folders, ids=lambda folder: "/".join(folder.relative_to(FIXTURES).parts[:2])
    )


def stored(folder, name="run.json"):
    return json.loads((folder / name).read_text())


def journal(folder, *types):
    records = map(json.loads, (folder / "journal.jsonl").read_text().splitlines())
    return [record for record in records if record["type"] in types]


def lost(old, new, place=""):
    """Lists the places in `old` that `new` lacks, or where it has another value. `new` may have further keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [where for key in old for where in lost(old[key], new.get(key, "absent"), f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [where for n, pair in enumerate(zip(old, new, strict=True)) for where in lost(*pair, f"{place}.{n}")]
    return [] if old == new else [f"{place}: {old!r} became {new!r}"]


def as_json(data):
    return json.loads(json.dumps(data))


def with_named_cases(plan):
    names = plan["case_fields"]
    curves = [
        curve | {"cases": [dict(zip(names, case, strict=True)) for case in curve["cases"]]} for curve in plan["curves"]
    ]
    return plan | {"case_fields": dict.fromkeys(names), "curves": curves}


def test_every_kind_of_run_has_a_fixture():
    kept = {name for name, kind in KINDS.items() if kind.is_run and kind != DOCTOR}
    assert {stored(path.parent)["kind"] for path in FIXTURES.glob("*/*/run.json")} == kept


@each("*/*/run.json")
def test_every_key_of_run_json_has_a_field(folder):
    record, old = read_record(folder), stored(folder)
    assert record.unknown_keys() == set() and lost(old, record.as_data()) == []
    plan = as_json(read_plan(folder, record).as_data())
    assert lost(with_named_cases(old["plan"]), with_named_cases(plan)) == []
    if "evidence" in old.get("diagnosis", {}):
        assert lost(old["diagnosis"]["evidence"], read_diagnosis(read_run(folder)).as_data()) == []


@each("*/*/run.json")
def test_every_cell_and_every_record_of_the_journal_is_read(folder):
    run = read_run(folder)
    assert lost(results(folder), table(format_results(run.rows))) == []
    for record in journal(folder, "rows", "withdrawn"):
        assert lost(record["rows"], as_json([row.as_data() for row in rows_of(record)])) == []
    replayed = in_order(replay(folder, read_plan(folder, run.record)))
    assert [(row.key, row.status) for row in replayed] == [(row.key, row.status) for row in run.rows]


@each("*/*/run.json")
def test_every_sample_is_read(folder):
    run = read_run(folder)
    rounds = [record for record in journal(folder, "round") if "key" in record or not run.traits.probes]
    again = [as_json(round_record(*pair)) for pair in read_rounds(folder, run.rows, titled_too=not run.traits.probes)]
    # Groups that ran together share a round, and a title is only for people.
    old, new = ({json.dumps(record["us"]): record | {"case": ""} for record in side} for side in (rounds, again))
    assert lost(old, new) == []


@each("*/soak/run.json")
def test_a_soak_keeps_its_periods_and_events(folder):
    log, periods, events = read_soak(folder), journal(folder, "soak_period"), journal(folder, "soak_event")
    assert lost([periods, events], as_json([list(map(soak_record, part)) for part in (log.periods, log.events)])) == []
    totals = soak_document(read_run(folder)).data
    for name in ("calls", "wrong", "stalls"):
        assert totals[name] == sum(case[name] for period in periods for case in period["cases"]) > 0


@each("*/*/run.json")
def test_every_run_can_be_reported(folder):
    report, old = FORMATS["markdown"].render([read_run(folder)]), stored(folder)
    assert all(text in report for text in (*old["hosts"], old["started"]))
    assert list(hccl_bench.load(folder).kind) == [old["kind"]] * len(results(folder))


@each("*/db/*/hccl/*/provenance.json")
def test_a_database_keeps_the_origin_of_every_row(folder):
    database, old = open_database(folder), stored(folder, "provenance.json")
    assert lost(old | {"format_version": FORMAT_VERSION}, json.loads(database.provenance.text())) == []
    rows = database.as_dataset().rows
    assert len(rows) == sum(map(len, old["rows"].values())) and all(row.timing == "pipelined" for row in rows)


@each("*/emulated-db/*/hccl/*/provenance.json")
def test_a_database_keeps_its_modes_and_the_tables_of_its_links(folder):
    old = stored(folder, "provenance.json")
    assert "AI_CPU" in json.dumps(old["origins"]) and {"host_to_device", "transfer"} <= old["rows"].keys()
    assert lost(old | {"format_version": FORMAT_VERSION}, json.loads(open_database(folder).provenance.text())) == []


@pytest.mark.parametrize(
    ("name", "states"),
    [("v3/split", ["good", "good", "untested", "untested"]), ("v3/emulated-diagnose", ["bad", "good", "good"])],
)
def test_a_stored_diagnosis_keeps_its_verdict(name, states):
    verdict = json.loads(bench(f"diagnose {FIXTURES / name} --format json", code=1).out)
    by_host = {each["host"]: each["state"] for each in verdict["host_states"]}
    assert by_host == {f"host{index}": state for index, state in enumerate(states)}


def copy_of(folder, edit=lambda data: None, name="run.json"):
    shutil.copytree(folder, "copy")
    data = stored(folder, name)
    edit(data)
    Path("copy", name).write_text(json.dumps(data))
    return Path("copy")


@each("*/interrupted/run.json")
def test_an_interrupted_run_resumes(folder):
    def as_if_made_here(data):
        data["chip"], data["versions"]["torch"] = cpu_name(), version("torch")
        data["my note"] = "kept"

    before = results(copy_of(folder, as_if_made_here))
    bench("resume copy")
    assert column(before, "status") == ["ok", "failed"] and column(results("copy"), "status") == ["ok", "ok"]
    assert results("copy")[0]["time_us"] == before[0]["time_us"]
    assert lost({"format_version": FORMAT_VERSION, "my note": "kept"}, stored(Path("copy"))) == []


def test_a_key_that_no_model_declares_cannot_be_written():
    with pytest.raises(TypeError, match=r"colour, diagnosis\.shade"):
        RunWriter.create(plan_for("allreduce"), "run", {"colour": 1, "diagnosis": {"shade": 2}})


LATER_RUNS = {
    "version": lambda data: data.update(format_version=FORMAT_VERSION + 1, hosts={"a": 1}),
    "kind": lambda data: data.update(kind="burn-in"),
    "axis of the release": lambda data: data.update(axes=["cache", "priority"]),
    "axis of a curve": lambda data: data["plan"]["curves"][1].update(priority="high"),
    "operation": lambda data: data["plan"]["curves"][1].update(collective="allscan"),
    "timing": lambda data: data["plan"]["curves"][1].update(timing="wall"),
    "plan": lambda data: data["plan"].update(racks=[]),
    "option": lambda data: data["plan"]["options"]["sweeps"][0].update(priority=["high"]),
    "seat": lambda data: data["plan"]["seats"][0].update(rack="a"),
    "topology": lambda data: data["plan"]["topology"].update(rails=8),
}


@pytest.mark.parametrize("novelty", LATER_RUNS)
def test_a_run_of_a_later_release_asks_for_an_upgrade(novelty):
    copy_of(SECOND / "run", LATER_RUNS[novelty])
    for read in (read_run, RunWriter.reopen):
        with pytest.raises(LaterRelease, match=r"run\.json: written by a later release .*; upgrade hccl-bench"):
            read(Path("copy"))


@pytest.mark.parametrize(("old", "new"), [('"cache":', '"priority":"high","cache":'), ('"type":"rows"', '"type":"x"')])
def test_a_journal_of_a_later_release_asks_for_an_upgrade(old, new):
    path = copy_of(SECOND / "import", lambda data: data.update(status="running")) / "journal.jsonl"
    path.write_text(path.read_text().replace(old, new))
    assert "upgrade hccl-bench" in refused("report copy")


def test_an_unknown_column_is_a_note_unless_it_alone_tells_two_cases_apart():
    header, first, second, *_ = (SECOND / "run/results.csv").read_text().splitlines()
    Path("r.csv").write_text(f"{header},priority\n{first},high\n{second},low\n")
    assert len(read_results(Path("r.csv"))) == 2
    Path("r.csv").write_text(f"{header},priority\n{first},high\n{first},low\n")
    with pytest.raises(LaterRelease, match="'priority'"):
        read_results(Path("r.csv"))
    bench(f"report {SECOND}/interrupted {SECOND}/resumed --output both.csv")
    assert len(read_results(Path("both.csv"))) == 4


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.update(format_version=FORMAT_VERSION + 1),
        lambda data: data.update(racks=[]),
        lambda data: data["origins"][0].update(rack="a"),
    ],
)
def test_a_database_of_a_later_release_asks_for_an_upgrade_and_is_not_written(edit):
    before = (copy_of(next(SECOND.glob("db/*/hccl/*")), edit, "provenance.json") / "provenance.json").read_text()
    for command in ("db check copy", f"db add {SECOND}/run --into copy --unchecked"):
        assert "upgrade hccl-bench" in (message := refused(command)) and "damaged" not in message
    assert Path("copy/provenance.json").read_text() == before


def places(data, depth=4):
    """Yields each container in the data, with one of its keys. A list gives only its first item."""
    keys = data if isinstance(data, dict) else range(len(data[:1])) if isinstance(data, list) else ()
    for key in keys:
        yield data, key
        yield from places(data[key], depth - 1) if depth else ()


@pytest.mark.parametrize("name", ["diagnose", "tune"])
def test_any_bad_value_in_run_json_is_one_clear_error_or_harmless(name):
    folder, data, refusals = copy_of(SECOND / name), stored(SECOND / name), []
    for holder, key in places(data):
        right = holder[key]
        for holder[key] in (None, [[]]):
            (folder / "run.json").write_text(json.dumps(data))
            try:
                run = read_run(folder)
                read_diagnosis(run)
                FORMATS["json"].render([replace(run, rows=run.rows[:1])])
            except UserError as error:
                refusals.append(str(error))
        holder[key] = right
    assert all(text.startswith("copy/run.json: ") and "\n" not in text for text in refusals)
    part = {"diagnose": "diagnosis", "tune": "tuning"}[name]
    assert refusals.count(f"copy/run.json: '{part}' is damaged; restore the file from a copy") == 2
