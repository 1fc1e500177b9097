"""The files that a user names: where they may be, and what they hold at each moment of a job."""

import json
import multiprocessing
import os
import resource
import signal
import stat
from pathlib import Path

import pytest

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.documents.document import Document
from hccl_bench.documents.formats import DOCUMENT_FORMATS, absent_in, file_text
from hccl_bench.job.outputs import File, Outputs
from tests.support.made_up import write_run
from tests.support.product import bench, finish, free_port, refused, start, wait_until
from tests.support.user_folder import snapshot

REQUIREMENTS = "requirements:\n- {collective: allreduce, devices: 2, sizes: 4K, max_time_us: 1e6}\n"


def old(name="v.xml", text="PASS"):
    Path(name).write_text(text)
    return Path(name)


def process_of_two(rank):
    return {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}


@pytest.mark.parametrize(
    "arguments",
    [
        "diagnose --hostfile good --good-hosts hosts",
        "diagnose --hostfile=~/hosts --good-hosts ~/hosts",
        "diagnose --hostfile ~nosuchuser/x --good-hosts hosts",
        "accept --good-hosts req.yaml",
        "diagnose --good-hosts --keep-going",
        "report -o notes.md",
        "report nosuchrun -o notes.md",
        "report run/results.csv -o link.csv",
        "diagnose --good-hosts link.csv --typo",
        "tune s.yaml --output table.json",
        "diagnose --backend gloo --out run --good-hosts hosts --output notes.md",
        "diagnose --backend gloo --devices 1 --good-hosts hosts --output notes.md --output new/v.json",
        "compare run run --output notes.md --output a.pdf",
        "model s.yaml --scenario s.yaml",
    ],
)
def test_a_refused_command_changes_no_file(arguments):
    write_run("run", sizes="4K")
    old("hosts", "localhost\n"), old("req.yaml", REQUIREMENTS), old("notes.md"), old("table.json", "{}")
    old("s.yaml", "collectives: [allreduce]\nalgorithm: [table.json]\n")
    Path("link.csv").symlink_to("run/results.csv")
    before = snapshot(Path())
    refused(arguments, env={"HOME": os.getcwd()})
    assert snapshot(Path()) == before


def test_a_lead_that_is_killed_while_it_waits_leaves_no_old_pass():
    old("req.yaml", REQUIREMENTS), old("v.prom"), old("v.json"), old("good", "n1\n")
    process = start("accept req.yaml --backend gloo --output v.prom -o v.json --good-hosts good", process_of_two(0))
    wait_until(lambda: Path("good").read_text() == "")
    process.send_signal(signal.SIGKILL)
    assert finish(process, None).returncode
    assert json.loads(Path("v.json").read_text())["error"] == "not finished"
    assert 'passed{report="v"} 0' in Path("v.prom").read_text()


@pytest.mark.parametrize("ending", DOCUMENT_FORMATS)
def test_every_format_keeps_who_was_absent(ending):
    for absent in (None, [], [1, 30]):
        assert absent_in(file_text(Document("Diagnosis", [], "PASS", absent=absent), Path(f"v{ending}"))) == absent


@pytest.mark.parametrize(("absent", "stays"), [([1], True), ([], False), (None, True)])
def test_a_follower_without_a_lead_withdraws_only_a_verdict_in_which_it_took_part(absent, stays):
    page = old("v.md", text := file_text(Document("Diagnosis", [], "PASS", absent=absent), Path("v.md")))
    good = old("good", "other\n")
    bench("diagnose --backend gloo --timeout 0.3 --good-hosts good --output v.md", 3, env=process_of_two(1))
    assert (page.read_text() == text, good.read_text() == "other\n") == (stays, stays)
    assert stays or ("Nothing was tested" in page.read_text() and good.read_text() == "")


def test_a_follower_without_a_lead_empties_a_list_that_calls_it_good():
    good = old("good", f"other:8\nme@{os.uname().nodename}:8\n")
    bench("diagnose --backend gloo --timeout 0.3 --good-hosts good --output v.md", 3, env=process_of_two(1))
    assert good.read_text() == "" and "Nothing was tested" in Path("v.md").read_text()


