"""Asks npu-smi and hccn_tool about this host's devices. Every query only reads."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from hccl_bench.base.errors import UserError
from hccl_bench.hardware import host
from hccl_bench.hardware.devices import chip_family
from hccl_bench.hardware.tools import hccn_tool, npu_smi
from hccl_bench.hardware.tools.device_users import in_container, sees_all_processes, strangers
from hccl_bench.hardware.tools.queries import HCCN_TOOL, NPU_SMI, NoAnswer, Tools, Why
from hccl_bench.hardware.tools.readings import Card, DeviceReading, HostReading, PortReading

TIMEOUT_VARIABLE = "HCCL_BENCH_TOOL_TIMEOUT"
NO_JOB = ""
_DEFAULT_SECONDS, _MOST_SECONDS = 20, 3600
# Each topic's tool. A topic that gets no answer is reported as not checked.
TOPICS = {
    **dict.fromkeys(("health", "processes", "hccs"), NPU_SMI),
    **dict.fromkeys(("link", "address", "tls", "speed", "optics", "counters"), HCCN_TOOL),
}
_QUERIES_AT_ONCE = 8  # but only one on a 950, whose manuals rule out concurrent use
_EXIT_SECONDS = 2.0  # for a process that is ending to leave its device

Answer = TypeVar("Answer")
Query = Callable[[], object]


def tool_timeout() -> float:
    """Returns the seconds that a host gets for all its queries."""
    text = os.environ.get(TIMEOUT_VARIABLE, "").strip() or str(_DEFAULT_SECONDS)
    seconds = math.nan
    with contextlib.suppress(ValueError):
        seconds = float(text.removesuffix("s"))
    if not 1 <= seconds <= _MOST_SECONDS:
        raise UserError(f"{TIMEOUT_VARIABLE} is {text[:40]!r}; give a number of seconds from 1 to {_MOST_SECONDS}")
    return seconds


def inspect_host(
    workers: Mapping[int, Collection[int]], family: str, seconds: float | None = None, again: bool = False
) -> HostReading:
    """Reads the devices that are the keys of `workers`, which are physical ids. The values are our own pids on them.

    `again` leaves out what a run cannot change. The family NO_JOB is for a caller that has opened no device: then
    npu-smi tells which devices there are, and no process on them is ours.
    """
    return _Inspection(workers, family, tool_timeout() if seconds is None else seconds, again).run()


class _Inspection:
    def __init__(self, workers: Mapping[int, Collection[int]], family: str, seconds: float, again: bool) -> None:
        self._workers, self._is_950, self._again = workers, family == "950", again
        self._no_job = family == NO_JOB
        self._unlisted: Why | None = None
        self._tools, self._nodes = Tools(seconds), host.npu_numbers()
        self._devices = {physical: DeviceReading() for physical in sorted(workers)}
        self._chips: dict[int, npu_smi.Chip] = {}
        self._cards: dict[int, Card] = {}

    def run(self) -> HostReading:
        """Asks for health first and alone, and then for the rest by importance, in case the time runs out."""
        self._health_and_processes()
        if self._is_950:
            self._in_order(partial(self._ports_of_950, physical) for physical in self._devices)
            self._in_order([*self._tls_of_950(), *self._card_queries(), *self._counters_of_950()])
        else:
            self._in_order([*self._a2_and_a3_queries(), *self._card_queries()])
        transcript = {
            command: hccn_tool.without_certificates(shown) if "-tls" in command else shown
            for command, shown in sorted(self._tools.transcript.items())
        }
        driver, firmware = host.package_version("driver"), host.package_version("firmware")
        return HostReading(self._devices, list(self._cards.values()), driver, firmware, self._unlisted, transcript)

    def _in_order(self, queries: Iterable[Query]) -> None:
        with ThreadPoolExecutor(1 if self._is_950 else _QUERIES_AT_ONCE) as pool:
            list(pool.map(lambda query: query(), queries))

    def _ask(self, physical: int, topic: str, query: str, parse: Callable[[str], Answer | None]) -> Answer | None:
        try:
            return self._tools.ask(TOPICS[topic], query, parse)
        except NoAnswer as problem:
            self._miss(problem.why, [physical], topic)
            return None

    def _detail(self, tool: str, query: str, parse: Callable[[str], Answer | None]) -> Answer | None:
        """Asks for something that only adds to a finding. Without an answer, no topic counts as not checked."""
        with contextlib.suppress(NoAnswer):
            return self._tools.ask(tool, query, parse)
        return None

    def _miss(self, why: Why, devices: Iterable[int], *topics: str) -> None:
        for physical in devices:
            self._devices[physical].unchecked.update(dict.fromkeys(topics, why))

    def _list_chips(self) -> None:
        try:
            self._chips = self._tools.ask(NPU_SMI, "info -m", partial(npu_smi.parse_chips, nodes=self._nodes))
        except NoAnswer as problem:
            self._unlisted = problem.why
        if self._no_job:
            self._devices = {physical: DeviceReading() for physical in sorted({*self._devices, *self._chips})}
            self._is_950 = any(chip_family(chip.name.replace(" ", "")) == "950" for chip in self._chips.values())

    def _health_and_processes(self) -> None:
        self._list_chips()
        topics = ("health", "processes", *(() if self._is_950 else ("hccs",)))
        self._miss(self._unlisted or "unknown", self._devices.keys() - self._chips.keys(), *topics)
        if self._unlisted:
            return
        known = [physical for physical in self._devices if physical in self._chips]
        try:
            overview = self._tools.ask(NPU_SMI, "info", npu_smi.parse_overview)
        except NoAnswer as problem:
            self._miss(problem.why, known, "health", "processes")
            return
        for physical in known:
            self._health(physical, overview)
        self._processes(known, overview)
        occupied = [physical for physical in known if self._devices[physical].strangers]
        if occupied and not self._no_job:
            time.sleep(min(_EXIT_SECONDS, self._tools.seconds_left / 4))
            self._processes(occupied, self._detail(NPU_SMI, "info", npu_smi.parse_overview) or overview)

    def _health(self, physical: int, overview: npu_smi.Overview) -> None:
        device, (card, chip) = self._devices[physical], self._chips[physical].id
        device.health = overview.health.get((card, chip))
        if device.health is None:
            self._miss("unknown", [physical], "health")
        elif device.health != "OK":  # the error code decides how much a warning weighs
            query = f"info -t health -i {card}" + ("" if self._is_950 else f" -c {chip}")
            device.health_detail = self._ask(physical, "health", query, npu_smi.parse_health_detail)

    def _processes(self, devices: Collection[int], overview: npu_smi.Overview) -> None:
        if overview.processes is None:
            self._miss("unknown", devices, "processes")
            return
        pids_are_ours = overview.shows_container_pids or not in_container()
        for physical in devices:
            listed = overview.processes.get(self._chips[physical].id, ())
            others = list(listed) if self._no_job else strangers(listed, self._workers[physical], pids_are_ours)
            self._devices[physical].strangers = others
        if not sees_all_processes():
            self._miss("container", devices, "processes")

    def _card_queries(self) -> list[Query]:
        def read(number: int) -> None:
            if board := self._detail(NPU_SMI, f"info -t board -i {number}", npu_smi.parse_board):
                self._cards[number] = replace(board, number=number, chip=self._cards[number].chip)

        if not self._again:
            self._cards = {chip.id[0]: Card(chip.id[0], chip.name) for chip in self._chips.values()}
        return [partial(read, number) for number in self._cards]

    def _a2_and_a3_queries(self) -> Iterator[Query]:
        """Yields each kind of query for all devices, before the next kind."""
        ports = {physical: device.ports.setdefault("", PortReading()) for physical, device in self._devices.items()}

        def ask(physical: int, topic: str, option: str, parse: Callable[[str], Answer | None]) -> Answer | None:
            return self._ask(physical, topic, f"-i {physical} {option} -g", parse)

        def link(physical: int) -> None:
            ports[physical].up = ask(physical, "link", "-link", hccn_tool.parse_link)

        def hccs(physical: int) -> None:
            if chip := self._chips.get(physical):
                query = f"info -t hccs -i {chip.id[0]} -c {chip.id[1]}"
                self._devices[physical].hccs = self._ask(physical, "hccs", query, npu_smi.parse_hccs)

        def setup(physical: int) -> None:
            port = ports[physical]
            self._devices[physical].tls = ask(physical, "tls", "-tls", hccn_tool.parse_tls)
            port.address = ask(physical, "address", "-ip", hccn_tool.parse_address)
            if port.address == "":
                port.address = ask(physical, "address", "-ip -inet6", hccn_tool.parse_address)

        def network(physical: int) -> None:
            port = ports[physical]
            port.neighbor = self._detail(HCCN_TOOL, f"-i {physical} -lldp -g", hccn_tool.parse_neighbor)
            port.probe = self._detail(HCCN_TOOL, f"-i {physical} -net_health -g", hccn_tool.parse_probe)
            port.speed_mbit = ask(physical, "speed", "-speed", hccn_tool.parse_speed)

        def quality(physical: int) -> None:
            port = ports[physical]
            port.history = ask(physical, "counters", "-link_stat", hccn_tool.parse_history)
            port.counters = ask(physical, "counters", "-stat", hccn_tool.parse_counters)
            port.optics = ask(physical, "optics", "-optical", hccn_tool.parse_optics)

        for read in (link, hccs, quality) if self._again else (link, hccs, setup, network, quality):
            yield from (partial(read, physical) for physical in ports)

    def _logical(self, physical: int) -> int:
        """Returns the id that hccn_tool takes on a 950."""
        return self._nodes.index(physical) if physical in self._nodes else physical

    def _ports_of_950(self, physical: int) -> None:
        device = self._devices[physical]
        states = self._ask(physical, "link", f"-g -dev_info -i {self._logical(physical)}", hccn_tool.parse_ports)
        device.ports = {f"{die}/{number}": PortReading(up=up) for (die, number), up in (states or {}).items()}
        self._miss("unsupported", [physical], "address", "speed", "optics")
        if not states:
            self._miss(device.unchecked["link"], [physical], "counters")

    def _tls_of_950(self) -> list[Query]:
        def read(physical: int) -> None:
            query = f"-g -tls -i {self._logical(physical)}"
            self._devices[physical].tls = self._ask(physical, "tls", query, hccn_tool.parse_tls)

        return [] if self._again else [partial(read, physical) for physical in self._devices]

    def _counters_of_950(self) -> list[Query]:
        """Returns a query for each port. Many ports are not cabled, so those that are down come last."""

        def read(physical: int, name: str, port: PortReading) -> None:
            die, number = name.split("/")
            where = f"-i {self._logical(physical)} -u {die} -p {number}"
            port.history = self._ask(physical, "counters", f"-g -link_stat {where}", hccn_tool.parse_history)
            port.counters = self._ask(physical, "counters", f"-g -stat {where}", hccn_tool.parse_counters)

        ports = [(physical, *port) for physical, device in self._devices.items() for port in device.ports.items()]
        return [partial(read, *each) for each in sorted(ports, key=lambda each: not each[2].up)]
