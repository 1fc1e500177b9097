"""No command line, however mistyped, costs a user a file."""

import contextlib
import multiprocessing
import os
import random
import shutil
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

import pytest

from hccl_bench.base.errors import Fault
from hccl_bench.cli.main import main
from hccl_bench.ranks.rendezvous.joined_ranks import JoinedRanks
from tests.support import no_ranks
from tests.support.user_folder import COMMANDS, make_user_folder, random_command_line, snapshot

LINES = 1000  # for each seed
OUTPUTS = ("outputs", "output", "out", "scenario", "plot", "shims", "good_hosts", "bad_hosts", "untested_hosts", "into")
STORED = ("run", "run2", "db")
WRITE_A_DATABASE = (("run",), ("resume",), ("db", "add"), ("db", "fit"))


def named_outputs(command, words):
    """Returns the places that the command may change."""
    values = COMMANDS[command].make_context(command[-1], list(words)).params
    changing = {("resume",): ["folder", "db"], ("db", "fit"): ["folder"], ("db", "add"): ["db"], ("run",): ["db"]}
    named = [values.get(name) for name in (*OUTPUTS, *changing.get(command, ()))]
    named = [each for value in named for each in (value if isinstance(value, tuple) else [value]) if each]
    return [Path(os.path.realpath(os.path.expanduser(each))) for each in (*named, "results", "cross-check.json")]


def check_line(command, words, before, read):
    sys.argv = ["hccl-bench", *command, *words]
    read.clear()
    with pytest.raises(SystemExit) as ended:
        main()
    inputs, after = set(read), snapshot(Path.cwd())
    changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
    if ended.value.code == 2:
        assert not changed
    elif changed:
        allowed = named_outputs(command, words)
        assert all(any(path.is_relative_to(each) or path in each.parents for each in allowed) for path in changed)
        assert before.keys() <= after.keys()
        if command not in WRITE_A_DATABASE:
            assert not changed & before.keys() & inputs
            assert not [path for path in changed & before.keys() if path.relative_to(Path.cwd()).parts[0] in STORED]
    return ended.value.code, changed


def try_lines(seed, report):
    """Runs in a process of its own, since the commands take over its signals. No rank starts."""
    read = set()

    def watch(event, arguments):
        if event == "subprocess.Popen":
            raise Fault("this test starts no process")
        if event == "open" and arguments[1] in ("r", "rb") and isinstance(arguments[0], str | Path):
            callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
            if "write_for_now" not in callers:  # which keeps the old content, to put it back
                read.add(Path(os.path.realpath(arguments[0])))

    def no_machines(*arguments):
        raise Fault("this test has no devices")  # a machine that stops the job has not refused its command line

    JoinedRanks.survey = no_machines
    folder, rng, codes = Path("home").absolute(), random.Random(seed), Counter()
    folder.mkdir(), os.chdir(folder), make_user_folder(), shutil.copytree(folder, "../clean", symlinks=True)
    os.environ |= {"HOME": str(folder), "MPLCONFIGDIR": str(folder.parent / "cache")}
    before = snapshot(folder)
    names = [*sorted(str(path.relative_to(folder)) for path in before), "new.md", "new.yaml", "new"]
    sys.addaudithook(watch)
    with open(os.devnull, "w") as null, contextlib.redirect_stdout(null), contextlib.redirect_stderr(null):
        for _ in range(LINES):
            command, words = random_command_line(rng, names)
            try:
                code, changed = check_line(command, words, before, read)
            except BaseException:
                return report.send(f"{command} {words}\n{traceback.format_exc()}")
            signal.alarm(0)
            codes["refused" if code == 2 else "wrote" if changed else "read"] += 1
            if changed:
                os.chdir(folder.parent), shutil.rmtree(folder)
                os.chdir(shutil.copytree("clean", folder, symlinks=True))
    return report.send(codes)


@pytest.mark.skipif(no_ranks.SWITCH in os.environ, reason="runs commands that would start ranks")
@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", "2"))))
def test_a_refusal_changes_nothing_and_anything_else_only_the_named_outputs(seed):
    context = multiprocessing.get_context("fork")
    received, report = context.Pipe(duplex=False)
    process = context.Process(target=try_lines, args=(seed, report))
    process.start()
    report.close()
    codes = received.recv()
    process.join()
    assert isinstance(codes, Counter), codes
    assert codes["refused"] > LINES / 2 and codes["wrote"] > LINES / 20, codes
