"""Whom the lead blames, how its time-outs relate, and how it reads messages."""

import json
import math
import random

import pytest

from hccl_bench.base.channel import encode
from hccl_bench.job.causes import with_printed_errors
from hccl_bench.ranks.messages import Answers, Beat, Error, Report, Unreadable, reader
from hccl_bench.ranks.timeouts import TIMEOUTS
from hccl_bench.ranks.watch import Failure, PendingCommand

WAITED = "RuntimeError: NPU function error: AclrtSynchronizeDeviceWithTimeout, error code is {}"
NO_MEMORY = "RuntimeError: EL0004: no memory"


def failure_after(errors):
    """Three ranks are asked, and the last one says nothing."""
    command = PendingCommand(1, "a round", {0: [0, 1, 2]}, dict.fromkeys(range(3), "n1"), 60, "--timeout", 0)
    for rank, text in enumerate(errors):
        command.take_error(Error(1, rank, text), 0)
    command.check(TIMEOUTS.error_grace + 1, {}, 3)
    return command.failure().kind, list(command.failure().blamed)


@pytest.mark.parametrize("code", [507034, 507048, 507057])
def test_ranks_that_only_waited_are_not_blamed(code):
    waited = WAITED.format(code)
    assert failure_after([waited, waited]) == failure_after([waited, "Connection closed by peer"]) == ("stuck", [2])
    assert failure_after([waited, NO_MEMORY]) == ("error", [1])
    ended = Failure("exit", "rank 0 was killed by SIGABRT", [0, 1], [0])
    for printed, expected in (({0: waited}, ("stuck", [1])), ({0: NO_MEMORY}, ("error", [0])), ({}, ("exit", [0]))):
        failure = with_printed_errors(ended, printed)
        assert (failure.kind, failure.blamed) == expected


def test_the_wait_for_a_group_grows_with_its_ranks():
    assert [TIMEOUTS.setup(60, ranks, math.inf) for ranks in (1, 32, 64, 512, 4096)] == [60, 60, 120, 300, 480]
    assert [TIMEOUTS.setup(300, 4096, math.inf), TIMEOUTS.setup(2000, 4096, math.inf)] == [1200, 2000]
    assert [TIMEOUTS.setup(60, 4096, remaining) for remaining in (500, 10)] == [250, 60]


def test_the_time_outs_relate_as_their_record_says():
    chance = random.Random(1)
    for _ in range(1000):
        timeout, deadline = (10 ** chance.uniform(0, 4) for _ in range(2))
        quiet = TIMEOUTS.silent_beats * TIMEOUTS.beat(timeout, chance.randint(1, 100_000))
        assert quiet < TIMEOUTS.follower_grace and TIMEOUTS.ping < TIMEOUTS.follower_grace
        assert TIMEOUTS.rendezvous(timeout, deadline, True) + TIMEOUTS.survey(timeout, deadline) < deadline
        assert 0 < TIMEOUTS.writing(deadline) < deadline
    assert (
        TIMEOUTS.log_settling < TIMEOUTS.read_logs(math.inf) and TIMEOUTS.kill < TIMEOUTS.leave_device < TIMEOUTS.probe
    )


def test_a_report_is_read_back_whole_or_is_unreadable():
    read = reader(Report)
    for report in (Answers(1, [[0.1, math.inf]]), Beat([(1, 2, [3, 4])], {5: 6.5}), Error(1, 2, "half a pair: \udc80")):
        assert read(bytearray(encode(report))) == report
    for wrong in ([], {"type": "other"}, {"type": "error", "number": 1}, {"type": "signalled", "signal": 999}):
        assert isinstance(read(bytearray(json.dumps(wrong).encode())), Unreadable)
    with pytest.raises(ValueError, match="Expecting"):
        read(bytearray(b'{"type":'))
