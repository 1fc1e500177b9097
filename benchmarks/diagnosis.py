"""diagnose on real faults, with six network namespaces as hosts. It needs root.

With gloo each host has one rank, on links shaped to 100 Mbit/s. With the emulator each has two devices. To save time,
the workers are forked from a process that has imported torch. The faults move to other hosts with each run.

The settings that begin with `uplink` put the hosts on two leaves, with gloo. The search does not know the leaves.
Run it on an idle machine: other load raises the noise, and with it the threshold, so that a loss of 15% is missed.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from common import PRODUCT, state

from tests.support import preloading, rig
from tests.support.network import Hosts, TwoLeaves
from tests.support.product import fault

HOSTS, MBIT, LOSS = 6, 100, 0.15
FAULTS = ("absent", "dead-card", "dead-port", "dead-link", "slow", "corrupting")
SETTINGS = (*FAULTS, "three", "clean", "busy")
MORE_FAULTS = ("late", "stall")
UPLINKS = tuple(f"uplink-{state}" for state in TwoLeaves.UPLINK_MBIT)
DEADLINE_SECONDS = 10


@dataclass
class Planted:
    """The faults of one run, and what a right verdict says."""

    absent: set[int] = field(default_factory=set)
    bad: set[int] = field(default_factory=set)
    link: tuple[int, ...] = ()
    env: dict[int, dict[str, str]] = field(default_factory=lambda: {host: {} for host in range(HOSTS)})


class Site:
    def __init__(self, hosts: Hosts, backend: str, environment: dict[str, str]) -> None:
        self.hosts, self.backend, self.environment = hosts, backend, environment
        self.emulated = backend == "hccl"
        self.slots, self.size = (2, 1 << 20) if self.emulated else (1, 256 << 10)

    def plant(self, kinds: list[str], rng: random.Random) -> Planted:
        """The lead is never absent, and its path to the others stays up, since it carries the commands."""
        planted, free = Planted(), rng.sample(range(HOSTS), HOSTS)
        self.hosts.mend()
        if not self.emulated:
            self.hosts.shape(MBIT)

        def take(lead_too: bool = True) -> int:
            free.remove(host := next(each for each in free if each or lead_too))
            return host

        def rank(host: int) -> int:
            return (host - sum(other < host for other in planted.absent)) * self.slots

        for kind in sorted(kinds, key=lambda kind: ("absent", "dead-link", kind).index(kind)):
            if kind == "dead-link":
                planted.link = tuple(sorted((take(False), take(False))))
                if self.emulated:  # it has no network
                    for host in planted.link:
                        planted.env[host]["FAULT"] = "cut:{}-{}:0".format(*map(rank, planted.link))
                else:
                    self.hosts.cut(*planted.link)
                continue
            planted.bad.add(host := take(lead_too=kind != "absent"))
            env, victim = planted.env[host], rank(host) + rng.randrange(self.slots)
            if kind == "absent":
                planted.absent.add(host)
            elif kind == "slow" and self.emulated:
                env["CANN_EMU_GB_S"] = str(rig.GB_S * (1 - LOSS))
            elif kind == "slow":
                self.hosts.shape(round(MBIT * (1 - LOSS)), only=lambda link, host=host: host in link)
            elif kind == "corrupting" and self.emulated:
                env["CANN_EMU_CORRUPT_BYTES"] = str(self.size)
            else:
                injected = {"dead-card": "dead", "dead-port": "unplugged", "corrupting": "garble"}.get(kind, kind)
                env["FAULT"] = f"{injected}:{victim}:0"
        return planted

    @contextlib.contextmanager
    def job(self, planted: Planted, flags: str) -> Iterator[list[subprocess.Popen[str]]]:
        with tempfile.TemporaryDirectory() as folder:
            lines = (f"{self.hosts.address(host)} slots={self.slots}\n" for host in range(HOSTS))
            Path(folder, "hosts").write_text("".join(lines))
            words = f"diagnose --backend {self.backend} --hostfile hosts --keep-going --size {self.size} --format json"
            common = os.environ | self.environment | {"CANN_EMU_SOCKETS": f"{folder}/", "CANN_EMU_DEVICES": "2"}
            processes = [
                subprocess.Popen(
                    self.hosts.on(host, [*PRODUCT, *words.split(), *flags.split()]),
                    env=common | planted.env[host], cwd=folder, text=True,
                    stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                )
                for host in range(HOSTS)
                if host not in planted.absent
            ]  # fmt: skip
            try:
                yield processes
            finally:
                for process in processes:
                    process.kill()
                    process.communicate()

    def is_right(self, planted: Planted, timeout: float) -> bool:
        with self.job(planted, f"--timeout {timeout}") as processes:
            (output, errors), *_ = [process.communicate() for process in processes]
        codes, verdict = {process.returncode for process in processes}, json.loads(output or "{}")
        number = {self.hosts.address(host): host for host in range(HOSTS)}
        findings = verdict.get("findings", [])
        dropped = {number[host] for each in findings for host in each["dropped"]}
        links = [tuple(map(number.get, each["hosts"])) for each in findings if len(each["hosts"]) > 1]
        right = (
            codes == {int(bool(planted.bad or planted.link))}
            and dropped - set(planted.link) == planted.bad
            and links == [planted.link] * len(dropped & set(planted.link)) == [planted.link] * bool(planted.link)
        )
        if not right:
            print(f"  {planted}: exit codes {codes}, {verdict.get('verdict') or errors[-600:]}", flush=True)
        return right


@contextlib.contextmanager
def busy_core(wanted: bool) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass" if wanted else ""]) as process:
        try:
            yield
        finally:
            process.kill()


def score(site: Site, setting: str, runs: int, timeout: float, rng: random.Random) -> None:
    right, seconds = 0, []
    with busy_core(setting == "busy"):
        for _ in range(runs):
            kinds = rng.sample(FAULTS, 3) if setting == "three" else [setting] * (setting not in ("clean", "busy"))
            started = time.perf_counter()
            right += site.is_right(site.plant(kinds, rng), timeout)
            seconds.append(time.perf_counter() - started)
    share = 1 if setting in ("clean", "busy") else 0.95
    what = f"{site.backend}, {setting}, {median(seconds):.0f} s a run: right verdicts of {runs}"
    state(what, right, at_least=share * runs)


def score_uplinks(settings: list[str], environment: dict[str, str], runs: int, timeout: float) -> None:
    with TwoLeaves(HOSTS) as leaves:
        site = Site(leaves, "gloo", environment | leaves.ENVIRONMENT)
        for setting in settings:
            leaves.set_uplink(uplink := setting.removeprefix("uplink-"))
            right, started = 0, time.perf_counter()
            for _ in range(runs):
                with site.job(Planted(), f"--timeout {timeout}") as processes:
                    (output, errors), *_ = [process.communicate() for process in processes]
                verdict = json.loads(output or "{}")
                wrong = leaves.mistakes(uplink, processes[0].returncode, verdict, leaves.address) if output else errors
                if wrong:
                    print(f"  {wrong[-600:]}: {verdict.get('verdict')}, {verdict.get('fabric')}", flush=True)
                right += not wrong
            what = f"gloo, {setting}, {(time.perf_counter() - started) / runs:.0f} s a run: right verdicts of {runs}"
            state(what, right, at_least=0.95 * runs)


def keep_deadline(site: Site, rng: random.Random) -> None:
    """The time-out is far beyond the deadline. The time counts until the last host has ended."""
    for hang in ("every call hangs", "a host is absent", "a host freezes"):
        planted = site.plant(["absent"] * (hang == "a host is absent"), rng)
        for env in planted.env.values() if hang == "every call hangs" else ():
            env["FAULT"] = "stuck:all:0"
        started = time.perf_counter()
        with site.job(planted, f"--deadline {DEADLINE_SECONDS}s") as processes:
            if hang == "a host freezes":
                time.sleep(DEADLINE_SECONDS / 2)
                processes[-1].send_signal(signal.SIGSTOP)
            waited = processes[: -1 if hang == "a host freezes" else None]
            for process in waited:
                process.communicate()
            late = time.perf_counter() - started - DEADLINE_SECONDS
        codes = sorted({process.returncode for process in waited})
        state(f"{site.backend}, {hang}, exit codes {codes}: seconds beyond --deadline", late, at_most=5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1, help="Of each setting. The targets are for 20.")
    parser.add_argument("--backend", choices=["gloo", "hccl"], action="append", help="hccl is the emulator.")
    parser.add_argument("--timeout", type=float, default=5)
    parser.add_argument("--seed", type=int)
    parser.add_argument(
        "settings", nargs="*", help=f"Some of {', '.join([*SETTINGS, *MORE_FAULTS, *UPLINKS])} and deadline."
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces are removed
    rng = random.Random(arguments.seed)
    for backend in arguments.backend or ["gloo", "hccl"]:
        libraries, modules = (rig.environment(), ["torch_npu"]) if backend == "hccl" else ({}, [])
        faults = rig.with_fault(libraries, "") if libraries else fault("")
        del faults["FAULT"]
        with Hosts(HOSTS) as hosts, preloading.preloading(backend, modules, libraries) as server:
            site = Site(hosts, backend, faults | server)
            settings = arguments.settings or [*SETTINGS, "deadline", *UPLINKS]
            for setting in settings:
                if setting == "deadline":
                    keep_deadline(site, rng)
                elif setting not in UPLINKS:
                    score(site, setting, arguments.runs, arguments.timeout, rng)
            if backend == "gloo" and (uplinks := [each for each in settings if each in UPLINKS]):
                score_uplinks(uplinks, faults | server, arguments.runs, arguments.timeout)


if __name__ == "__main__":
    main()
