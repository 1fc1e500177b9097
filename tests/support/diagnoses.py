"""Made-up results of the search for bad hosts."""

from itertools import pairwise

from hccl_bench.store.diagnosis_record import Diagnosis, Finding, HostTests, MeasuredLink

STAGES = ("roll_call", "device", "host", "pairs", "together")


def finding_on(locations, *hosts, kind="host", symptom="slow", **fields):
    """Returns a finding about all ranks of these hosts, which drops them all."""
    ranks = tuple(at.rank for at in locations if at.host in hosts)
    ratio = 3.0 if symptom in ("slow", "late", "stall") else None
    usual = {"ranks": ranks, "ratio": ratio, "hosts": hosts, "dropped": hosts, "stage": "pairs"}
    return Finding(kind=kind, symptom=symptom, **usual | fields)


def diagnosis_of(locations, findings=(), not_reached=(), **fields):
    """Every test worked, except on the hosts that are dropped or `not_reached`. Each host has a link to the next."""
    firsts = {at.host: at.rank for at in reversed(locations)}
    lacking = {host for finding in findings for host in finding.dropped} | set(not_reached)
    usual = {
        "hosts": {at.host: HostTests(worked=STAGES[:3] if at.host in lacking else STAGES) for at in locations},
        "links": [MeasuredLink(ranks=pair, ratio=1, tier=0, gb_s=10) for pair in pairwise(sorted(firsts.values()))],
        "unfinished": "pairs" if not_reached else "",
    }
    return Diagnosis(findings=list(findings), stages=STAGES, size_bytes=1 << 20, **usual | fields)
