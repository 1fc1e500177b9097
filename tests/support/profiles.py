"""Plays through a job with tensor and data parallelism, and writes each rank's profile in the profiler's files.

A call ends when its last rank has come and its slowest link has finished. The waiting follows from that.
"""

import json
import random
from collections import defaultdict

from hccl_bench.vendor_output.kernel_files import communicator_id

ELEMENTS = 8 << 20
LINK_GB_S = {"HCCS": 19.0, "RDMA": 23.0}
COMPUTE_US = 3000


def write_job(folder, hosts=2, per_host=4, layers=12, seed=0, compute=None, links=None, idle=None, jitter=0.01):
    """Each layer computes, and then makes an allreduce in its host. Every fourth makes one across the hosts too.

    `compute` has a factor on the time of some ranks, `links` one on the time of some pairs, and `idle` has the
    microseconds for which some ranks pause inside each call. Chips and links differ by a few percent anyway.
    """
    rng, ranks = random.Random(seed), range(hosts * per_host)
    chips = [rng.uniform(0.98, 1.02) * (compute or {}).get(rank, 1) for rank in ranks]
    groups = {f"tp{host}": ranks[host * per_host : (host + 1) * per_host] for host in range(hosts)}
    groups |= {f"dp{place}": ranks[place::per_host] for place in range(per_host) if hosts > 1}
    ids = {name: communicator_id(name) for name in groups}
    wires = defaultdict(lambda: rng.uniform(0.92, 1.08))
    clocks, records = [0.0] * len(ranks), [[] for _ in ranks]
    for layer in range(layers):
        clocks = [
            now + COMPUTE_US * chip * rng.lognormvariate(0, jitter) for now, chip in zip(clocks, chips, strict=True)
        ]
        for name, members in groups.items():
            if name.startswith("dp") and layer % 4 != 3:
                continue
            transport, megabytes = "HCCS" if name.startswith("tp") else "RDMA", 4 * ELEMENTS / len(members) / 1e6
            usual_us = megabytes * 1e3 / LINK_GB_S[transport]
            times = {
                (a, b): usual_us * wires[a, b] * (links or {}).get((a, b), 1) * rng.uniform(0.97, 1.03)
                for a in members
                for b in members
                if a != b
            }
            pauses = {rank: 12 + (idle or {}).get(rank, 0) for rank in members}
            end = max(clocks[rank] + pauses[rank] for rank in members) + max(times.values())
            for rank in members:
                own = {(members.index(a), members.index(b)): us for (a, b), us in times.items() if a == rank}
                call = f"hcom_allReduce__{ids[name][-3:]}_{layer}_1"
                timing = (clocks[rank], end - clocks[rank], pauses[rank])
                records[rank].append((call, ids[name], *timing, transport, megabytes, own))
                clocks[rank] = end
    for rank in ranks:
        own = {name: members for name, members in groups.items() if rank in members}
        _write_rank(folder / f"rank{rank}_ascend_pt", own, records[rank])
    return folder


def _write_rank(folder, groups, records):
    operations, matrix, events = {}, defaultdict(dict), []
    lines = ["Name,Type,Accelerator Core,Start Time(us),Duration(us)"]
    for name, group, start, us, pause, transport, megabytes, links in records:
        transit = next(iter(links.values()))  # the main stream serves one link
        times = {"Elapse": us, "Transit": transit, "Wait": us - transit - pause, "Idle": pause}
        moved = {"Transit Size(MB)": megabytes * len(links), "Transit Time(ms)": sum(links.values()) / 1e3}
        unused = {"Transit Size(MB)": 0, "Transit Time(ms)": 0, "Bandwidth(GB/s)": 0, "Size Distribution": {}}
        operations[f"{name}@{group}"] = {
            "Communication Time Info": {"Start Timestamp(us)": start}
            | {f"{key} Time(ms)": value / 1e3 for key, value in times.items()},
            "Communication Bandwidth Info": dict.fromkeys(("RDMA", "HCCS", "PCIE", "SDMA", "SIO"), unused)
            | {transport: unused | moved},
        }
        for (source, target), link_us in links.items():
            link = {"Transport Type": transport, "Transit Size(MB)": megabytes, "Transit Time(ms)": link_us / 1e3}
            matrix[f"allreduce-middle@{group}"][f"{source}-{target}"] = link
            total = matrix[f"allreduce-total@{group}"].setdefault(f"{source}-{target}", link | unused)
            for key in moved:
                total[key] += link[key]
        lines += [f"aclnnMatmul,MatMulV2,AI_CORE,{start},300"] * 10 + [f"{name},hcom_allReduce_,HCCL,{start},{us}"]
        args = {"count": ELEMENTS, "data_type": "BFP16"}
        events.append({"name": name, "ph": "X", "ts": str(start), "dur": us, "args": args})
    named = {name: {"group_name": name[:2], "global_ranks": list(members)} for name, members in groups.items()}
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    metadata = {"parallel_group_info": named, "ENV_VARIABLES": {"ASCEND_LAUNCH_BLOCKING": "", "HCCL_ALGO": ""}}
    (folder / "profiler_metadata.json").write_text(json.dumps(metadata))
    (output / "communication.json").write_text(json.dumps({"step1": {"p2p": {}, "collective": operations}}))
    (output / "communication_matrix.json").write_text(json.dumps({"step1": {"p2p": {}, "collective": matrix}}))
    (output / "kernel_details.csv").write_text("\n".join(lines))
    (output / "trace_view.json").write_text(json.dumps(events))
