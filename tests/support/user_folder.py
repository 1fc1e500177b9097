"""A folder of a user's files, and random command lines that name them."""

import os
import shutil
from pathlib import Path

import click

from hccl_bench.cli.main import cli
from tests.support.made_up import write_run
from tests.support.product import ROOT

COMMANDS = {(name,): each for name, each in cli.commands.items() if name != "db"}
COMMANDS |= {("db", name): each for name, each in cli.commands["db"].commands.items()}
_TEXTS = {
    "hosts": "localhost\n",
    "good": "localhost\n",
    "notes.md": "my notes\n",
    "old.html": "<p>PASS</p>\n",
    "a.json": "{}\n",
    "skew.csv": "1,2\n2,1\n",
    "req.yaml": "requirements:\n- {collective: allreduce, devices: 2, sizes: 4K, max_time_us: 1e6}\n",
    "sub/s.yaml": "collectives: [alltoallv]\nsizes: 4K\ndevices: 2\nskew: ../skew.csv\nhostfile: ../hosts\n",
    "job.log": "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:\n"
    "1024 | 20 | 0.0512 | success\n",
}
_LINKS = {"hosts.md": "hosts", "record.json": "run/run.json", "dangling.md": "nowhere.md", "loop.md": "loop.md"}
# Lines that work, so that one mistake in them gets as far as it can.
_WORKING = """\
run sub/s.yaml --out new
resume run
hccl-test --install-shims bin
import job.log --collective allreduce --dtype fp32 --devices 2 --out new
report run --output notes.md
report db --output new.csv
compare run run2 --output a.json --output notes.md
history . --output a.json
db add run --db db
db check db --scenario new.yaml
db fit db --write
db export db --out new
profile sub --scenario new.yaml
diagnose --hostfile hosts --good-hosts good --bad-hosts bad --output a.json --out new
doctor --cross-check --output a.json
accept req.yaml --hostfile hosts --good-hosts good --output notes.md
accept req.yaml run --good-hosts good --output a.json
accept --from run --output new.yaml
tune sub/s.yaml --env A=1,2 --output hccl.env --output notes.md
model sub/s.yaml --db run --output notes.md --scenario new.yaml
algorithm mesh --grid 2,2
list dtypes""".splitlines()


def make_user_folder():
    """Fills the current folder."""
    Path("sub").mkdir()
    for name, text in _TEXTS.items():
        Path(name).write_text(text)
    write_run("run", sizes="4K,8K")
    write_run("run2", sizes="4K,8K")
    shutil.copytree(ROOT / "tests/fixtures/v2/db", "db")
    for name, target in _LINKS.items():
        Path(name).symlink_to(target)


def snapshot(folder):
    """Returns each entry's bytes and permissions, or its target if it is a link."""
    entries = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            entries[path] = content, path.lstat().st_mode
    return entries


def random_command_line(rng, names):
    """Returns the words of a command, and its arguments. `names` are the entries of the folder."""
    words = rng.choice(_WORKING).split()
    command = tuple(words[:2]) if words[0] == "db" else (words[0],)
    words = words[len(command) :]
    options = [each for each in COMMANDS[command].params if isinstance(each, click.Option)]
    of_files = [each for each in options if isinstance(each.type, click.Path)] or options

    def name():
        chosen = rng.choice(names)
        return rng.choice(
            [chosen, chosen, f"~/{chosen}", f"./sub/../{chosen}", os.path.abspath(chosen), f"{chosen}/x.md"]
        )

    for _ in range(rng.choice([1, 1, 2, 3])):
        values = [place for place, word in enumerate(words) if not word.startswith("-")]
        place, other = (rng.choice(values) if values else 0 for _ in range(2))
        match rng.choice(["swap", "unset", "empty", "name", "name", "glob", "flag", "file flag", "file flag", "typo"]):
            case "swap" if values:
                words[place], words[other] = words[other], words[place]
            case "unset":
                words[place : place + 1] = []
            case "empty":
                words[place : place + 1] = [""]
            case "name":
                words[place : place + 1] = [name()]
            case "glob":
                words[place : place + 1] = sorted(
                    map(str, Path().glob(rng.choice(["*.json", "*.md", "run*", "run/*"])))
                )
            case "flag" if options:
                option = rng.choice(options)
                words += [rng.choice(option.opts), *[rng.choice(["1", "2", "json", name()])] * (not option.is_flag)]
            case "file flag" if options:
                words += [f"{max(rng.choice(of_files).opts, key=len)}={name()}"]
            case _:
                words.insert(place, "--typo")
    return command, words
