"""64 real ranks; thousands of simulated ones on real sockets; and more than 2^31 elements."""

import json
import os
import selectors
import socket
import tempfile
import time

from common import state, sweep

from hccl_bench.base.channel import Channel
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.launch.rank_pool import RankPool, allow_many_sockets
from hccl_bench.launch.watch import ParentWatch
from hccl_bench.measure.loop import Loop, case_sets
from hccl_bench.store.run_writer import RunWriter
from tests.support.made_up import plan_for

ANSWERS = {b"stop": {"is": "stopped"}, b"time": {"is": "answer", "value": {"samples": [1e-4], "elapsed": 1e-3}}}


def answer_for_all(ends: list[socket.socket]) -> None:
    """Plays every follower, answering each command at once."""
    selector = selectors.DefaultSelector()
    for end in ends:
        selector.register(end, selectors.EVENT_READ, bytearray())
    while True:
        for key, _ in selector.select():
            key.data.extend(key.fileobj.recv(1 << 20))
            *lines, rest = key.data.split(b"\n")
            key.data[:] = rest
            for command in (bytes(line[:40]).split(b'"')[3] for line in lines):
                if command != b"ping":
                    key.fileobj.sendall(
                        json.dumps(ANSWERS.get(command, {"is": "answer", "value": None})).encode() + b"\n"
                    )


def simulate(world: int, folder: str) -> tuple[float, float]:
    """The lead's CPU seconds for planning, and for collecting and storing 20 cases of 7 rounds."""
    pairs = [socket.socketpair() for _ in range(world)]
    if not (followers := os.fork()):
        answer_for_all([theirs for _, theirs in pairs])
    started = time.process_time()
    locations = tuple(
        RankLocation(rank, f"host{rank // 16}", f"host{rank // 16}", rank % 16, rank % 16) for rank in range(world)
    )
    inventory = Inventory("hccl", "Ascend910_9382", 1 << 36, 1, locations=locations, launched=True, device_count=16)
    plan = plan_for(
        "allreduce,alltoallv", inventory, minbytes="1M", maxbytes="512M", iters="1", no_db=True, out=f"{folder}/{world}"
    )
    planned = time.process_time()
    writer = RunWriter.create(plan, "run", {})
    writer.finished = writer.record
    pool = RankPool({rank: Channel(ours) for rank, (ours, _) in enumerate(pairs)}, {}, "127.0.0.1", ParentWatch(None))
    pool.assign(plan)
    assert len(Loop(plan, pool, writer).measure(case_sets(plan.rows))) == 20
    writer.end("complete", 0)
    os.kill(followers, 9)
    return planned - started, time.process_time() - planned


def main() -> None:
    allow_many_sockets()
    with tempfile.TemporaryDirectory() as folder:
        simulate(16, folder)  # loads the schemas
        small, large = simulate(1024, folder), simulate(4096, folder)
        for what, few, many in zip(("planning", "collection"), small, large, strict=True):
            state(f"{what} for 4,096 ranks takes {many:.2f} s; over 1,024 ranks'", many / few, at_most=6)
        seconds, rows = sweep(
            "allreduce,allgather,alltoallv --devices 2,4,8,16,32,64 --sizes 4K,256K -n 2 --rounds 3", folder
        )
        state(
            f"cases right on 2 to 64 real ranks, in {seconds:.0f} s",
            sum(r["status"] == "ok" and r["checked"] for r in rows),
            at_least=36,
        )
        seconds, rows = sweep(
            f"allreduce -d int8 -o sum,prod,max,min --sizes {2**31 + 4099} -n 1 -w 0 --rounds 1", folder
        )
        state(
            f"operators right on over 2^31 elements, in {seconds:.0f} s",
            sum(r["status"] == "ok" and r["checked"] for r in rows),
            at_least=4,
        )


if __name__ == "__main__":
    main()
