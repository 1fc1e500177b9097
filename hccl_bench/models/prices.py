"""Looks up the time of one message, in a database or in the rows of runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size, plural
from hccl_bench.cases.case import AXES, NOT_TREES, Curve
from hccl_bench.cases.result import Result, timed_and_right
from hccl_bench.hardware.devices import is_ascend_name
from hccl_bench.hardware.topology import Topology
from hccl_bench.models.step import Message
from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.store.database.folder import Database, find_folder, holds_database, open_database
from hccl_bench.store.database.lookup import LookupTable, consult, explain
from hccl_bench.store.datasets import open_datasets, runs_under
from hccl_bench.store.run_folder import Dataset

_LEAST_SIZE_FOR_BANDWIDTH = 1 << 20  # a smaller send shows mostly its latency


class Price(NamedTuple):
    time_us: float | None
    method: str  # as `db query` names it
    how: str

    @classmethod
    def miss(cls, reason: str) -> "Price":
        return cls(None, "miss", reason)


class PriceList(Protocol):
    @property
    def folder(self) -> Path: ...

    @property
    def device(self) -> str: ...

    @property
    def topology(self) -> Topology | None: ...

    @property
    def conditions(self) -> dict[str, None]:
        """Names the ways in which the rows that were used so far differ from what their messages asked for."""

    def price(self, message: Message, tier: int) -> Price: ...


def open_price_list(path: Path) -> PriceList:
    """Opens a database, a run folder, or a folder of runs."""
    if not holds_database(path) and not any(path.glob("*/hccl/v*")) and runs_under(path):
        return RunPrices(path, open_datasets([path]))
    return DatabasePrices(open_database(find_folder(path)))


def _from_curve(curve: LookupTable, size: int, between: bool = False) -> Price:
    answer = curve.look_up(size, between)
    if answer.time_us is not None:
        return Price(answer.time_us, answer.how, explain(curve, answer))
    if size > curve.sizes[-1]:
        return Price.miss(f"beyond the largest size that was measured, {format_size(curve.sizes[-1])}")
    return Price.miss(f"below the smallest size that was measured, {format_size(curve.sizes[0])}")


def _no_rows(message: Message, tier: int, topology: Topology | None) -> str:
    where = (topology or Topology(())).tier_title(tier)
    return f"no {message.collective} rows for {plural(len(message.ranks), 'device')} at {where}"


def fits_a_table(message: Message) -> bool:
    return message.collective in COLLECTIVES and COLLECTIVES[message.collective].in_database


@dataclass
class DatabasePrices:
    """Prices by the simulator's own rule."""

    database: Database
    conditions: dict[str, None] = field(default_factory=dict)
    _curves: dict[tuple[str, int, int], LookupTable | None] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.database.folder

    @property
    def device(self) -> str:
        return self.database.device

    @property
    def topology(self) -> Topology | None:
        return self.database.topology

    def price(self, message: Message, tier: int) -> Price:
        if not fits_a_table(message):
            return Price.miss(f"no table holds {message.collective}, so give --db a run that measured it")
        key = message.collective, len(message.ranks), tier
        if key not in self._curves:
            self._curves[key] = consult(self.database, *key)[1]
        if (curve := self._curves[key]) is None:
            return Price.miss(_no_rows(message, tier, self.topology))
        price = _from_curve(curve, message.message_bytes)
        if price.time_us is not None:  # a table has only rows whose axes are at their defaults
            self.conditions |= dict.fromkeys(f"{name} {AXES[name].default or 'none'}" for name, _ in message.axes)
        return price


