"""Settles what a table measured, from the log, its echoed command and the user's flags."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Measurement
from hccl_bench.logs.bandwidth import confirmed_time, rank_counts
from hccl_bench.operations.collectives import find_collective
from hccl_bench.operations.dtypes import Dtype, find_dtype
from hccl_bench.operations.registry import measured
from hccl_bench.plan.hccl_test import ACCELERATORS, EXPANSION_MODE, buffer_bytes
from hccl_bench.plan.options import MAX_RANKS
from hccl_bench.vendor_output.log_commands import is_variable
from hccl_bench.vendor_output.log_tables import LoggedRow, Table

TIMINGS = ("pipelined", "device")  # by hccl_test's -t


@dataclass(frozen=True)
class Given:
    """What the user says of the logs. It fills gaps, and must not contradict them."""

    collective: str | None = None
    dtype: str | None = None
    devices: int | None = None
    op: str | None = None
    timings: tuple[str, ...] = ()  # one for all the files, or one for each
    pairs: Mapping[Path, tuple[str, ...]] = field(default_factory=dict)  # the two hosts that a log's name gives


class LoggedRun:
    def __init__(self, table: Table, given: Given, timing: str | None) -> None:
        self.table, self.given = table, given
        if table.split_groups:
            raise table.error("the ranks ran as several groups (NCCL_TESTS_SPLIT), which cannot be imported")
        if "cputime" in table.columns:
            raise table.error("cputime is the host's time to issue a call, not the collective's; run without -C 1")
        named = find_collective(table.command.program).name if table.command.program else None
        self.collective = find_collective(self._settle("collective", named, given.collective))
        self.devices = self._devices()
        self.hosts = self._hosts()
        self.tier = self._tier()
        flag = "0" if table.timing_reset else self._option("-t", "--onlydevicetime")
        self.timing = self._settle("timing", {"0": TIMINGS[0], "1": TIMINGS[1]}.get(flag, flag), timing, TIMINGS[0])
        # The footer does not say which rows failed. A count of wrong elements does, and an old `error` does not.
        counted = "#wrong" in table.columns and any(map(self._failed, table.measurements))
        self.all_wrong = table.footer_failed and not counted

    @property
    def settings(self) -> dict[str, str]:
        settings = self.table.settings | {"backend": self.table.backend}
        if mode := self._option("-a", "--accelerator"):
            settings[EXPANSION_MODE] = ACCELERATORS.get(mode, (None,))[0] or mode.upper()
        for short, name in (("-z", "zero_copy"), ("-m", "symmetric_memory")):
            settings[name] = self._option(short, f"--{name}") or "0"
        return settings

    def _failed(self, found: LoggedRow) -> bool:
        """Says whether the check failed. nccl-tests ignores the in-place half of sendrecv and alltoall."""
        works_in_place = self.collective.name != "sendrecv" and self.collective.split != "pairs"
        return found.verdict == "failed" or (found.failed_in_place and works_in_place)

    def _option(self, short: str, long: str) -> str:
        """Returns an option of hccl_test. In nccl-tests, the same letters mean other things."""
        return (self.table.command.option(short, long) or "") if self.table.from_hccl else ""

    def _settle(self, what: str, logged: str | None, given: str | None, default: str | None = None) -> str:
        """Chooses the log's value, the flag or the default. No default applies where the log has a shell variable."""
        if logged and is_variable(logged):
            logged = default = None
        if logged and given and logged != given:
            raise self._contradicted(what, logged, given)
        if not (settled := logged or given or default):
            raise self.table.error(f"the log does not give this run's {what}; pass --{what}")
        return settled

    def _contradicted(self, what: str, logged: str | int, given: str | int) -> UserError:
        return self.table.error(
            f"the log says {logged}, but --{what} is {given}; drop the flag, or import this file apart"
        )

    def _devices(self) -> int:
        table, given = self.table, self.given.devices
        # Large rows have the most digits. The one that most rows agree with cannot be a garbled one.
        largest = sorted(table.measurements, key=lambda found: -found.size)[:5]
        ranges = [rank_counts(found, self.collective, table.from_hccl) for found in largest]
        possible = max(ranges, key=lambda one: sum(one[0] <= r[-1] and r[0] <= one[-1] for r in ranges if r and one))
        logged = max(table.hosts) + 1 if table.hosts else table.command.ranks if table.from_hccl else None
        if logged and logged > MAX_RANKS:
            raise table.error(f"{logged:,} ranks are more than the limit of {MAX_RANKS:,}")
        if table.hosts and logged and (logged not in possible or (given and len(table.hosts) < logged)):
            possible, logged = range(max(logged, possible.start), possible.stop), None  # the list of ranks was cut
        if logged and given and logged != given:
            raise self._contradicted("devices", logged, given)
        devices = logged or given or (possible[0] if len(possible) == 1 else None)
        if not possible or (devices and devices not in possible):
            problem = f"the log's bus bandwidth is not that of {self.collective.name} on "
            if len(possible) == 1:
                raise table.error(f"{problem}{devices} ranks, but on {possible[0]}; check --devices and --collective")
            raise table.error(f"{problem}{devices or 'these'} ranks; check --collective and --devices")
        if not devices:
            raise table.error("the log does not give this run's number of ranks; pass --devices")
        return devices

    def _hosts(self) -> tuple[str, ...]:
        """Returns each rank's host, or nothing if not all are known. The hosts of a pair share the ranks evenly."""
        if len(self.table.hosts) == self.devices:
            return tuple(self.table.hosts.values())
        if (pair := self.given.pairs.get(self.table.path, ())) and self.devices % 2:
            raise self.table.error(f"{self.devices} ranks cannot be shared by two hosts; check --host-pattern")
        return pair * (self.devices // 2)

    def _tier(self) -> int | None:
        """Returns the tier in the grid [hosts, ranks per host]."""
        hosts, per_host = self.table.hosts, self._option("-p", "--npus")
        if self.devices == 1:
            return None
        if len({*hosts.values(), *self.hosts}) > 1:
            return 0
        if {0, self.devices - 1} <= hosts.keys():
            return 1
        return int(self.devices <= int(per_host[:10])) if per_host.isdecimal() else None

    def _dtype(self, found: LoggedRow) -> Dtype:
        logged = found.dtype or self._option("-d", "--datatype")
        try:
            logged = find_dtype(logged).name if logged and not is_variable(logged) else logged
        except UserError as error:
            raise self.table.error(str(error), found.line) from None
        default = "fp32" if self.table.command.complete else None
        return find_dtype(self._settle("dtype", logged, self.given.dtype, default))

    def _op(self, found: LoggedRow) -> str:
        name = self.collective.name
        if found.op and not self.collective.reduces and name != "sendrecv":
            raise self.table.error(f"the rows reduce with {found.op}, which {name} does not; check --collective")
        if not self.collective.reduces:
            return ""
        logged = found.op or self._option("-o", "--op")
        return (
            logged.lower() if logged and not is_variable(logged) else self._settle("op", logged, self.given.op, "sum")
        )

    def _root(self, found: LoggedRow) -> int | None:
        root, collective = found.root or self._option("-r", "--root"), self.collective
        # Only the root tells a gather from an allgather, or a broadcast from a sendrecv, where no program is named.
        if found.root.isdecimal() and not (collective.rooted or collective.reduces or self.table.command.program):
            raise self.table.error(f"the rows have a root, which {collective.name} has not; check --collective")
        if self.collective.rooted and is_variable(root):
            raise self.table.error(f"the root is {root[:30]}; write its value in the log's command")
        return (int(root[:10]) if root.isdecimal() else 0) if self.collective.rooted else None

    def row(self, found: LoggedRow) -> Measurement | None:
        """Returns the result, or None where the row's figures cannot be read, or contradict each other."""
        table, collective, dtype = self.table, self.collective, self._dtype(found)
        size = buffer_bytes(collective, dtype.itemsize, self.devices, found.size) if table.from_hccl else found.size
        time_us = confirmed_time(found, size, table.from_hccl)
        if not time_us or self.devices not in rank_counts(found, collective, table.from_hccl):
            return None
        case = Case(
            collective=collective.name, dtype=dtype.name, reduce_op=self._op(found), root=self._root(found),
            num_devices=self.devices, topology_tier=self.tier,
            size_bytes=size, message_bytes=collective.message_bytes(size, self.devices),
            backend=table.backend, timing=self.timing,
        )  # fmt: skip
        row = measured(case, time_us, checked=bool(found.verdict), rounds=1, calls=table.calls)
        rank = table.failed_elsewhere.get(found.size)
        if self._failed(found) or rank is not None or self.all_wrong:
            where = " somewhere in this run" if self.all_wrong else "" if rank is None else f" on rank {rank}"
            reason = f"{table.path.name}:{found.line}: the check failed{where}"
            return replace(row, status="wrong", checked=True, reason=reason)
        return row
