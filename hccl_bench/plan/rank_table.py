"""Reads HCCL's rank tables, of versions 1.0, 1.2 and 2.0."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_json
from hccl_bench.base.parsers import whole
from hccl_bench.base.units import plural
from hccl_bench.hardware import box16
from hccl_bench.hardware.devices import server_topology
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.topology import Tier, Topology
from hccl_bench.plan.options import MAX_RANKS

MAX_BYTES = 256 << 20
_MOST_DEVICES = 1023
_FAMILY_OF_VERSION = {"1.0": "A2", "1.2": "A3", "2.0": "950"}
_OTHER_KINDS = {
    "server_group_list": "MindIE's table of a whole service, whose groups each number their ranks from 0",
    "prefill_device_list": "vllm-ascend's table of prefill and decode devices, which has no ranks",
}


@dataclass(frozen=True)
class RankTable:
    family: str  # the chips for which its version was made
    topology: Topology
    locations: tuple[RankLocation, ...]  # by rank. A host is named by its server's id


@dataclass(frozen=True)
class _Entry:
    """A value of the file, which knows its place there."""

    value: Any
    path: Path
    place: str = ""

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}: {self.place or 'the rank table'} {problem}")

    def has(self, key: str) -> bool:
        if not isinstance(self.value, dict):
            raise self.error("must be a JSON object")
        return key in self.value

    def __getitem__(self, key: str) -> "_Entry":
        if not self.has(key):
            raise self.error(f"has no {key}; add it")
        return _Entry(self.value[key], self.path, f"{self.place}.{key}".lstrip("."))

    def items(self) -> list["_Entry"]:
        if not isinstance(self.value, list) or not self.value:
            raise self.error("must be a list that is not empty")
        return [_Entry(item, self.path, f"{self.place}[{index}]") for index, item in enumerate(self.value)]

    def text(self) -> str:
        if type(self.value) not in (str, int, float) or not str(self.value).strip():
            raise self.error("must be a name or a number")
        return str(self.value).strip()

    def number(self, most: int) -> int:
        """Returns the value as a whole number. Versions 1.0 and 1.2 write numbers as strings."""
        digits = self.text()
        try:
            return int(whole(0, most)(digits))
        except UserError as error:
            raise self.error(f"is wrong: {error}") from None


def topology_and_locations(path: Path) -> tuple[Topology, tuple[RankLocation, ...]]:
    table = read_rank_table(path)
    return table.topology, table.locations


def read_rank_table(path: Path) -> RankTable:
    table = _Entry(read_json(path, MAX_BYTES), path)
    for key, kind in _OTHER_KINDS.items():
        if table.has(key) and not table.has("server_list"):
            raise UserError(f"{path}: this is {kind}; give HCCL's table of one job, or leave --rank-table out")
    version = table["version"].text()
    if version not in _FAMILY_OF_VERSION:
        raise table["version"].error(f"is {version[:20]!r}, but only 1.0, 1.2 and 2.0 are known")
    if table.has("status") and table["status"].text().lower() != "completed":
        raise table["status"].error("is not 'completed'; wait until the table has been filled in")
    listed = list(_ranks_of_levels(table) if version == "2.0" else _ranks_of_servers(table))
    _require_each_once(listed)
    locations = sorted((location for _, location in listed), key=lambda location: location.rank)
    servers = {server: index for index, server in enumerate(dict.fromkeys(each.server for each in locations))}
    per_server = max(location.place for location in locations) + 1
    if version == "1.2":
        topology = server_topology("A3", len(servers))
    elif version == "1.0" and per_server > box16.MODULE:
        topology = box16.topology(len(servers))
    else:
        per_server = box16.MODULE if version == "1.0" else per_server
        topology = Topology((len(servers), per_server), {0: Tier("inter_node"), 1: Tier("intra_node")})
    if per_server > topology.inner_size:
        raise table.error(f"has a device {per_server - 1}, but such a server has only {topology.inner_size}")
    placed = (replace(each, place=servers[each.server] * topology.inner_size + each.place) for each in locations)
    return RankTable(_FAMILY_OF_VERSION[version], topology, tuple(placed))


def _require_count(table: _Entry, key: str, count: int) -> None:
    if table.has(key) and table[key].number(MAX_RANKS) != count:
        raise table[key].error(f"is {table[key].text()}, but the table lists {count}; correct one of them")


def _ranks_of_servers(table: _Entry) -> Iterator[tuple[_Entry, RankLocation]]:
    """Yields the ranks of a table of version 1.0 or 1.2, each with its place within its server."""
    servers = table["server_list"].items()
    _require_count(table, "server_count", len(servers))
    pods = _pods(table, {server["server_id"].text() for server in servers})
    for server in servers:
        name = server["server_id"].text()
        if pods and name not in pods:
            raise server["server_id"].error("is in no super-pod; add it to super_pod_list")
        pod = pods.get(name, f"{name} alone" if table["version"].text() == "1.0" else "")
        for device in server["device"].items():
            rank, physical = device["rank_id"].number(MAX_RANKS), device["device_id"].number(_MOST_DEVICES)
            yield device, RankLocation(rank, name, name, physical, physical, place=physical, server=name, pod=pod)


def _pods(table: _Entry, servers: set[str]) -> dict[str, str]:
    pods: dict[str, str] = {}
    for pod in table["super_pod_list"].items() if table.has("super_pod_list") else ():
        for server in pod["server_list"].items():
            name = server["server_id"]
            if name.text() not in servers:
                raise name.error("is not in the table's own server_list; correct it")
            if name.text() in pods:
                raise name.error("is in a super-pod already; list each server once")
            pods[name.text()] = pod["super_pod_id"].text()
    return pods


def _ranks_of_levels(table: _Entry) -> Iterator[tuple[_Entry, RankLocation]]:
    """Yields the ranks of a table of version 2.0, each with its place in the innermost network, its server."""
    ranks = table["rank_list"].items()
    _require_count(table, "rank_count", len(ranks))
    for entry in ranks:
        networks = {level["net_layer"].number(7): level["net_instance_id"] for level in entry["level_list"].items()}
        if 0 not in networks:
            raise entry["level_list"].error("has no net_layer 0; add it")
        name, rank = networks[0].text(), entry["rank_id"].number(MAX_RANKS)
        physical, place = (entry[key].number(_MOST_DEVICES) for key in ("device_id", "local_id"))
        yield entry, RankLocation(rank, name, name, physical, physical, place=place, server=name)


def _require_each_once(listed: Sequence[tuple[_Entry, RankLocation]]) -> None:
    ranks: dict[int, _Entry] = {}
    devices: dict[tuple[str, int], _Entry] = {}
    for entry, location in listed:
        if location.rank >= len(listed):
            raise entry["rank_id"].error(f"is {location.rank}, but the ranks must run from 0 to {len(listed) - 1}")
        if (other := ranks.setdefault(location.rank, entry)) is not entry:
            raise entry["rank_id"].error(f"repeats the rank of {other.place}; give each its own")
        if (other := devices.setdefault((location.server, location.place), entry)) is not entry:
            raise entry.error(f"repeats the device of {other.place}; give each its own")


def laid_over(path: Path, listed: Sequence[RankLocation], running: Sequence[RankLocation]) -> tuple[RankLocation, ...]:
    """Gives the running ranks the table's servers and super-pods. The table must describe these very ranks."""
    if len(listed) != len(running):
        raise UserError(
            f"{path} lists {plural(len(listed), 'rank')}, but the job has {len(running)}; start one rank for each"
        )
    first_on: dict[str, RankLocation] = {}
    for ours, theirs in zip(running, listed, strict=True):
        if ours.physical is None:  # CPU ranks only rehearse the layout
            continue
        if ours.physical != theirs.physical:
            raise UserError(
                f"{path} puts rank {ours.rank} on device {theirs.physical}, but it runs on device {ours.physical} "
                f"of {ours.host}; start the ranks in the table's order"
            )
        if (first := first_on.setdefault(ours.host, theirs)).server != theirs.server:
            raise UserError(
                f"{path} puts ranks {first.rank} and {ours.rank} on different servers, but both run on {ours.host}; "
                "start the ranks in the table's order"
            )
    return tuple(
        replace(ours, server=theirs.server, pod=theirs.pod or ours.pod, place=theirs.place)
        for ours, theirs in zip(running, listed, strict=True)
    )