class RunPrices:
    """Prices from the rows of runs, on the straight line between the two nearest sizes."""

    def __init__(self, folder: Path, runs: Sequence[Dataset]) -> None:
        self.folder = folder
        self.conditions: dict[str, None] = {}
        self._curves: dict[tuple[str, int, int | None, str], dict[Curve, dict[int, float]]] = {}
        devices: dict[str, Topology | None] = {}
        for run in runs:
            for (curve, size), time_us in _times(run.rows).items():
                key = curve.collective, curve.num_devices, curve.topology_tier, curve.shape.partition("x")[2]
                self._curves.setdefault(key, {}).setdefault(curve, {})[size] = time_us
            devices |= {row.device: run.topology for row in timed_and_right(run.rows)}
        if not devices:
            raise UserError(f"{folder} has no row that was timed and right, so it can price nothing")
        if len(devices) > 1:
            raise UserError(f"{folder} holds runs of {' and '.join(list(devices)[:2])}; name the runs of one device")
        ((self.device, self.topology),) = devices.items()
        self._tables: dict[Curve, LookupTable] = {}

    def price(self, message: Message, tier: int) -> Price:
        """Uses the curve that is most like the message, among those that cover its size."""
        key = message.collective, len(message.ranks), tier, message.shape.partition("x")[2]
        curves = {curve: times for curve, times in self._curves.get(key, {}).items() if _same_traffic(curve, message)}
        misses = []
        for curve in sorted(curves, key=lambda curve: _distance(curve, message)):
            if curve not in self._tables:
                self._tables[curve] = LookupTable(list(curves[curve].items()))
            price = _from_curve(self._tables[curve], _as_measured(message), between=True)
            if price.time_us is not None:
                self.conditions |= dict.fromkeys(_differences(curve, message))
                return price
            misses.append(price)
        return misses[0] if misses else Price.miss(_no_rows(message, tier, self.topology))

    def send_time_us(self, size: int, tier: int) -> float | None:
        """Prices one send by the smallest sendrecv group at a tier. Past its largest size, the bandwidth stays."""
        for collective, devices, at, shape in sorted(self._curves, key=lambda key: key[1]):
            if (collective, at) != ("sendrecv", tier):
                continue
            curves = self._curves[collective, devices, at, shape]
            sizes = sorted(each for times in curves.values() for each in times)
            if size > sizes[-1] < _LEAST_SIZE_FOR_BANDWIDTH:
                continue
            measured, dtype = min(max(size, sizes[0]), sizes[-1]), next(iter(curves)).dtype
            send = Message(
                purpose="",
                ranks=range(devices),
                collective=collective,
                dtype=dtype,
                message_bytes=measured,
                calls_per_step=1,
            )
            if time_us := self.price(send, tier).time_us:
                return time_us * max(size / measured, 1)
        return None


def _same_traffic(curve: Curve, message: Message) -> bool:
    """Says whether a curve moves the same data as a message. Its other axes only change how the data is sent."""
    asked = dict(message.axes)
    same_senders = curve.senders == asked.get("senders", curve.senders)
    return same_senders and curve.quantize == asked.get("quantize", "none")


def _times(rows: Sequence[Result]) -> dict[tuple[Curve, int], float]:
    """Returns a time for each curve and size. Groups that ran together count as their slowest, if all have one."""
    together: dict[tuple[Curve, int], list[Result]] = {}
    for row in filter(_is_a_price, rows):
        together.setdefault((replace(row.curve, ranks=()), row.message_bytes), []).append(row)
    timed = {key: good for key, listed in together.items() if len(good := timed_and_right(listed)) == len(listed)}
    return {key: max(row.time_us for row in listed) for key, listed in timed.items()}


def _is_a_price(row: Result) -> bool:
    """Leaves out trees, composed forms of the vendor's operators, and times that include an overlapped matmul."""
    stands_in = row.algorithm == "composed" and is_ascend_name(row.device)
    return row.algorithm in NOT_TREES and not stands_in and not row.overlap


def _differences(curve: Curve, message: Message) -> list[str]:
    """Names the values on axes in which the curve is not what the message asks for."""
    asked = {name: {axis.default} for name, axis in AXES.items()} | {name: {value} for name, value in message.axes}
    asked["stride"].add(str(message.ranks[1] - message.ranks[0]))
    values = {name: getattr(curve, name) for name in AXES}
    return [value if name == "env" else f"{name} {value}" for name, value in values.items() if value not in asked[name]]


def _distance(curve: Curve, message: Message) -> tuple[int, bool, bool]:
    """Orders curves from the most like the message to the least. Its own stride counts for more than its dtype."""
    own_stride = curve.stride == str(message.ranks[1] - message.ranks[0])
    return len(_differences(curve, message)), not own_stride, curve.dtype != message.dtype


def _as_measured(message: Message) -> int:
    """Returns the size as a run measures it, which is rounded up to whole elements for every rank."""
    if not (collective := COLLECTIVES.get(message.collective)):
        return message.message_bytes
    devices = len(message.ranks)
    granule = collective.granule(DTYPES[message.dtype].itemsize, devices)
    whole = -(-collective.whole_bytes(message.message_bytes, devices) // granule) * granule
    return collective.message_bytes(whole, devices)
