"""Closed streams, an early Ctrl-C, and what starting must not import."""

import contextlib
import signal
from functools import partial
from pathlib import Path

import pytest

from hccl_bench.ranks.signals import Interrupted, raising_on_signals
from hccl_bench.ranks.watch import ParentWatch
from tests.support import preloading
from tests.support.product import ONCE, bench, column, refused, results


def redirected(how):
    return ["bash", "-c", f'exec "$@" {how}', "bash"]


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_change_no_exit_code(closed):
    bench("list dtypes", under=redirected(closed))
    assert bench("report absent", code=2, under=redirected(closed)).out == ""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_stdout_is_one_error():
    (line,) = bench("list dtypes", code=3, under=redirected(">/dev/full")).err.splitlines()
    assert "cannot write to stdout" in line


def test_a_run_needs_neither_streams_nor_pandas():
    Path("pandas.py").write_text("open('pandas was imported', 'w')\nraise ImportError")
    env = {"PYTHONPATH": str(Path.cwd())}
    bench("--help", env=env)
    bench("run alltoallv --skew zipf:1 --dry-run", env=env)
    command = f"run alltoallv --skew zipf:1:reverse --devices 3 --sizes 6K --no-db --out run {ONCE}"
    bench(command, env=env, under=redirected(">&- 2>&-"))
    assert column(results(), "status") == ["ok"] and not Path("pandas was imported").exists()


@pytest.mark.parametrize("module", ["click", "pydantic"])
def test_ctrl_c_during_an_import_is_quiet(module):
    Path(f"{module}.py").write_text(
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\n"
        "except KeyboardInterrupt as error:\n    raise ImportError from error\n"
    )
    in_foreground = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores Ctrl-C
    assert bench("run --dry-run", code=130, preexec_fn=in_foreground).err.strip() == ""


@pytest.mark.parametrize(
    "arguments", ["ring --grid 3000", "ring --grid 1800", "mesh --grid 2 --size 1T --ccl-buffer 1K"]
)
def test_a_proof_past_the_limit_is_refused(arguments):
    assert "limit of 5,000,000 steps and transfers" in refused(f"algorithm {arguments}")


def test_help_loads_no_operation():
    imports = bench("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "hccl_bench.timing.modes" in imports and "hccl_bench.operations.registry" not in imports


def test_ctrl_c_during_the_fork_of_a_worker_ends_the_run(no_process_left):
    Path("sitecustomize.py").write_text(
        "import os, signal\nos.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))"
    )
    done = bench(f"run allreduce --sizes 1K {ONCE} --env A=1 --out run", code=130, env={"PYTHONPATH": str(Path.cwd())})
    assert "interrupted" in done.err and "ok" not in column(results(), "status")


def test_a_swallowed_signal_is_raised_again_and_the_callers_handler_is_called():
    called = []
    before = signal.signal(signal.SIGTERM, lambda number, _: called.append(number))
    try:
        with pytest.raises(Interrupted), raising_on_signals():
            with contextlib.suppress(Interrupted):
                signal.raise_signal(signal.SIGTERM)
            assert not called
            ParentWatch(None).check()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert called == [signal.SIGTERM]


@pytest.mark.parametrize(("flags", "starts"), [("", 1), ("--devices 2,3", 1), ("--grid 3", 2)])
def test_workers_start_before_the_job_opens_and_a_wrong_guess_costs_only_a_second_start(flags, starts):
    Path("sitecustomize.py").write_text(
        "import sys\ndef note(event, arguments):\n"
        "    if event == 'subprocess.Popen' and 'hccl_bench.ranks.worker.main' in arguments[1]:\n"
        "        print('late' if 'hccl_bench.job.start' in sys.modules else 'early', file=open('starts', 'a'))\n"
        "sys.addaudithook(note)\nfrom hand_over import hand_over\nhand_over()\n"
    )
    bench(f"run allreduce --sizes 6K {flags} {ONCE} --no-db", env={"PYTHONPATH": f"{Path.cwd()}:{preloading.FOLDER}"})
    assert Path("starts").read_text().split() == ["early", "late"][:starts]
