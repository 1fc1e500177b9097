"""Where --output may write, and that no old verdict stays there."""

import multiprocessing
import os
import resource
import signal
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.cli.documents import write_documents
from hccl_bench.cli.old_verdicts import withdraw_old_verdicts
from hccl_bench.documents.document import Document
from hccl_bench.job.destinations import SETTINGS_HEADER, check_destinations
from tests.support.forked import run_forked
from tests.support.made_up import write_run
from tests.support.product import bench, finish, free_port, start, wait_until

REQUIREMENTS = "requirements:\n- {collective: allreduce, devices: 2, sizes: 4K, max_time_us: 1e6}\n"


def old(name="v.xml", text="PASS"):
    Path(name).write_text(text)
    return Path(name)


@pytest.mark.parametrize(
    "arguments",
    [
        "accept absent.yaml run --output v.xml",
        "accept --no-such-flag --output=v.xml",
        "diagnose --size many --output v.xml",
        "diagnose --no-such-flag --good-hosts v.xml",
        "compare --output v.xml",
        "history absent --check --output a.pdf --output v.xml",
        "tune --no-such-flag --output v.xml",
        "report absent -ov.xml",
    ],
)
def test_a_usage_error_leaves_no_old_verdict(arguments):
    verdict = old()
    finish(run_forked(arguments.split()), 2)
    assert not verdict.exists()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_waits_in_vain_has_removed_the_old_verdict(rank):
    verdict, _ = old(), old("req.yaml", REQUIREMENTS)
    job = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    process = start("accept req.yaml --backend gloo --output v.xml", job)
    wait_until(lambda: not verdict.exists())
    process.send_signal(signal.SIGKILL)
    assert finish(process, None).returncode and not verdict.exists()


def test_only_verdicts_are_removed():
    write_run("run", sizes="4K")
    kept = [old("req.json"), old("notes.yaml"), old("profile"), Path("run/run.json"), old()]
    for arguments in (
        "accept req.json --output ./req.json --output notes.yaml --output run/run.json",
        "diagnose --hostfile=profile --good-hosts profile",
        "tune --output profile",
        "tune --dry-run --output v.xml",
        "accept --output v.xml --help",
        "accept --from=run --output v.xml",
        "model config.json --output v.xml",
    ):
        withdraw_old_verdicts(arguments.split())
        assert all(path.exists() for path in kept), arguments
    settings = old("hccl.env", SETTINGS_HEADER + "export A=1\n")
    Path("latest.xml").symlink_to("v.xml")
    withdraw_old_verdicts(["tune", "--output", "hccl.env", "--output", "latest.xml"])
    assert not settings.exists() and not Path("v.xml").exists() and Path("latest.xml").is_symlink()


def test_a_verdict_that_cannot_be_removed_is_emptied(monkeypatch):
    def refuse(path):
        raise PermissionError

    verdict = old()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        withdraw_old_verdicts(["accept", "--output", "v.xml"])
    assert verdict.read_text() == ""


def test_a_full_disk_leaves_no_half_of_a_verdict():
    def write():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with pytest.raises(UserError, match="cannot write"):
            write_documents(lambda: Document("Acceptance", [], "PASS"), [Path("v.html")], "en")

    writer = multiprocessing.get_context("fork").Process(target=write)
    writer.start()
    writer.join()
    assert writer.exitcode == 0 and os.listdir() == []


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("new/d/run.json", "part of a run folder"),
        ("new/d/../d/results.csv", "part of a run folder"),
        ("link.json", "part of a run folder"),
        ("run/journal.jsonl", "part of a run folder"),
        ("db/provenance.json", "part of a database"),
        ("new", "is a folder"),
        ("run", "is a folder"),
        ("req.json", "also read"),
        ("req.json/a.html", "cannot write"),
    ],
)
def test_an_output_never_takes_the_place_of_stored_results(name, problem):
    write_run("run", sizes="4K")
    os.mkdir("db")
    old("db/comm_config.yaml")
    Path("link.json").symlink_to("run/run.json")
    check_destinations([Path(each) for each in ("new/d/a.json", "run/a.json", "other/run.json")], "new/d")
    with pytest.raises(UserError, match=problem):
        check_destinations([Path(name)], "new/d", [old("req.json")])


@pytest.mark.parametrize("command", ["diagnose", "accept req.yaml"])
def test_a_command_does_not_write_over_its_own_run(command):
    old("req.yaml", REQUIREMENTS)
    assert "part of a run folder" in bench(f"{command} --backend gloo --out d --output d/run.json", 2).err
    assert not Path("d").exists()
