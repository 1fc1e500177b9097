"""Finds out which hosts share a switch: from --topology, from LLDP, or from Slurm."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from hccl_bench.base.csv_table import read_table
from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.files import read_text
from hccl_bench.health.finding_kinds import host_ranges
from hccl_bench.ranks.launchers.hostfile import MAX_HOSTS, expand_names, spelled_as

Switches = Mapping[str, str]  # by host

_MAX_BYTES = 32 << 20
_MAX_ENTRIES = 16 * MAX_HOSTS  # a table may have a row for each port of a host
_LONGEST_NAME = 200
_SLURM_LINE = re.compile(r"^[ \t]*(?:switch|block)name[ \t]*=", re.IGNORECASE | re.MULTILINE)
_SLURM_YAML = re.compile(r"^-[ \t]+topology[ \t]*:", re.MULTILINE)
_FORMS = "give Slurm's topology.conf, or a table with the columns host and switch"


def read_switches(path: Path) -> Switches:
    """Reads Slurm's topology.conf, or a table. A host on several switches gets all their names, joined by '+'."""
    text = read_text(path, _MAX_BYTES)
    if _SLURM_YAML.search(text):
        raise UserError(f"{path}: topology.yaml is not read; save the output of 'scontrol show topology' and give that")
    switches: dict[str, set[str]] = {}
    entries = 0
    for number, pattern, switch in _slurm_entries(path, text) if _SLURM_LINE.search(text) else _table_entries(path):
        try:
            hosts = expand_names(pattern)
            if not (hosts and switch):
                raise UserError(f"the {'switch' if hosts else 'host'} is missing; fill it in, or remove the line")
            for host in hosts:
                switches.setdefault(host, set()).add(printable(switch[:_LONGEST_NAME]))
            if (entries := entries + len(hosts)) > _MAX_ENTRIES or len(switches) > MAX_HOSTS:
                raise UserError(f"more than the limit of {MAX_HOSTS:,} hosts or {_MAX_ENTRIES:,} ports")
        except UserError as error:
            raise UserError(f"{path}:{number}: {error}") from None
    if not switches:
        raise UserError(f"{path} puts no host on a switch; {_FORMS}")
    return {host: "+".join(sorted(names)) for host, names in switches.items()}


def _slurm_entries(path: Path, text: str) -> Iterator[tuple[int, str, str]]:
    """Yields each leaf switch or block, as its line's number, its nodes and its name."""
    begun: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = line.partition("#")[0].replace('"', "").strip()
        begun.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        words, begun = re.sub(r" ?([=,]) ?", r"\1", " ".join("".join(begun).split())).split(), []
        keys = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
        if "include" in keys:
            raise UserError(f"{path}:{number}: Include is not followed; give the output of 'scontrol show topology'")
        name = keys.get("switchname", keys.get("blockname"))
        # scontrol lists the nodes of the upper switches too.
        if name is None or keys.get("switches"):
            continue
        if "nodes" not in keys or not all("=" in word for word in words):
            raise UserError(f"{path}:{number}: expected a line such as 'SwitchName=leaf1 Nodes=n[01-16]'")
        if keys["nodes"] not in ("", "(null)"):
            yield number, keys["nodes"], name


def _table_entries(path: Path) -> Iterator[tuple[int, str, str]]:
    try:
        sheet = read_table(path, {"host": str, "switch": str}, ("host", "switch"))
    except UserError as error:
        raise UserError(f"{error}; {_FORMS}") from None
    for line in sheet.lines:
        line.check_width()
        if (host := line.text("host")).strip("-: "):  # Markdown has a row of dashes under the header
            yield line.number, host, line.text("switch")
        elif not host and line.text("switch"):
            raise line.error("the host is missing; fill it in, or remove the line")


def switches_of(
    hosts: Sequence[str], given: Switches | None, detected: Sequence[Switches], warn: Callable[[str], None]
) -> Switches:
    """Returns the switches of these hosts: those that were given, or else from the source that knows the most hosts.

    Sources are never mixed, since each may have its own name for one switch.
    """
    if given is None:
        return max(({host: each[host] for host in hosts if host in each} for each in detected), key=len, default={})
    found = {host: given[name] for host, name in zip(hosts, spelled_as(hosts, given), strict=True) if name in given}
    if unlisted := [host for host in hosts if host not in found]:
        warn(f"--topology does not list {host_ranges(unlisted)}, so only the times can tell which switch they share")
    return found
