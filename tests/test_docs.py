"""The manual: its links resolve, its commands run, and it matches the code."""

import os
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

from hccl_bench.cli.main import cli
from tests.support import reference
from tests.support.product import ROOT, bench

REFERENCE = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *REFERENCE]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("docs/*/**/*.md")], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        if link.startswith("https://"):  # the tests have no network
            continue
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
    script = "".join(blocks(page, "sh"))
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr and "Warning" not in done.stderr, done.stderr


def test_the_table_of_columns_matches_the_code():
    assert reference.PAGE.read_text() == reference.current_page(), "run 'python -m tests.support.reference'"


@pytest.mark.parametrize("readme", ["README.md", "README_zh.md"])
def test_the_readme_lists_every_page(readme):
    assert [page.name for page in REFERENCE if f"(docs/{page.name})" not in (ROOT / readme).read_text()] == []


def test_the_files_that_the_architecture_names_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    names = re.findall(r"`([\w*/]+(?:\.py|/))`", text)
    folders = [ROOT, ROOT / "hccl_bench"]
    assert names and [name for name in names if not any(any(folder.glob(name)) for folder in folders)] == []


def test_the_flags_that_the_manual_shows_exist():
    shown = 0
    for page in PAGES:
        for name, rest in re.findall(r"hccl-bench ((?:db )?[a-z][a-z-]+) ([^`\n]*)", page.read_text()):
            if flags := set(re.findall(r"(?<!\S)--?[a-z][\w-]*", rest)) - {"--help"}:
                command = reduce(lambda group, word: group.commands[word], name.split(), cli)
                assert flags <= {flag for option in command.params for flag in option.opts}, (
                    f"{page.name}: {name} {rest}"
                )
                shown += len(flags)
    assert shown > 20


def test_every_command_has_an_example_that_fits_a_terminal():
    for command in (cli, *cli.commands.values(), *cli.commands["db"].commands.values()):
        text = command.get_help(command.context_class(command, terminal_width=78))
        assert "Example" in text and max(map(len, text.splitlines())) <= 80, command.name


def test_help_has_sections_with_the_common_options_first():
    text = bench("run --help").out
    places = [text.index(each) for each in ("What to measure:", "--dtype", "--out ", "Timing:", "--experts-per-token")]
    assert places == sorted(places) and "Check machines:" in bench("--help").out


def test_shell_completion():
    env = {"_HCCL_BENCH_COMPLETE": "bash_complete", "COMP_WORDS": "hccl-bench dia", "COMP_CWORD": "1"}
    assert bench("", env=env).out == "plain,diagnose\n"


def test_the_example_run_opens():
    assert "allgather" in bench(["report", ROOT / "results/example"]).out
