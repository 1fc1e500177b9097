"""The manual: its links resolve, its commands run, and its tables match the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from hccl_bench.cli.main import cli
from hccl_bench.plan.scenario import bundled_scenarios
from tests.support import reference
from tests.support.product import ROOT, bench

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Beside other tests, a run may really be slower.
FINDINGS_PASS = 'hccl-bench() { command hccl-bench "$@" || [[ $?:$1 == 1:@(compare|diagnose) ]]; }\n'


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("docs/*/**/*.md")], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "sh") and p.name != "README_zh.md"], ids=lambda p: p.name
)
def test_commands_run(page):
    for block in blocks(page, "yaml"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = FINDINGS_PASS + "".join(blocks(page, "sh"))
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr and "Warning" not in done.stderr, done.stderr


def test_both_readmes_give_the_same_commands():
    for language in ("sh", "console"):
        assert blocks(ROOT / "README.md", language) == blocks(ROOT / "README_zh.md", language) != []


def test_tables_match_the_code():
    assert bench("list dtypes").out in blocks(ROOT / "docs/scenarios.md", "text"), "paste 'hccl-bench list dtypes'"
    assert [name for name in bundled_scenarios() if f"`{name}`" not in (ROOT / "docs/scenarios.md").read_text()] == []
    for path, text in reference.pages().items():
        assert path.read_text() == text, "run 'python -m tests.support.reference'"


def test_every_command_has_an_example_that_fits_a_terminal():
    for command in (cli, *cli.commands.values(), *cli.commands["db"].commands.values()):
        text = command.get_help(click.Context(command, terminal_width=78))
        assert "Example" in text and max(map(len, text.splitlines())) <= 80, command.name


def test_shell_completion():
    env = {"_HCCL_BENCH_COMPLETE": "bash_complete", "COMP_WORDS": "hccl-bench dia", "COMP_CWORD": "1"}
    assert bench("", env=env).out == "plain,diagnose\n"


def test_the_example_run_opens():
    assert "allgather" in bench(["report", ROOT / "results/example"]).out