def test_a_host_that_comes_after_the_job_leaves_its_verdict():
    command = "diagnose --backend gloo --timeout 1 --good-hosts good --output v.html --output v.json"
    bench(command, 1, env=process_of_two(0))
    before = snapshot(Path())
    bench(command, 3, env=process_of_two(1))
    assert snapshot(Path()) == before and json.loads(Path("v.json").read_text())["absent_processes"] == [1]


def test_pipes_and_descriptors_are_written_to_and_never_replaced():
    write_run("run", sizes="4K"), old("req.yaml", REQUIREMENTS), old("job.log", "earlier\n")
    os.mkfifo("pipe")
    with open("job.log", "a") as log, open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        bench("report run --format csv --output pipe")
        finish(start("report run --format csv --output /dev/stdout", stdout=log))
        table = reader.read().decode()
    assert "allreduce" in table and Path("job.log").read_bytes().decode() == f"earlier\n{table}"
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


def test_a_link_stays_a_link_and_a_file_keeps_its_permissions():
    old("v.md").chmod(0o640)
    (link := Path("latest.md")).symlink_to("v.md")
    Outputs([link]).write([File(link, "new")], print)
    assert link.is_symlink() and link.read_text() == "new" and stat.S_IMODE(link.stat().st_mode) == 0o640


def test_an_output_that_fails_keeps_its_old_content_and_the_others_are_written():
    def write():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with pytest.raises(Fault, match=r"cannot write big\.xlsx .*keeps its old content"):
            Outputs([big, small]).write([File(big, bytes(200)), File(small, "n1\n")], lambda message: None)

    big, small = old("big.xlsx"), old("good")
    writer = multiprocessing.get_context("fork").Process(target=write)
    writer.start()
    writer.join()
    assert writer.exitcode == 0 and {path: path.read_text() for path in Path().iterdir()} == {
        big: "PASS",
        small: "n1\n",
    }


def test_a_full_disk_under_one_output_is_in_the_runs_exit_code_and_spoils_no_other():
    outputs = "--good-hosts /dev/full --output v.json --out run"
    assert "cannot write /dev/full" in bench(f"accept preflight --backend gloo -p 1 {outputs}", 3).err
    assert json.loads(Path("v.json").read_text())["passed"]
    assert json.loads(Path("run/run.json").read_text())["exit_code"] == 3


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("new/d/run.json", "part of a run folder"),
        ("new/d/../d/results.csv", "part of a run folder"),
        ("link.json", "part of a run folder"),
        ("run/journal.jsonl", "part of a run folder"),
        ("run/hardware/readings.json", "part of a run folder"),
        ("db/provenance.json", "part of a database"),
        ("db/comm_config.yaml", "part of a database"),
        ("db/hcom_allReduce_.csv", "part of a database"),
        ("new", "is a folder"),
        ("run", "is a folder"),
        ("req.json", "also read"),
        ("hard.json", "also read"),
        ("req.json/a.html", "cannot be written"),
        ("loop", "cannot be written"),
    ],
)
def test_an_output_never_takes_the_place_of_an_input_or_of_stored_results(name, problem):
    write_run("run", sizes="4K")
    os.mkdir("db")
    old("db/comm_config.yaml")
    Path("link.json").symlink_to("run/run.json"), Path("loop").symlink_to("loop"), os.link(old("req.json"), "hard.json")
    Outputs([Path(each) for each in ("new/d/a.json", "run/a.json", "other/run.json", "db/a.html")], out="new/d")
    with pytest.raises(UserError, match=problem):
        Outputs([Path(name)], [Path("req.json")], "new/d")


def test_outputs_may_lie_in_the_new_run_folder_but_not_replace_its_files():
    command = "accept preflight --backend gloo -p 1 --out d --good-hosts d/good"
    assert "part of a run folder" in refused(f"{command} --output d/run.json") and not Path("d").exists()
    bench(command)
    assert Path("d/good").read_text()
