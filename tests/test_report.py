import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hccl_bench.cases.case import Case
from hccl_bench.hardware.expectations import ceiling_gb_s, published_for
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.plan.device_naming import conclusion
from hccl_bench.report.formats import FORMATS
from hccl_bench.report.overview import summarise
from hccl_bench.store.datasets import open_dataset
from hccl_bench.store.run_folder import read_run
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.sweep.tables.terminal import results_table
from tests.support.made_up import A3, plan_for, straight, timed_rows, write_run
from tests.support.product import ROOT, SHARED, bench, column, needs_shared, refused, table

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


A2 = Inventory("hccl", "Ascend910B3", 64 << 30, 192 << 20, versions={"cann": "8.5.0"})
A2_NAME, A3_NAME = "ATLAS_800_A2_313T_64G", "ATLAS_800_A3_752T_128G_DIE"


def case_on(device, collective, n, tier):
    sizes = {"size_bytes": 1, "message_bytes": 1}
    return Case(collective=collective, dtype="bf16", num_devices=n, topology_tier=tier, device=device, **sizes)


@pytest.mark.parametrize(
    ("device", "collective", "n", "tier", "ceiling", "published"),
    [
        (A2_NAME, "allreduce", 2, 1, 28, 18.5),
        ("Ascend910B3", "allreduce", 8, 1, 196, 124),
        (A2_NAME, "sendrecv", 8, 1, 28, None),
        (A2_NAME, "allreduce", 2, 0, 25, None),
        (A2_NAME, "allreduce", 16, 0, 196 + 25, None),  # all of a device's links
        (A2_NAME, "alltoall", 16, 0, 25 * 15 / 8, None),  # 8 of its 15 parts cross RoCE
        ("ATLAS_800_A2_280T_64G_PCIE", "allreduce", 8, 0, 64, None),
        (A3_NAME, "allgather", 2, 2, 224, None),
        (A3_NAME, "allgather", 16, 1, 210, 181),
        (A3_NAME, "allgather", 16, 0, 210, None),
        (A3_NAME, "allreduce", 32, 0, 196 * 31 / 30, 150),
        ("ATLAS_800_A3_560T_128G_DIE_ROCE", "alltoall", 32, 0, 24.5 * 31 / 16, None),
        ("ATLAS_800_A3_560T_128G_DIE_ROCE", "allreduce", 32, 0, 196 + 24.5, None),
        ("ATLAS_350_425T_112G", "allreduce", 8, 1, None, None),
        ("Ascend310P", "allreduce", 2, 1, None, None),
    ],
)
def test_ceilings_and_published_figures(device, collective, n, tier, ceiling, published):
    case = case_on(device, collective, n, tier)
    assert ceiling_gb_s(case) == pytest.approx(ceiling)
    found = published_for(case)
    assert (found and found.busbw_gb_s[n]) == published


def test_a_group_that_crosses_roce_is_not_held_against_hccs():
    across = replace(case_on(A3_NAME, "allreduce", 32, 0), tier_name="RoCE")
    assert published_for(across) is None and ceiling_gb_s(replace(across, num_devices=2)) == 24.5
    run = open_dataset(write_run("run", inventory=A3, config=A3_NAME))
    run = replace(run, rows=[replace(row, topology_tier=0, tier_name="RoCE") for row in run.rows])
    (summary,) = summarise(run)
    assert summary.share_of_nominal == pytest.approx(summary.peak.busbw_gb_s / 24.5)


@needs_shared
def test_the_published_a2_figures_are_those_of_the_public_curves():
    for collective in ("allreduce", "alltoall"):
        rows = table((SHARED / f"curves/{collective}_910b.csv").read_text())
        figures = published_for(case_on(A2_NAME, collective, 8, 1))
        for n, figure in figures.busbw_gb_s.items():
            own = [(int(row["size_bytes"]), float(row["time_us"])) for row in rows if int(row["num_devices"]) == n]
            size, us = min(own, key=lambda point: abs(point[0] - figures.size_bytes))
            assert size * COLLECTIVES[collective].bus_factor(n) / us / 1e3 == pytest.approx(figure, rel=0.02)


def test_is_this_normal():
    def clock(row):
        return 50 + row.size_bytes / 14e3

    for name, last in (("long", "1G"), ("middle", "16M"), ("short", "256K")):
        write_run(name, clock=clock, inventory=A2, device_name=A2_NAME, maxbytes=last)
    for kind in ("markdown", "html"):
        page = bench(f"report long middle short --format {kind}").out
        shown = " ".join(re.sub(r"<[^>]*>|\|", " ", page).replace("\\", "").split())
        section = shown[shown.rindex("Is this normal?") : shown.index("The ceiling comes from")]
        assert re.search(r"long: .* 28 \(50%\) 18.5 \(76%\) \[1\] no middle: .* 28 \(48%\) - no", section), section
        assert "short" not in section and "aiconfigurator-npu" in shown and "N - 1 links" in shown
    assert re.search(r"Is this normal.*\nlong: .* 28 \(50%\) +18.5 \(76%\)\n", bench("report long short").out)
    run = open_dataset(Path("long"))
    results, hints, _ = results_table(run.rows[-4:]).split("\n\n")
    assert "28 (50%)" in hints and hints.count("\n") < results.count("\n") and max(map(len, hints.splitlines())) <= 80
    rising = [row for row in run.rows if row.size_bytes in (1 << 16, 16 << 20)]
    assert "still rising" in results_table(rising) and "published" not in results_table(rising)
    launch_bound = [replace(row, timing="pipelined", launch_us=row.time_us) for row in run.rows]
    spoiled = [[replace(run.rows[0], status=status), *run.rows[1:]] for status in ("wrong", "failed")]
    for rows in (launch_bound, run.rows[:5], *spoiled):
        assert "normal" not in results_table(rows)
    assert "ceiling" not in results_table(run.rows, Topology((4, 2, 4)))
    assert "normal" not in results_table(open_dataset(write_run("cpu", config=A2_NAME)).rows)


