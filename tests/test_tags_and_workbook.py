"""Tags, folders of many runs, and the Excel workbook."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import hccl_bench
from hccl_bench.base.errors import UserError
from hccl_bench.cases.result import unmeasured
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.plan.tags import parse_tag_filter
from hccl_bench.report.formats import FORMATS
from hccl_bench.store.run_folder import read_run
from tests.support.made_up import A3, plan_for, write_run
from tests.support.product import ROOT, bench, column, refused, table

FORMULA = '=HYPERLINK("x","y")'


@pytest.fixture
def nights():
    write_run("all/a/monday", "allreduce,allgather", sizes="1K,4K", tag=[f"note={FORMULA}", "机房=北京"])
    write_run("all/tuesday", sizes="1K", env=["HCCL_BUFFSIZE=100,200"], tag=["driver=25.2"])


def test_a_folder_of_runs_gives_rows_with_their_run_tags_and_settings(nights):
    rows = table(bench("report all --format csv").out)
    assert column(rows, "run") == ["monday"] * 4 + ["tuesday"] * 2
    assert column(rows, "tag_driver") == [""] * 4 + ["25.2"] * 2
    assert column(rows, "env_HCCL_BUFFSIZE")[3:] == ["", "100", "200"]
    assert rows[0]["tag_note"] == "'" + FORMULA and rows[0]["tag_机房"] == "北京"
    assert rows[0]["started"] == json.loads(Path("all/a/monday/run.json").read_text())["started"]
    assert list(rows[0]).index("run") == list(rows[0]).index("rank_times_us") + 1
    assert all("driver=25.2" in bench(f"report all --format {kind}").out for kind in ("table", "html"))


def test_a_workbook_opens_on_a_summary_and_has_figures_and_charts_for_each_collective(nights):
    bench("report all --output all.XLSX")
    book = openpyxl.load_workbook("all.XLSX")
    assert book.sheetnames == ["summary", "allreduce", "allgather", "results", "runs", "columns"]
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert any(cell.value == FORMULA for cell in cells) and not any(cell.data_type == "f" for cell in cells)
    monday = hccl_bench.load("all/a/monday").query("collective == 'allreduce'")
    peak = next(row for row in book.active.values if str(row[0]).startswith("monday: allreduce"))
    assert peak[1:4] == (monday.busbw_gb_s.max(), monday.time_us.min(), "4K")
    header, *rows = book["allreduce"].values
    assert (header[2], header[5]) == ("monday, 2 devices: time (µs)", "monday, 2 devices: bus bandwidth (GB/s)")
    assert [(row[1], row[2], row[5]) for row in rows] == list(
        monday[["size_bytes", "time_us", "busbw_gb_s"]].itertuples(index=False, name=None)
    )
    drawn = [[series.yVal.numRef.f for series in chart.series] for chart in book["allreduce"]._charts]
    assert drawn == [[f"'allreduce'!${column}$2:${column}$3" for column in columns] for columns in ("CDE", "FGH")]
    for sheet in book.worksheets[1:]:
        assert sheet.freeze_panes == "B2" and sheet.auto_filter.ref == sheet.dimensions


def test_a_workbook_keeps_empty_columns_and_skipped_rows_out_of_the_way():
    def spoiled(rows):
        return [unmeasured(rows[0], "skipped", "too large"), replace(rows[1], status="wrong", reason="#N/A"), *rows[2:]]

    write_run("run", sizes="1K,4K,1M", edit=spoiled)
    bench("report run --output r.xlsx")
    sheets = pd.read_excel("r.xlsx", sheet_name=None, keep_default_na=False, na_values=[""])
    assert list(sheets["results"].status) == ["wrong", "ok"] and not sheets["results"].isna().all().any()
    assert list(sheets["skipped"].reason) == ["too large"] and list(sheets["allreduce"]["size"]) == ["1M"]
    assert set(sheets["results"]) <= set(sheets["columns"].dropna().column) and sheets["results"].reason[0] == "#N/A"
    assert "Wrong data (1)" in set(sheets["summary"].iloc[:, 0])


def test_the_peak_of_a_copy_from_the_host_is_the_speed_of_one_device():
    write_run("run", "host_to_device", clock=lambda row: 100, inventory=A3, sizes="1M", devices="2")
    assert " 10.5 " in bench("report run").out
    bench("report run --output r.xlsx")
    assert 10.4858 in set(pd.read_excel("r.xlsx").iloc[:, 1])


def test_columns_are_chosen_and_ordered_in_every_format_that_has_them(nights):
    command, names = "report all --columns Time_us,tag_driver,p99_us,run", ["time_us", "tag_driver", "p99_us", "run"]
    assert list(table(bench(f"{command} --format csv").out)[0]) == names
    assert list(json.loads(bench(f"{command} --format json").out)[0]) == names
    lines = [line.split() for line in bench(command).out.splitlines()]
    assert (lines[0], lines[1], len(lines)) == (names, ["20.1024", "-", "-", "monday"], 7)
    bench(f"{command} --output r.xlsx")
    assert list(pd.read_excel("r.xlsx", "results")) == names
    assert "did you mean 'time_us'" in refused("report all --columns time")
    assert "html has no columns" in refused(f"{command} --output r.html")


def test_an_ending_that_cannot_be_written_is_refused(nights):
    assert ".xlsx" in refused("report all --output x.pdf") and not Path("x.pdf").exists()


def test_a_flag_adds_to_the_tags_of_a_scenario():
    Path("s.yaml").write_text("collectives: allreduce\ntags: {rack: 7, owner: lab}\n")
    assert plan_for("s.yaml", tag=["rack=8"]).options.tag == {"rack": "8", "owner": "lab"}
    with pytest.raises(UserError, match="NAME=VALUE"):
        plan_for("s.yaml", tag=["rack"])


UNSAFE_TAGS = [
    "api_token=hunter2",
    "db-password=hunter2",
    "ci=https://me:hunter2@ci/1",
    "note=a\x1b[2Jb\x07",
    "author=li",
]


@pytest.mark.parametrize("stored_plainly", [False, True])
def test_no_secret_or_control_character_of_a_tag_reaches_a_report(monkeypatch, stored_plainly):
    words = ["hccl-bench", "run", *(f"--tag={tag}" for tag in UNSAFE_TAGS)]
    monkeypatch.setattr("sys.argv", words)
    stored = write_run("run", sizes="1K", tag=UNSAFE_TAGS) / "run.json"
    assert "hunter2" not in stored.read_text()
    if stored_plainly:  # as an earlier release did
        plain = {"command": words, "tags": dict(tag.split("=", 1) for tag in UNSAFE_TAGS)}
        stored.write_text(json.dumps(json.loads(stored.read_text()) | plain))
    for kind in ("table", "csv", "json", "markdown", "html"):
        shown = FORMATS[kind].render([read_run(Path("run"))])
        assert not any(bad in shown for bad in ("hunter2", "\x1b", "\x07", "\\u001b")), kind
    assert read_run(Path("run")).record.tags == {
        "api_token": "<hidden>", "db-password": "<hidden>", "ci": "https://<hidden>@ci/1",
        "note": r"a\x1b[2Jb\x07", "author": "li",
    }  # fmt: skip


def test_runs_cannot_be_chosen_by_a_hidden_tag():
    with pytest.raises(UserError, match="choose runs by another tag"):
        parse_tag_filter(["api_key=a"])


def test_rows_carry_their_own_hosts_cann_and_kind_into_every_table():
    two_hosts = replace(
        A3,
        locations=tuple(RankLocation(rank, f"n{rank // 2}", device=rank % 2, physical=rank % 2) for rank in range(4)),
    )
    write_run("all/a", inventory=two_hosts, sizes="1K", devices="2,4")
    log = ROOT / "tests/fixtures/v1-42f9986/import"
    expected = [("n0", "8.3.RC1", "run"), ("n0 n1", "8.3.RC1", "run"), *[("", "", "import")] * 2]
    bench(f"report all {log} --output all.xlsx")
    names = ["hosts", "cann", "kind"]
    for frame in (
        hccl_bench.load("all", log),
        pd.read_excel("all.xlsx", "results"),
        pd.DataFrame(table(bench(f"report all {log} --format csv").out)),
    ):
        assert list(frame[names].astype("string").fillna("").itertuples(index=False, name=None)) == expected


def test_samples_name_their_host_and_both_hosts_if_the_run_moved():
    shutil.copytree(ROOT / "tests/fixtures/v1-42f9986/resumed", "run")
    samples = hccl_bench.load("run", samples=True)
    assert set(samples.host) == set(samples.hosts) == {"node01"} and set(samples.kind) == {"run"}
    data = json.loads(Path("run/run.json").read_text())
    data["hosts"], data["plan"]["seats"][1]["host"] = ["node01", "node02"], "node02"
    data["resumed"][0]["hosts"] = ["node01", "spare"]
    Path("run/run.json").write_text(json.dumps(data))
    samples = hccl_bench.load("run", samples=True)
    assert set(zip(samples["rank"], samples.host, strict=True)) == {(0, "node01"), (1, "node02 spare")}
    assert set(samples.hosts) == {"node01 node02 spare"}


def test_each_tag_keeps_a_label_of_its_own_in_prometheus():
    write_run("run", sizes="4K", tag=["a.b-c=1", "a_b_c=2", "机房=3", "机柜=4", "rack-name=5"])
    labels = next(text_string_to_metric_families(bench("report run --format prometheus").out)).samples[0].labels
    assert sorted(labels.values()) == list("12345") and (labels["tag_a_b_c"], labels["tag_rack_name"]) == ("2", "5")
