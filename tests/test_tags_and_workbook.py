"""Tags, folders of many runs, and the Excel workbook."""

import json
from pathlib import Path

import openpyxl
import pytest

from hccl_bench.base.errors import UserError
from tests.support.made_up import plan_for, write_run
from tests.support.product import bench, column, refused, table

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


def test_a_workbook_has_a_pivot_for_each_collective_and_no_formula(nights):
    bench("report all --output all.XLSX")
    book = openpyxl.load_workbook("all.XLSX")
    assert book.sheetnames == ["results", "allreduce", "allgather", "runs"]
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert any(cell.value == FORMULA for cell in cells) and not any(cell.data_type == "f" for cell in cells)
    header, *rows = book["allreduce"].values
    assert header[0] == "size_bytes" and header[1].startswith("monday: allreduce bf16 sum, 2 devices")
    assert [row[:2] for row in rows] == [(1024, 20.1024), (4096, 20.4096)] and len(header) == 4


def test_an_ending_that_cannot_be_written_is_refused(nights):
    assert ".xlsx" in refused("report all --output x.pdf") and not Path("x.pdf").exists()


def test_a_flag_adds_to_the_tags_of_a_scenario():
    Path("s.yaml").write_text("collectives: allreduce\ntags: {rack: 7, owner: lab}\n")
    assert plan_for("s.yaml", tag=["rack=8"]).options.tag == {"rack": "8", "owner": "lab"}
    with pytest.raises(UserError, match="NAME=VALUE"):
        plan_for("s.yaml", tag=["rack"])
