"""What stops a job without being any host's fault: a signal, a follower's deadline, and a bug of ours."""

import signal
from pathlib import Path

import pytest

from tests.support.launchers import by_host
from tests.support.product import fault, finish, free_port, wait_until

pytestmark = pytest.mark.usefixtures("no_process_left")

DIAGNOSIS = "diagnose --backend gloo -p 1 --out run --good-hosts good --bad-hosts bad"


def with_code(code):
    Path("planted").mkdir()
    Path("planted/sitecustomize.py").write_text(f"from hand_over import hand_over\nhand_over()\n{code}\n")
    return {"PYTHONPATH": f"{Path('planted').resolve()}:{fault('')['PYTHONPATH'].split(':')[1]}"}


def no_host_is_judged():
    return Path("good").read_text() == Path("bad").read_text() == ""


def test_sigterm_to_a_follower_stops_a_job_that_would_go_on_without_a_lost_host():
    lead, follower = by_host(DIAGNOSIS, extra=lambda _: fault("stuck:all:0"))
    wait_until(Path("run/run.json").exists)
    follower.send_signal(signal.SIGTERM)
    assert "was ended by SIGTERM" in finish(lead, 3).err and no_host_is_judged()
    finish(follower, 3)


def test_the_job_ends_within_the_earliest_deadline_of_its_hosts():
    endless = "run allreduce --sizes 1K -n 50 --rounds 99999 --out run"
    (lead,) = by_host(endless, indices=[0], port=(port := free_port()))
    (follower,) = by_host(f"{endless} --deadline 8", indices=[1], port=port)
    assert "the time ran out" in finish(lead, 3).err and "error" not in finish(follower, 3).err


@pytest.mark.parametrize(
    ("host", "slip"),
    [
        (0, "from hccl_bench.ranks.watch import PendingCommand\ndel PendingCommand.take_answers"),
        (1, "from hccl_bench.ranks.supervisor.supervisor import Supervisor\ndel Supervisor._count_off"),
    ],
)
def test_a_misspelt_attribute_is_a_traceback_and_makes_no_host_bad(host, slip):
    planted = with_code(slip)
    ended = [finish(each, None) for each in by_host(DIAGNOSIS, extra=lambda index: planted if index == host else {})]
    assert [each.returncode for each in ended] == [3, 3] and no_host_is_judged()
    assert "Traceback" in ended[host].err and "AttributeError" in ended[host].err
    assert not any("killed, or cut off" in each.err for each in ended)
