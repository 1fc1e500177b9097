import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hccl_bench.analysis.summary import summarise
from hccl_bench.store.datasets import open_dataset
from tests.support.made_up import A3, straight, write_run
from tests.support.product import ROOT, bench, column, refused, table

NASTY = "<script>document.title='x'</script>[red]$x^$"


def test_the_summarys_figures():
    def clock(row):
        return (10 + row.size_bytes / 112e3) * (3 if row.size_bytes == 1 << 16 else 1)

    write_run("a", clock=clock, inventory=A3, device_name="ATLAS_800_A3_752T_128G_DIE", maxbytes="1G")
    (summary,) = summarise(open_dataset(Path("a")))
    assert summary.share_of_nominal == pytest.approx(0.5, abs=0.001) and summary.latency_us == pytest.approx(
        10, abs=0.01
    )
    assert (summary.half_peak_bytes, [cliff.after.size_bytes for cliff in summary.cliffs]) == (2 << 20, [1 << 16])
    assert "50%" in bench("report a").out
    write_run("cpu", config="ATLAS_800_A3_752T_128G_DIE")
    assert next(summarise(open_dataset(Path("cpu")))).share_of_nominal is None


def test_every_format_without_torch_and_names_stay_text():
    Path("torch.py").write_text("raise SystemExit('torch was imported')")
    write_run(
        "=1+1",
        device_name=NASTY,
        env=[f'A="{NASTY}",2'],
        sizes="1K,1T",
        edit=lambda rows: [replace(r, reason="\x1b[31m") for r in rows],
    )
    assert "[red]" in bench("report =1+1").out
    assert set(column(table(bench("report =1+1 --format csv").out), "run")) == {"'=1+1"}
    rows = json.loads(bench("report =1+1 --format json").out)
    assert (rows[1]["device"], rows[1]["size_bytes"], rows[1]["run"]) == (f"CPU_{NASTY}", 1 << 40, "=1+1")
    for name in ("r.md", "r.html", "r.svg"):
        bench(f"report =1+1 --output {name}")
        assert "<script" not in Path(name).read_text() and "&lt;script" in Path(name).read_text()
    assert ElementTree.parse("r.svg").getroot().tag.endswith("svg")
    bench("report =1+1 --output r.png")
    assert Path("r.png").read_bytes().startswith(b"\x89PNG")


def test_results_saved_by_a_spreadsheet_read_the_same():
    write_run("a", noise=0.1)
    clean = bench("report a").out
    text = Path("a/results.csv").read_text().replace(",", ";").replace(".", ",").replace("true", "TRUE")
    Path("a/results.csv").write_text("\ufeffMy run\n" + text.replace("\n", "\r\n"), newline="")
    assert bench("report a").out == clean
    Path("a/results.csv").write_text(text[:-60])
    assert "results.csv:16: " in refused("report a")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_real_browser():
    write_run("a", "allreduce,allgather", noise=0.05, devices="2,4", dtype="bf16,fp8", device_name=NASTY)
    write_run("b", clock=lambda row: 2 * straight(row))
    bench("report a b --output page.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update"
    command = [
        "chromium",
        *flags.split(),
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--user-data-dir=profile",
    ]
    command += [*["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom", Path("page.html").resolve().as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "<title>hccl-bench: a, b</title>" in page and "<script" not in page and " src=" not in page
    order = [
        page.index(heading)
        for heading in ("Summary</h2>", "against size</h2>", "against devices</h2>", "Provenance</h2>")
    ]
    assert order == sorted(order) and page.count("<svg") == 2 and "Skipped (2)" in page


def test_format_version_1_still_opens():
    fixtures = ROOT / "tests/fixtures/v1"
    stored = table((fixtures / "run/results.csv").read_text())
    assert [row | {"run": "run"} for row in stored] == [
        {name: row[name] for name in (*stored[0], "run")}
        for row in table(bench(f"report {fixtures}/run --format csv").out)
    ]
    assert (
        "0 errors" in bench(f"db check {fixtures}/db").out
        and "No regression" in bench(f"compare {fixtures}/db {fixtures}/run").out
    )
    shutil.copytree(fixtures, "copy")
    Path("copy/run/results.csv").unlink()  # so that the plan and journal are read
    assert "added 0, updated 4" in bench("db add copy/run --db copy/db").out
