"""Joins this process to its job, however it was started, and surveys the machines."""

import contextlib
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from hccl_bench.base.channel import Channel, Message
from hccl_bench.base.errors import ExitCode, Fault, Stop, UserError
from hccl_bench.hardware import host, settings
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.servers import with_servers
from hccl_bench.hardware.survey import Facts, choose
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.launch.address import find_lead
from hccl_bench.launch.detection import Launcher, detect
from hccl_bench.launch.follower import Follower
from hccl_bench.launch.local_workers import is_loopback
from hccl_bench.launch.preflight import gather, require_agreement
from hccl_bench.launch.rank_pool import RankPool, allow_many_sockets
from hccl_bench.launch.signals import ignore_signals
from hccl_bench.launch.watch import ParentWatch
from hccl_bench.plan.options import Options

LOOPBACK = "127.0.0.1"
_BRIEF_SECONDS = 5.0


@dataclass
class JoinedRanks:
    """The job, as its lead sees it."""

    launcher: Launcher | None
    hellos: dict[int, Message]
    pool: RankPool
    exit_code: int = ExitCode.FAULT

    def check_agreement(self) -> None:
        hosts = self._host_names(on_cpu=True)
        require_agreement("versions", {rank: hello["versions"] for rank, hello in self.hellos.items()}, hosts)
        for part in ("flags", "options"):  # a rank that cannot read the scenario has no options, and needs none
            plans = {rank: hello["plan"][part] for rank, hello in self.hellos.items() if part in hello["plan"]}
            require_agreement("their plan", plans, hosts)
        require_agreement(
            "settings", {r: settings.shared(hello["settings"]) for r, hello in self.hellos.items()}, hosts
        )

    def survey(self, options: Options, needs_npu: str | None) -> tuple[Inventory, str]:
        """The inventory, and why its backend was chosen."""
        hosts = self._host_names(on_cpu=False)
        seen: Counter[str] = Counter()
        wanted = {}
        for rank, hello in sorted(self.hellos.items()):
            local = seen[hosts[rank]] if hello["local_rank"] is None else hello["local_rank"]
            seen[hosts[rank]] += 1
            wanted[rank] = options.device_ids[local % len(options.device_ids)] if options.device_ids else local
        probe = partial(self.pool.probe, expected_workers=1 if self.launcher else _expected_workers(options))
        backend, own, why = choose(options.backend, needs_npu, wanted[0], bool(self.launcher), probe)
        facts = {0: own} | self.pool.survey(backend, wanted)
        for rank, found in sorted(facts.items()):
            if "problem" in found:
                raise UserError(f"rank {rank} on {hosts[rank]} cannot use {backend}: {found['problem']}")
        require_agreement("versions", {rank: found["versions"] for rank, found in facts.items()}, hosts)
        if not BACKENDS[backend].on_cpu:
            require_agreement("hardware", {rank: {"chip": found["chip"]} for rank, found in facts.items()}, hosts)
        locations = (
            self._launched_locations(options, backend, facts, wanted)
            if self.launcher
            else _local_locations(options, own, hosts[0])
        )
        if locations:
            sources = {location.rank: location.rank if self.launcher else 0 for location in locations}
            ids = {rank: tuple(facts[source].get("pod_and_server") or ()) or None for rank, source in sources.items()}
            logical = {r: self.hellos[s]["settings"].get("HCCL_LOGIC_SUPERPOD_ID", "") for r, s in sources.items()}
            locations = with_servers(locations, ids, logical)
        inventory = Inventory(
            backend, own["chip"], min(found["memory"] for found in facts.values()), own["cache_bytes"], hosts[0],
            locations, bool(self.launcher), own.get("device_count", 0), own.get("total_memory", 0),
            frozenset(own.get("vendor_calls", ())), own["versions"], self.hellos[0]["settings"], own.get("hccs"),
        )  # fmt: skip
        return inventory, why

    def _host_names(self, on_cpu: bool) -> dict[int, str]:
        """Different hosts of one name get '#2' and so on. Network namespaces are hosts to gloo."""
        names: dict[tuple[str, ...], str] = {}
        used: Counter[str] = Counter()
        found = {}
        for rank, hello in sorted(self.hellos.items()):
            identity = (hello["host"], hello["machine"], hello["network"] if on_cpu else "")
            if identity not in names:
                used[hello["host"]] += 1
                names[identity] = hello["host"] + (f"#{used[hello['host']]}" if used[hello["host"]] > 1 else "")
            found[rank] = names[identity]
        return found

    def _launched_locations(
        self, options: Options, backend: str, facts: dict[int, Facts], wanted: dict[int, int]
    ) -> tuple[RankLocation, ...]:
        hosts = self._host_names(on_cpu=BACKENDS[backend].on_cpu)
        busiest, most = Counter(hosts.values()).most_common(1)[0]
        if options.npus and most > options.npus and not BACKENDS[backend].on_cpu:
            raise UserError(f"-p is {options.npus}, but the launcher put {most} ranks on {busiest}")
        locations = []
        taken: dict[tuple[str, int], int] = {}
        for rank, name in hosts.items():
            device = physical = None
            if not BACKENDS[backend].on_cpu:
                found = facts[rank]
                # A launcher may show each rank its own device alone.
                device = 0 if found["device_count"] == 1 and found["visible"] else wanted[rank]
                physical = _physical(found, device, f"rank {rank} on {name}")
                if (other := taken.setdefault((name, physical), rank)) != rank:
                    raise UserError(
                        f"ranks {other} and {rank} would share device {physical} on {name}; start one per device"
                    )
            locations.append(RankLocation(rank, name, self.hellos[rank]["machine"], device, physical))
        return tuple(locations)


