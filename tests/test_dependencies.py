"""What each process loads, and what happens when a library is missing, broken or unfit."""

import json
import os
import re
from configparser import ConfigParser
from pathlib import Path

import pytest

from hccl_bench.documents.document import Document, Paragraph, Plot
from hccl_bench.documents.formats import as_html
from hccl_bench.hardware.releases import numpy_check
from hccl_bench.operations.trees.tree import BUILT_IN, Leaf, Parallel, built_in, from_json, to_json
from tests.support.decoders import write_config
from tests.support.launchers import by_hand
from tests.support.made_up import write_run
from tests.support.product import ONCE, ROOT, bench, column, finish, results
from tests.support.surveys import file_a3

# The bundle's libraries that a rank may meet are the container's, in any version. So a rank must not need them.
NOT_ON_A_RANK = {"click", "cloup", "packaging", "pydantic", "ruamel"}
ONLY_ON_THE_LEAD = {"charset_normalizer", "ijson", "matplotlib", "openpyxl", "pandas", "prometheus_client", "scipy"}
NOT_IN_A_FOLLOWER = ONLY_ON_THE_LEAD | {"filelock", "jinja2", "numpy", "rich", "torch"}
NOTE_IMPORTS = """
import sys
def note(event, arguments):
    if event == "import":
        with open("worker" if "hccl_bench.ranks.worker.main" in sys.orig_argv else "supervisor", "a") as notes:
            print(arguments[0].partition(".")[0], file=notes)
sys.addaudithook(note)
"""
BREAKAGES = {
    "missing": "raise ModuleNotFoundError(\"No module named 'matplotlib'\")",
    "for another numpy": "raise ValueError('numpy.dtype size changed <b>\\nsecond line')",
}


def noted(process):
    return set(Path(process).read_text().split())


def with_module(name, source):
    Path("planted").mkdir(exist_ok=True)
    Path(f"planted/{name}.py").write_text(source)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(Path("planted").resolve()), os.getenv("PYTHONPATH")]))}


def test_a_follower_and_its_rank_load_only_what_they_need():
    Path("mine.yaml").write_text("parallel: [{planner: mesh}, {planner: ring}]\nratio: [1, 3]\n")
    Path("sweep.yaml").write_text("collectives: allreduce\nalgorithm: [native, mesh, mine.yaml]\nsizes: 1K\n")
    watched = with_module("sitecustomize", NOTE_IMPORTS)
    for process in by_hand(f"run sweep.yaml {ONCE} --out run", extra=lambda rank: watched if rank else {}):
        finish(process)
    assert column(results(), "status") == ["ok"] * 3
    assert "pydantic" in noted("supervisor") and "torch" in noted("worker")
    # A host that has the scenario reads it, to find out whether the hosts agree.
    assert noted("supervisor") & NOT_IN_A_FOLLOWER <= {"charset_normalizer"}
    assert not noted("worker") & (NOT_ON_A_RANK | ONLY_ON_THE_LEAD)


@pytest.mark.parametrize(
    "command",
    ["diagnose --output d.html", "accept preflight", "tune allreduce", "resume run", "hccl-test all_reduce_test"],
)
def test_no_command_loads_the_leads_libraries_before_it_joins(command):
    stop_at_the_join = "from hccl_bench.ranks.rendezvous import joining\njoining.join = lambda *_, **__: sys.exit(0)\n"
    write_run("run")
    env = with_module("sitecustomize", NOTE_IMPORTS + stop_at_the_join)
    finish(*by_hand(command, ranks=[1], extra=lambda _: env))
    assert "pydantic" in noted("supervisor") and noted("supervisor") & NOT_IN_A_FOLLOWER <= {"charset_normalizer"}


def test_a_tree_reaches_the_ranks_unchanged():
    own = Parallel((Leaf("ring", (0, 1), "allgather", "t.yaml, line 2"), Leaf("mesh")), (1, 3))
    for tree in (own, *(built_in(name, (4, 2)) for name in BUILT_IN)):
        assert repr(from_json(to_json(tree))) == repr(tree)