def test_an_a3s_tiers_are_explained_and_one_host_shows_no_cluster_grid():
    shown = " ".join(results_table(timed_rows(plan_for("allreduce", A3, devices="2,4", sizes="1K"))).split())
    assert "intra_pod is inside one server; die_level is between the two dies" in shown and "inter_pod" not in shown
    plan = plan_for("allreduce", A2)
    assert "1 server" in conclusion(plan, A2) and "grid" not in conclusion(plan, A2)
    assert "the grid [2, 4]" in conclusion(plan_for("allreduce", A2, grid="2,4"), A2)
    screen = bench(f"run allreduce --dry-run --hosts 1 --config {A2_NAME}").out
    assert "128" not in screen and "torchrun" not in screen and "hccl-bench run allreduce" in screen


def test_many_skipped_curves_are_counted_by_their_reason():
    rows = timed_rows(plan_for("allreduce,allgather,alltoall", npus="2", devices="2", tiers="all", dtype="all"))
    shown = results_table(rows)
    assert f"Skipped: {sum(row.status == 'skipped' for row in rows)} cases" in shown
    assert shown.count("has one unit") == 1 and "allgather fp32, 2 devices, tier 1" in shown


def test_a_databases_page_has_its_coverage_and_error_and_no_bands():
    write_run("a", noise=0.05, sizes="1K,4K,16K,1M")
    bench("db add a")
    (curve,) = json.loads(bench("db check results/db --format json").out)["curves"]
    text = bench("report results/db --format markdown").out
    assert (
        f"| allreduce | 2 | 1 (intra_host) | 4 | 1K | 1M | {curve['mean_percent']}% | {curve['worst_percent']}% |"
        in text
    )
    assert "also reads allgather, reducescatter, alltoallv" in text and "| curve | peak bus bandwidth (GB/s) |" in text
    database, run = (bench(f"report {name} --format html").out for name in ("results/db", "a"))
    assert ("bands" in database, "Coverage" in database, "bands" in run, "Coverage" in run) == (
        False,
        True,
        True,
        False,
    )


def test_only_pages_follow_the_language():
    write_run("a", sizes="1K")
    assert "## 摘要" in bench("report a --format markdown --lang zh").out
    assert bench("report a --lang zh").out == bench("report a").out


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
        outside_code = re.sub(r"(?ms)^```$.*?^```$", "", Path(name).read_text())
        assert "<script" not in outside_code and "&lt;script" in outside_code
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
    assert "report: a, b</title>" in page and "<script" not in page and " src=" not in page
    order = [page.index(heading) for heading in ("Summary</h2>", "by size</h2>", "of devices</h2>", "measured</h2>")]
    assert order == sorted(order) and page.count("<svg") == 4 and "Skipped (2)" in page
    links = re.findall(r'<a href="#(.*?)">(.*?)</a>', page)
    assert len(links) >= 5 and all(f'<h2 id="{anchor}">{text}</h2>' in page for anchor, text in links)


def test_format_version_1_still_opens():
    fixtures = ROOT / "tests/fixtures/v1"
    stored = table((fixtures / "run/results.csv").read_text())
    assert [row | {"run": "run"} for row in stored] == [
        {name: row[name] for name in (*stored[0], "run")}
        for row in table(bench(f"report {fixtures}/run --format csv").out)
    ]
    assert "0 errors" in bench(f"db check {fixtures}/db").out
    assert len(json.loads(bench(f"compare {fixtures}/db {fixtures}/run --format json").out)["curves"]) == 2
    shutil.copytree(fixtures, "copy")
    Path("copy/run/results.csv").unlink()  # so that the plan and journal are read
    assert "added 0, updated 4" in bench("db add copy/run --db copy/db --unchecked").out


def test_a_run_that_failed_before_its_first_row_opens_and_says_why():
    writer = RunWriter.create(replace(plan_for("allreduce", out="run"), rows=[]), "diagnose", {})
    writer.end("failed", 3, error="rank 1 crashed")
    runs = [read_run(Path("run"))]
    for kind in ("table", "markdown", "html"):
        assert "rank 1 crashed" in FORMATS[kind].render(runs), kind
    assert json.loads(FORMATS["json"].render(runs)) == [] and FORMATS["xlsx"].render(runs)
    assert refused("report run --output run.png")