def _expected_workers(options: Options) -> int:
    """A guess, made before the devices can be counted. A wrong one only costs time."""
    present = len(host.npu_nodes())
    asked = (
        options.npus or len(options.device_ids) or max((n for axes in options.sweeps for n in axes.devices), default=0)
    )
    return min(asked or present or 2, present or os.cpu_count() or 2)


def _physical(facts: Facts, device: int, who: str) -> int:
    if device >= facts["device_count"]:
        raise UserError(f"{who} needs device {device}, but the host has {facts['device_count']}; ask for fewer devices")
    visible = facts["visible"] or []
    return int(visible[device]) if device < len(visible) else device


def _local_locations(options: Options, facts: Facts, name: str) -> tuple[RankLocation, ...] | None:
    if "device_count" not in facts:
        return None
    devices = options.device_ids or range(options.npus or facts["device_count"])
    if options.npus and options.npus > len(devices):
        raise UserError(f"-p is {options.npus}, but only {len(devices)} device ids are given")
    return tuple(
        RankLocation(rank, name, device=device, physical=_physical(facts, device, f"rank {rank}"))
        for rank, device in enumerate(devices[: options.npus])
    )


class FollowerFinished(Exception):
    """Raised on every rank but 0, once it has served the lead to the end of the job."""

    def __init__(self, exit_code: int) -> None:
        super().__init__(f"rank 0 ended the job with exit code {exit_code}")
        self.exit_code = exit_code


@contextlib.contextmanager
def join(
    plan: dict[str, Any], timeout: float, problem: UserError | None, report: Callable[[Stop], None]
) -> Iterator[JoinedRanks]:
    """Only the lead enters the block. Other ranks serve it, and then raise `FollowerFinished`.

    `plan` describes what this rank was asked to do, for comparing with the others. `problem` is what
    is wrong with that; if the lead has one, it waits briefly for the others, so that all exit alike.
    """
    launcher = detect()
    allow_many_sockets()
    hello: Message = {
        "is": "hello",
        "plan": plan,
        "versions": host.versions(),
        "settings": settings.recorded(os.environ),
    }
    hello |= host.identity() | {"rank": 0, "world": 1, "local_rank": None}
    hellos: dict[int, Message] = {0: hello}
    channels: dict[int, Channel] = {}
    parent = ParentWatch(launcher)
    joined = None
    code: int = ExitCode.FAULT
    try:
        if launcher:
            hello |= {"rank": launcher.rank, "world": launcher.world, "local_rank": launcher.local_rank}
            address, listener = find_lead(launcher, timeout)
            if listener is None:
                raise FollowerFinished(Follower(launcher, address, hello, timeout).serve())
            with contextlib.suppress(*[Fault] if problem else []):
                gather(listener, hellos, channels, min(timeout, _BRIEF_SECONDS) if problem else timeout, parent)
        if problem:
            raise problem
        hosts = {rank: greeting["host"] for rank, greeting in hellos.items()}
        joined = JoinedRanks(launcher, hellos, RankPool(channels, hosts, _lead_address(hellos, channels), parent))
        yield joined
        code = joined.exit_code
    except Stop as error:
        code = error.exit_code
        report(error)  # now, since a launcher kills the lead as soon as a follower exits
        raise
    finally:
        ignore_signals()
        (joined.pool if joined else RankPool(channels, {}, LOOPBACK, parent)).finish(code)


def _lead_address(hellos: dict[int, Message], channels: dict[int, Channel]) -> str:
    """The lead's address as other hosts reach it; loopback if there are none."""
    for rank, channel in channels.items():
        elsewhere = any(hellos[rank][key] != hellos[0][key] for key in ("machine", "network"))
        if elsewhere and channel.socket.family != socket.AF_UNIX and not is_loopback(channel.socket.getsockname()[0]):
            return str(channel.socket.getsockname()[0])
    return LOOPBACK