def without_plots(command, breakage="missing", code=0):
    """A forked command would have matplotlib already."""
    return bench(command, code, env=with_module("matplotlib", BREAKAGES[breakage]), text=True)


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_page_without_matplotlib_keeps_its_numbers(breakage):
    write_run("run", dtype="bf16,fp32")
    warning, wrote = without_plots("report run --output page.html", breakage).err.splitlines()
    page = Path("page.html").read_text()
    assert warning.startswith("warning: cannot draw a plot") and wrote == "wrote page.html"
    assert "This plot could not be drawn" in page and "<table" in page and "changed <b>" not in page


def test_an_image_without_matplotlib_is_one_error():
    write_run("run")
    (line,) = without_plots("report run --output plot.png", code=3).err.splitlines()
    assert "No module named 'matplotlib'" in line and not Path("plot.png").exists()


def test_a_model_without_matplotlib_keeps_its_prices():
    file_a3("2,4")
    done = without_plots(f"model {write_config('llama-8b')} --tp 2,4 --tokens 1,32 --db results/db --plot plot.png")
    assert "warning: plot.png is not written" in done.err and not Path("plot.png").exists()
    assert done.out.count("* ") == 2


def test_a_verdict_without_matplotlib_keeps_its_exit_code_and_its_files():
    write_run("base")
    write_run("new", clock=lambda row: 1e6)
    done = without_plots("compare base new --output page.html --output verdict.json", code=1)
    assert done.err.count("cannot draw a plot") == 1 and "slower" in Path("page.html").read_text()
    assert json.loads(Path("verdict.json").read_text())


def test_a_diagnosis_without_matplotlib_measures_and_judges():
    done = without_plots(
        "diagnose --backend gloo --devices 2 --out run --output page.html --good-hosts good", code=None
    )
    assert done.returncode in (0, 1) and "Traceback" not in done.err, done.err  # a busy machine has slow ranks
    assert "ok" in column(results(), "status") and Path("good").exists()
    assert "This plot could not be drawn" in Path("page.html").read_text()


def test_one_plot_that_fails_spares_the_others_but_ctrl_c_does_not():
    def interrupted():
        raise ImportError from KeyboardInterrupt()

    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        page = as_html(Document("title", [Plot(lambda: 1 / 0), Plot(lambda: "<svg>good</svg>"), Paragraph("after")]))
    assert "<svg>good</svg>" in page and "after" in page
    with pytest.raises(KeyboardInterrupt):
        as_html(Document("title", [Plot(interrupted)]))


@pytest.mark.parametrize(
    ("numpy", "cann", "mark"),
    [
        ("1.23.5", "8.0.RC3", "ok"), ("1.26.4", "", "ok"), ("2.1.2", "9.0.0", "ok"), ("2.4.6", "10.0.0", "ok"),
        ("2.0.2", "8.2.RC1", "FAIL"), ("2.4.6", "8.0.0", "FAIL"), ("1.21.3", "9.0.0", "FAIL"), ("", "9.0.0", "FAIL"),
        ("2.4.6", "8.5.0", "note"), ("2.0.0rc1", "", "note"),
    ],
)  # fmt: skip
def test_numpy_is_judged_by_the_version_of_cann(numpy, cann, mark):
    found, text = numpy_check(numpy, {"cann": cann})
    assert found == mark and numpy in text and ("pip install" in text) == (mark != "ok")


def test_the_manual_gives_a_reason_for_every_dependency():
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    required = re.findall(r"^[\w.-]+", setup["options"]["install_requires"], re.MULTILINE)
    rows = re.findall(r"^\| ([^|]+) \|", (ROOT / "docs/install.md").read_text(), re.MULTILINE)
    assert len(required) > 10 and set(required) <= {name for row in rows for name in row.split(", ")}
