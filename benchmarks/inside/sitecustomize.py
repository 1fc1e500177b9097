"""Loaded into the product's workers: pairs each round with plain torch code, or notes their memory."""

import json
import os
import resource
import sys
from collections import Counter
from dataclasses import asdict
from time import perf_counter


def bare_call(case, group):
    """The case as one would write it directly: the native call, or for a tree a mesh of isend and irecv."""
    import torch
    import torch.distributed as dist

    n, me, count = group.size(), group.rank(), case["size_bytes"] // 2
    whole, other, share = (torch.zeros(length, dtype=torch.bfloat16) for length in (count, count, count // n))
    parts, landing, peers = whole.chunk(n), other.chunk(n), [(me + step) % n for step in range(1, n)]

    def swap(sends, receives, meanwhile=lambda: None):
        works = [dist.irecv(receives(peer), peer, group) for peer in reversed(peers)]
        works += [dist.isend(sends(peer), peer, group) for peer in peers]
        meanwhile()
        for work in works:
            work.wait()

    def mesh_gather():
        swap(lambda _: share, parts.__getitem__, lambda: parts[me].copy_(share))

    def mesh_scatter():
        swap(parts.__getitem__, lambda peer: share if peer == peers[0] else landing[peer])
        share.add_(parts[me])
        for peer in peers[1:]:
            share.add_(landing[peer])

    def mesh_reduce():
        swap(parts.__getitem__, landing.__getitem__)
        for peer in peers:
            parts[me].add_(landing[peer])
        swap(lambda _: parts[me], parts.__getitem__)

    splits = [count // n] * n
    native = {
        "allreduce": lambda: dist.all_reduce(whole, group=group),
        "allgather": lambda: dist.all_gather_single(whole, share, group=group),
        "reducescatter": lambda: dist.reduce_scatter_single(share, whole, group=group),
        "alltoallv": lambda: dist.all_to_all_single(other, whole, splits, splits, group=group),
    }
    direct = {"allgather": mesh_gather, "reducescatter": mesh_scatter, "allreduce": mesh_reduce}
    return (native if case["algorithm"] == "native" else direct)[case["collective"]]


def note(**record):
    with open(os.environ["INSIDE_LOG"], "a") as log:
        log.write(json.dumps(record) + "\n")


def install(mode):
    import torch.distributed as dist

    from hccl_bench.ranks.worker.commands import Commands

    time, connect, close = Commands.time, Commands.connect, Commands.close
    calls, rounds = {}, Counter()

    def time_bare(call, group, how):
        for _ in range(how["warmup"]):
            call()
        dist.barrier(group)
        started = perf_counter()
        for _ in range(how["calls"]):
            call()
        bare = (perf_counter() - started) / how["calls"]
        dist.barrier(group)
        return bare

    def time_both(self, case, **how):
        """Each goes first in turn: the second finds the sockets and the allocator used to the size."""
        workload = asdict(self._prepared[case].workload.case)
        group, key = self.member.membership.group, str(workload)
        call = calls[key] = calls.get(key) or bare_call(workload, group)
        rounds[key] += 1
        if rounds[key] % 2:
            ours, bare = time(self, case, **how), time_bare(call, group, how)
        else:
            bare, ours = time_bare(call, group, how), time(self, case, **how)
        note(case=key, rank=group.rank(), ours=ours["samples"][0], bare=bare)
        return ours

    def noting_memory(method):
        def noted(self, **arguments):
            answer = method(self, **arguments)
            note(at=method.__name__, peak=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10)
            return answer

        return noted

    if mode == "bare":
        Commands.time = time_both
    else:
        Commands.connect, Commands.close = noting_memory(connect), noting_memory(close)


if "hccl_bench.ranks.worker.main" in sys.orig_argv:
    install(os.environ["INSIDE"])
