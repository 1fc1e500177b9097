"""Asks npu-smi and hccn_tool about this host's devices, all devices at once. Every query only reads."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from hccl_bench.hardware import host
from hccl_bench.hardware.tools import hccn_tool, npu_smi
from hccl_bench.hardware.tools.device_users import in_container, strangers
from hccl_bench.hardware.tools.queries import HCCN_TOOL, NPU_SMI, NoAnswer, Tools, Why
from hccl_bench.hardware.tools.readings import Card, DeviceReading, HostReading, PortReading

INSPECTION_SECONDS = 5.0
# Each topic's tool. A topic that gets no answer is reported as not checked.
TOPICS = {
    **dict.fromkeys(("health", "processes", "hccs"), NPU_SMI),
    **dict.fromkeys(("link", "address", "tls", "speed", "optics", "counters"), HCCN_TOOL),
}
_PORTS_AT_ONCE = 4  # of one 950
_MOST_THREADS = 128

Answer = TypeVar("Answer")


def inspect_host(
    workers: Mapping[int, Collection[int]],
    family: str,
    seconds: float = INSPECTION_SECONDS,
    again: bool = False,
) -> HostReading:
    """Reads the devices that are the keys of `workers`, which are physical ids. The values are our own pids on them.

    `again` leaves out what a run cannot change.
    """
    return _Inspection(workers, family, seconds, again).run()


def _at_once(tasks: list[Callable[[], Any]], most: int = _MOST_THREADS) -> list[Any]:
    with ThreadPoolExecutor(most) as pool:
        return list(pool.map(lambda task: task(), tasks))


class _Inspection:
    def __init__(self, workers: Mapping[int, Collection[int]], family: str, seconds: float, again: bool) -> None:
        self._workers, self._is_950, self._again = workers, family == "950", again
        self._tools, self._nodes = Tools(seconds), host.npu_numbers()
        self._reading = HostReading({physical: DeviceReading() for physical in sorted(workers)})

    def run(self) -> HostReading:
        reading, network = self._reading, self._ports_of_950 if self._is_950 else self._roce_port
        _at_once([self._chips, *(partial(network, *each) for each in reading.devices.items())])
        reading.driver, reading.firmware = host.package_version("driver"), host.package_version("firmware")
        reading.transcript = {
            command: hccn_tool.without_certificates(shown) if "-tls" in command else shown
            for command, shown in sorted(self._tools.transcript.items())
        }
        return reading

    def _ask(
        self, device: DeviceReading, topic: str, query: str, parse: Callable[[str], Answer | None]
    ) -> Answer | None:
        try:
            return self._tools.ask(TOPICS[topic], query, parse)
        except NoAnswer as problem:
            device.unchecked[topic] = problem.why
            return None

    def _detail(self, tool: str, query: str, parse: Callable[[str], Answer | None]) -> Answer | None:
        """Asks for something that only adds to a finding, so that nobody misses it."""
        with contextlib.suppress(NoAnswer):
            return self._tools.ask(tool, query, parse)
        return None

    def _miss(self, why: Why, devices: Collection[int], *topics: str) -> None:
        for physical in devices:
            self._reading.devices[physical].unchecked.update(dict.fromkeys(topics, why))

    def _chips(self) -> None:
        devices, topics = self._reading.devices, ("health", "processes", *(() if self._is_950 else ("hccs",)))
        try:
            chips = self._tools.ask(NPU_SMI, "info -m", partial(npu_smi.parse_chips, nodes=self._nodes))
        except NoAnswer as problem:
            self._miss(problem.why, devices, *topics)
            return
        self._miss("unknown", devices.keys() - chips.keys(), *topics)
        seats = {physical: chips[physical].seat for physical in devices if physical in chips}
        cards = {} if self._again else {chip.seat[0]: chip.name for chip in chips.values()}
        tasks: list[Callable[[], Any]] = [partial(self._card, *card) for card in cards.items()]
        tasks += [partial(self._overview, seats)]
        tasks += [partial(self._hccs, devices[physical], seat) for physical, seat in seats.items() if "hccs" in topics]
        self._reading.cards = _at_once(tasks)[: len(cards)]

    def _card(self, number: int, chip: str) -> Card:
        board = self._detail(NPU_SMI, f"info -t board -i {number}", npu_smi.parse_board)
        return replace(board, number=number, chip=chip) if board else Card(number, chip)

    def _hccs(self, device: DeviceReading, seat: npu_smi.Seat) -> None:
        device.hccs = self._ask(device, "hccs", f"info -t hccs -i {seat[0]} -c {seat[1]}", npu_smi.parse_hccs)

    def _overview(self, seats: Mapping[int, npu_smi.Seat]) -> None:
        try:
            overview = self._tools.ask(NPU_SMI, "info", npu_smi.parse_overview)
        except NoAnswer as problem:
            self._miss(problem.why, seats, "health", "processes")
            return
        pids_are_ours = overview.shows_container_pids or not in_container()
        for physical, seat in seats.items():
            device = self._reading.devices[physical]
            device.health = overview.health.get(seat)
            if device.health is None:
                self._miss("unknown", [physical], "health")
            if overview.processes is None:
                self._miss("unknown", [physical], "processes")
            else:
                device.strangers = strangers(overview.processes.get(seat, ()), self._workers[physical], pids_are_ours)
        unwell = [physical for physical in seats if self._reading.devices[physical].health not in (None, "OK")]
        _at_once([partial(self._health_detail, self._reading.devices[each], seats[each]) for each in unwell])

    def _health_detail(self, device: DeviceReading, seat: npu_smi.Seat) -> None:
        query = f"info -t health -i {seat[0]}" + ("" if self._is_950 else f" -c {seat[1]}")
        device.health_detail = self._detail(NPU_SMI, query, npu_smi.parse_health_detail)

    def _roce_port(self, physical: int, device: DeviceReading) -> None:
        """Asks two queries at a time, and the most telling ones first, in case the time runs out."""
        port = device.ports[""] = PortReading()

        def ask(topic: str, option: str, parse: Callable[[str], Answer | None]) -> Answer | None:
            return self._ask(device, topic, f"-i {physical} {option} -g", parse)

        def state() -> None:
            port.up = ask("link", "-link", hccn_tool.parse_link)
            if self._again:
                port.switch_port = self._detail(HCCN_TOOL, f"-i {physical} -lldp -g", hccn_tool.parse_switch_port)
                return
            device.tls = ask("tls", "-tls", hccn_tool.parse_tls)
            port.address = ask("address", "-ip", hccn_tool.parse_address)
            if port.address == "":
                port.address = ask("address", "-ip -inet6", hccn_tool.parse_address)
            port.probe = self._detail(HCCN_TOOL, f"-i {physical} -net_health -g", hccn_tool.parse_probe)

        def quality() -> None:
            port.history = ask("counters", "-link_stat", hccn_tool.parse_history)
            port.counters = ask("counters", "-stat", hccn_tool.parse_counters)
            port.optics = ask("optics", "-optical", hccn_tool.parse_optics)
            if not self._again:
                port.speed_mbit = ask("speed", "-speed", hccn_tool.parse_speed)

        _at_once([state, quality])

    def _ports_of_950(self, physical: int, device: DeviceReading) -> None:
        """Here the tool takes the logical id, and a device has many ports."""
        logical = self._nodes.index(physical) if physical in self._nodes else physical
        states = self._ask(device, "link", f"-g -dev_info -i {logical}", hccn_tool.parse_ports) or {}
        if not self._again:
            device.tls = self._ask(device, "tls", f"-g -tls -i {logical}", hccn_tool.parse_tls)
        self._miss("unsupported", [physical], "address", "speed", "optics")
        if not states:
            device.unchecked["counters"] = device.unchecked["link"]

        def read(die: int, number: int) -> PortReading:
            where = f"-i {logical} -u {die} -p {number}"
            return PortReading(
                up=states[die, number],
                history=self._ask(device, "counters", f"-g -link_stat {where}", hccn_tool.parse_history),
                counters=self._ask(device, "counters", f"-g -stat {where}", hccn_tool.parse_counters),
            )

        ports = _at_once([partial(read, *each) for each in states], _PORTS_AT_ONCE)
        device.ports = {f"{die}/{number}": port for (die, number), port in zip(states, ports, strict=True)}
