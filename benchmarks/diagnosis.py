"""diagnose on real faults.

'host', 'link', 'late' and 'none' use four network namespaces as hosts, and need root.
'stall' (SIGSTOP for 6 ms of every 8) and 'clean' use four CPU ranks on this host.

Usage: python benchmarks/diagnosis.py [TRIES] [FAULT...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import combinations

from common import PRODUCT, state

from tests.support.network import Hosts
from tests.support.product import fault

LINKS = list(combinations(range(4), 2))
# The share of the verdicts that must be right.
ACROSS_HOSTS = {"host": 1, "link": 1, "late": 1, "none": 0.9}
ON_ONE_HOST = {"stall": 0.9, "clean": 1}
DIAGNOSE = [*PRODUCT, "diagnose", "--format", "json"]


def names_exactly(output: str, kind: str, ranks: list[int]) -> bool:
    found = [(finding["kind"], finding["ranks"]) for finding in json.loads(output)["findings"]]
    right = found == ([(kind, ranks)] if ranks else [])
    if not right:
        print(f"  fault '{kind}' on {ranks}: found {found}", flush=True)
    return right


def across_hosts(hosts: Hosts, kind: str, turn: int, folder: str) -> bool:
    ranks = {"none": [], "link": list(LINKS[turn % len(LINKS)])}.get(kind, [turn % 4])
    hosts.shape(400)
    if kind in ("host", "link"):
        hosts.shape(100, only=lambda link: set(ranks) <= set(link))
    env = fault(f"late:{ranks[0]}:0") if kind == "late" else None
    return names_exactly(hosts.launch(DIAGNOSE, folder, env=env)[0].stdout, kind, ranks)


def on_one_host(kind: str, turn: int, folder: str) -> bool:
    ranks = [turn % 4] if kind == "stall" else []
    env = os.environ | (fault(f"stall:{ranks[0]}:0") if ranks else {})
    command = [*DIAGNOSE, "--backend", "gloo", "--devices", "4"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    return names_exactly(done.stdout, kind, ranks)


def score(kind: str, attempt: Callable[[str, int, str], bool], tries: int) -> None:
    """The fault moves with each turn."""
    right, seconds = 0, []
    for turn in range(tries):
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            right += attempt(kind, turn, folder)
        seconds.append(time.perf_counter() - started)
    state(f"fault '{kind}': right verdicts of {tries}", right, at_least=tries * (ACROSS_HOSTS | ON_ONE_HOST)[kind])
    state("  seconds, at worst", max(seconds), at_most=60)


def main() -> None:
    arguments = sys.argv[1:]
    tries = int(arguments.pop(0)) if arguments and arguments[0].isdigit() else 10
    for kind in arguments or [*ON_ONE_HOST, *ACROSS_HOSTS]:
        if kind in ON_ONE_HOST:
            score(kind, on_one_host, tries)
        elif kind in ACROSS_HOSTS:
            with Hosts(4) as hosts:
                score(kind, partial(across_hosts, hosts), tries)
        else:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
