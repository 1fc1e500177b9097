"""The lead's work for thousands of simulated ranks on real sockets, with a supervisor for each host or each rank."""

import argparse
import cProfile
import json
import os
import random
import resource
import selectors
import socket
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from common import state

from hccl_bench.base.channel import Channel, encode
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.measure.loop import Loop, case_sets
from hccl_bench.ranks.messages import Answers, Done, Report, Started, reader
from hccl_bench.ranks.rank_pool import RankPool
from hccl_bench.ranks.supervisor_links import allow_many_sockets
from hccl_bench.ranks.watch import ParentWatch
from hccl_bench.store.run_writer import RunWriter
from tests.support.made_up import plan_for

DEVICES_PER_HOST = 16


def report_of_a_round(chance: random.Random) -> dict:
    """As a worker gives it, with every digit of its clocks."""
    sample, elapsed, launch, queueing = (seconds * chance.uniform(1, 1.05) for seconds in (1e-4, 1e-3, 3e-5, 2e-4))
    return {
        "samples": [sample],
        "elapsed": elapsed,
        "launch": launch,
        "queueing": queueing,
        "in_time": True,
        "captured": 0,
    }


def answer_for_all(ends: list[socket.socket], ranks_each: int) -> None:
    """Plays every supervisor, and answers each order at once."""
    chance, ranks = random.Random(0), list(range(ranks_each))

    def template(value, command="other") -> bytes:
        report = Answers.of(-1, command, ranks, {rank: value() for rank in ranks})
        return encode(report).replace(b'"number":-1', b'"number":%d')

    rounds = [template(lambda: report_of_a_round(chance), "time") for _ in range(101)]
    nothing = template(lambda: None)
    selector = selectors.DefaultSelector()
    for end in ends:
        selector.register(end, selectors.EVENT_READ, bytearray())
    while True:
        for key, _ in selector.select():
            key.data.extend(key.fileobj.recv(1 << 16))
            *lines, key.data[:] = key.data.split(b"\n")
            for order in map(json.loads, lines):
                if order["type"] == "start":
                    pids = {worker["rank"]: 1 for worker in order["workers"]}
                    key.fileobj.sendall(encode(Started(order["number"], pids, "192.0.2.1")))
                elif order.get("command") == "listen":
                    key.fileobj.sendall(encode(Answers(order["number"], [1])))
                elif order["type"] == "ask":
                    key.fileobj.sendall(
                        (chance.choice(rounds) if order["command"] == "time" else nothing) % order["number"]
                    )
                elif order["type"] != "ping":
                    key.fileobj.sendall(encode(Done(order["number"])))


def simulate(world: int, ranks_each: int, profile: str | None = None) -> tuple[float, float, float]:
    """The lead's CPU seconds for planning, and for collecting and storing 20 cases of 7 rounds, and its peak GB."""
    allow_many_sockets()
    pairs = [socket.socketpair() for _ in range(world // ranks_each)]
    if not (followers := os.fork()):
        try:
            answer_for_all([theirs for _, theirs in pairs], ranks_each)
        finally:
            os._exit(1)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return lead([Channel(ours, reader(Report)) for ours, _ in pairs], world, folder, profile)
    finally:
        os.kill(followers, 9)


def lead(channels: list[Channel], world: int, folder: str, profile: str | None) -> tuple[float, float, float]:
    places = (divmod(rank, DEVICES_PER_HOST) for rank in range(world))
    locations = tuple(RankLocation(r, f"host{host}", f"host{host}", at, at) for r, (host, at) in enumerate(places))
    inventory = Inventory("hccl", "Ascend910_9382", 1 << 36, 1, locations=locations, launched=True, device_count=16)
    plan_for("allreduce")  # loads the schemas
    started = time.process_time()
    options = {"minbytes": "1M", "maxbytes": "512M", "iters": "1", "no_db": True, "out": f"{folder}/run"}
    plan = plan_for("allreduce,alltoallv", inventory, **options)
    planned = time.process_time()
    if profile:
        (profiler := cProfile.Profile()).enable()
    writer = RunWriter.create(plan, "run", {})
    writer.finished = writer.record
    names = {index: f"supervisor {index}" for index in range(len(channels) + 1)}
    pool = RankPool(dict(enumerate(channels, start=1)), names, "127.0.0.1", ParentWatch(None))
    pool.place(locations, {rank: 1 + rank * len(channels) // world for rank in range(world)})
    pool.assign(plan)
    rows = Loop(plan, pool, writer).measure(case_sets(plan.rows))
    assert [(row.status, row.rounds, len(row.rank_times_us)) for row in rows] == [("ok", 7, world)] * 20
    writer.end("complete", 0)
    if profile:
        profiler.dump_stats(profile)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return planned - started, time.process_time() - planned, peak


def apart(*arguments) -> tuple[float, float, float]:
    """In a process of its own, so that the peak memory is its own."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(simulate, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=32768, help="ranks; 0 leaves that job out")
    parser.add_argument("--profile", metavar="FILE", help="only profile 4,096 ranks by host, into this file")
    arguments = parser.parse_args()
    if arguments.profile:
        apart(4096, DEVICES_PER_HOST, arguments.profile)
        return
    _, by_rank, _ = apart(4096, 1)
    planning, by_host, _ = sorted((apart(4096, DEVICES_PER_HOST) for _ in range(3)), key=lambda each: each[1])[1]
    state("4,096 ranks with a supervisor each, CPU seconds", by_rank)
    state("4,096 ranks on 256 hosts, CPU seconds (median of 3)", by_host, at_most=5)
    state("the first over the second", by_rank / by_host)
    if ranks := arguments.largest:
        planning_many, seconds, gigabytes = apart(ranks, DEVICES_PER_HOST)
        state(f"{ranks:,} ranks on {ranks // DEVICES_PER_HOST:,} hosts, CPU seconds", seconds, at_most=40)
        state("their peak memory, GB", gigabytes, at_most=2)
        growth = planning_many / planning / (ranks / 4096)
        state(f"planning them takes {planning_many:.2f} s; for each rank, over 4,096 ranks'", growth, at_most=1.5)


if __name__ == "__main__":
    main()
