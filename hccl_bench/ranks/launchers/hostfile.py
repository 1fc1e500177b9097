"""Reads MPICH's, Open MPI's and plain hostfiles, and finds this host's line."""

import re
import socket
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_text
from hccl_bench.hardware.host import own_name
from hccl_bench.ranks.launchers.interfaces import as_address, is_loopback, own_addresses, resolve

MAX_HOSTS = 1 << 16
MAX_SLOTS = 1024
_MAX_BYTES = 8 << 20
_MAX_LINES = 2 * MAX_HOSTS
_MAX_LINE = 1 << 20
_MAX_NAME = 253
_MAX_RANGES = 8  # in one name
_LOOKUPS_AT_ONCE = 32
_NAME = re.compile(r"(?![\d.]+$)\w[\w-]{0,62}(?:\.[\w-]{1,63})*\.?", re.ASCII)
# ssh may put a name or a user into the shell code of a ProxyCommand. An address can end in %INTERFACE.
_ADDRESS = re.compile(r"[\w:.]+(?:%[\w.-]+)?", re.ASCII)
_USER = re.compile(r"\w[\w.@-]{0,100}", re.ASCII)
_RANGE = re.compile(r"\[(\d[\d,/-]*)\]", re.ASCII)
_WORD = re.compile(r"(?:\[[^\]\[\s]*\]|[^\s,;])[^\s,;\[]*(?:(?:\[[^\]\[\s]*\]|\[)[^\s,;\[]*){0,16}")
_USUAL_LINE = re.compile(r"([\w.-]+)(?:(?::| slots=)([1-9]\d{0,2}))?", re.ASCII)
_SLOT_KEYS = ("slots", "slot", "cpu", "count", "max_slots", "max-slots")  # Open MPI's; the first that is given counts
_FORMS = "write one host on each line, as NAME, NAME:8 or NAME slots=8"
_TOO_MANY = f"more than the limit of {MAX_HOSTS:,} hosts"


@dataclass(frozen=True)
class HostLine:
    name: str  # or a numeric address
    slots: int | None
    number: int  # of its line in the file
    text: str  # a line for this host alone, in the same form
    user: str = ""
    port: int | None = None  # of its sshd

    @property
    def login(self) -> str:
        """Returns the host as ssh takes it."""
        return f"{self.user}@{self.name}" if self.user else self.name


class _Listed(NamedTuple):
    name: str
    slots: int | None
    user: str = ""
    port: int | None = None

    def as_line(self) -> str:
        line = self.name
        if self.slots:
            line = f"[{line}]:{self.slots}" if ":" in line else f"{line}:{self.slots}"
        line = f"{self.user}@{line}" if self.user else line
        return f"{line} port={self.port}" if self.port else line


def is_host(text: str) -> bool:
    """Says whether the text can be a host's name or numeric address."""
    return len(text) <= _MAX_NAME and bool(_NAME.fullmatch(text) or (_ADDRESS.fullmatch(text) and as_address(text)))


def expand_names(pattern: str) -> list[str]:
    """Expands Slurm's and pdsh's lists: 'npu[01-02,09],gpu1' gives npu01, npu02, npu09 and gpu1."""
    names: list[str] = []
    for word in _WORD.finditer(pattern):
        names += _expanded(word[0], MAX_HOSTS - len(names))
    return names


def _expanded(word: str, room: int) -> list[str]:
    """Returns the names of one word. They are counted before they are made, and at most `room` are allowed."""
    pieces = _RANGE.split(word)  # text and ranges in turn
    texts, ranges = pieces[::2], pieces[1::2]
    if sum(map(len, texts)) > _MAX_NAME or len(ranges) > _MAX_RANGES:
        raise UserError(f"{word[:60]!r}... is too long for a host's name")
    if prod(map(_count, ranges)) > room:
        raise UserError(_TOO_MANY)
    pattern = "%s".join(text.replace("%", "%%") for text in texts)
    return [pattern % numbers for numbers in product(*map(_numbers, ranges))]


def _count(ranges: str) -> int:
    """Counts the numbers of '01-08,12'. ClusterShell has no limit, and would first make them all."""
    if ranges.count(",") >= MAX_HOSTS:
        raise UserError(_TOO_MANY)
    count = 0
    for part in ranges.split(","):
        bounds = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?:/([1-9]\d{0,3}))?)?", part)
        if not bounds or int(bounds[2] or bounds[1]) < int(bounds[1]):
            raise UserError(f"[{ranges[:60]}] is not a range; write it as [01-08,12]")
        count += (int(bounds[2] or bounds[1]) - int(bounds[1])) // int(bounds[3] or 1) + 1
    return count


def _numbers(ranges: str) -> list[str]:
    """Expands each part by itself, since the order of the hosts counts and ClusterShell would sort them.

    It also refuses '01-100', which Slurm and pdsh accept. So it gets no zeros in front, and they are put back.
    """
    from ClusterShell.RangeSet import RangeSet

    return [
        number.zfill(len(part.partition("-")[0]))
        for part in ranges.split(",")
        for number in ([part] if part.isdecimal() else RangeSet(re.sub(r"\b0+\B", "", part)).striter())
    ]


def read_hostfile(path: Path) -> tuple[HostLine, ...]:
    """Returns the hosts in the file's order. The file may be a pipe, so read it only once and keep the result."""
    lines = read_text(path, _MAX_BYTES).split("\n", _MAX_LINES)
    if len(lines) > _MAX_LINES and lines[-1]:
        raise UserError(f"{path}: more than the limit of {_MAX_LINES:,} lines; {_FORMS}")
    listings: dict[str, list[HostLine]] = {}
    room = _MAX_LINES
    for number, line in enumerate(lines, start=1):
        try:
            listed = _hosts_on(line, min(room, MAX_HOSTS))
            room -= len(listed)
            for host in listed:
                text = line.partition("#")[0].strip() if len(listed) == 1 and host.name in line else host.as_line()
                found = HostLine(host.name, host.slots, number, text, host.user, host.port)
                listings.setdefault(_comparable(host.name), []).append(found)
            if len(listings) > MAX_HOSTS:
                raise UserError(_TOO_MANY)
        except UserError as error:
            raise UserError(f"{path}:{number}: {error}") from None
    if not listings:
        raise UserError(f"{path} lists no host; {_FORMS}")
    return _one_for_each_host(path, listings.values())


def _one_for_each_host(path: Path, listings: Collection[list[HostLine]]) -> tuple[HostLine, ...]:
    """Counts repeated names as slots, as PBS and LSF write them. Any other repetition is likely a mistake."""
    if all(1 < len(own) <= MAX_SLOTS and not any(line.slots for line in own) for own in listings):
        counted = [replace(own[0], slots=len(own)) for own in listings]
        return tuple(replace(it, text=_Listed(it.name, it.slots, it.user, it.port).as_line()) for it in counted)
    for first, second, *_ in (own for own in listings if len(own) > 1):
        raise UserError(
            f"{path}:{second.number}: {second.name} is listed twice, first on line {first.number}; "
            "list each host once, with its slots"
        )
    return tuple(own[0] for own in listings)


def _comparable(name: str) -> str:
    return (":" in name and as_address(name)) or name.lower().rstrip(".")


def _hosts_on(line: str, room: int) -> list[_Listed]:
    if len(line) > _MAX_LINE:
        raise UserError(f"the line is longer than the limit of {_MAX_LINE:,} characters")
    if not (text := unicodedata.normalize("NFKC", line).partition("#")[0].replace('"', "").strip()):
        return []
    if (usual := _USUAL_LINE.fullmatch(text)) and is_host(usual[1]):  # which is five times quicker to read
        return [_Listed(usual[1], int(usual[2]) if usual[2] else None)]
    text = re.sub(r" ?= ?", "=", " ".join(text.split()))
    words = _WORD.findall(re.sub(r" ?: ?(?=\d+\b)", ":", text))
    if len(words) > MAX_HOSTS:
        raise UserError(_TOO_MANY)
    pairs = (word.split("=", 1) for word in words[1:] if re.match(r"[\w-]+=", word))
    options = {key.lower(): value for key, value in pairs}
    names = [word for index, word in enumerate(words) if not (index and re.match(r"[\w-]+=", word))]
    counts = [options[key] for key in _SLOT_KEYS if key in options][:1]
    if len(names) == 2 and names[1].isdecimal():
        counts.append(names.pop())
    if unknown := options.keys() - {*_SLOT_KEYS, "port", "username", "user", "ifhn", "binding"}:
        raise UserError(f"{min(unknown)[:60]}= is not known here; {_FORMS}")
    # Spaces separate an address from its name in /etc/hosts, and the words of a title. Commas separate hosts.
    if len(names) > 1 and (counts or not re.search(r"[,;]", _RANGE.sub("", text))):
        raise UserError(f"cannot read {text[:60]!r}; {_FORMS}, and begin a remark with #")
    if (port := options.get("port")) and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise UserError(f"port={port[:20]} is not a port; use a number from 1 to 65535")
    hosts: list[_Listed] = []
    user = options.get("user") or options.get("username", "")
    for word in names:
        hosts += _hosts_of_word(word, counts, user, int(port) if port else None, room - len(hosts))
    return hosts


def _hosts_of_word(word: str, counts: list[str], user: str, port: int | None, room: int) -> list[_Listed]:
    named = re.search(r":user=([^:]*)", word)
    before, _, word = re.sub(r":(ifhn|binding|user)=.*", "", word).rpartition("@")
    if (user := before or (named[1] if named else user)) and not _USER.fullmatch(user):
        raise UserError(f"{user[:60]!r} is not a user's name; write the host as USER@NAME")
    if bracketed := re.fullmatch(r"\[([^\]:]*:[^\]]*)\](?::(.*))?", word):
        pattern, count = bracketed.groups()
    else:
        pattern, _, count = (word, "", "") if word.count(":") > 1 and as_address(word) else word.partition(":")
    given = {*counts, count} - {"", None} if all(counts) else {""}
    if len(given) > 1 or not all(re.fullmatch(r"[0-9]{1,4}", each) and 0 < int(each) <= MAX_SLOTS for each in given):
        shown = " and ".join(repr(each[:20]) for each in sorted(given))
        raise UserError(f"the slots of {pattern[:60]} are {shown}; give one number from 1 to {MAX_SLOTS}")
    names = _expanded(pattern, room)
    for name in names:
        if not is_host(name):
            raise UserError(f"{name[:60]!r} is not a host's name or address; {_FORMS}")
    slots = int(min(given)) if given else None
    return [_Listed(name, slots, user, port) for name in names]


def same_name(first: str, second: str) -> bool:
    """Says whether two names mean one host. A name without a domain matches that name in any domain."""
    shorter, longer = sorted(map(_comparable, (first, second)), key=len)
    return shorter == longer or ("." not in shorter and not as_address(longer) and longer.startswith(f"{shorter}."))


def spelled_as(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Returns each name as it is spelled among `known`, or unchanged if that host is not among them."""
    by_label: dict[str, list[str]] = {}
    for host in known:
        by_label.setdefault(host.lower().partition(".")[0], []).append(host)
    spelled = []
    for name in names:
        alike = [host for host in by_label.get(name.lower().partition(".")[0], ()) if same_name(host, name)]
        spelled.append(name if name in alike or not alike else alike[0])
    return spelled


def own_line(path: Path, hosts: Sequence[HostLine]) -> int:
    """Returns this host's index. The name service is asked only if no line has this host's name or address."""
    names, addresses = list(dict.fromkeys([own_name(), socket.gethostname()])), own_addresses()
    outer = {address for address in addresses if not is_loopback(address)}
    found = [
        index
        for index, host in enumerate(hosts)
        if any(same_name(host.name, name) for name in names) or as_address(host.name) in outer
    ]
    if not found:
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            resolved = list(pool.map(resolve, (host.name for host in hosts)))
        found = [i for i, each in enumerate(resolved) if outer.intersection(each)]
        found = found or [i for i, each in enumerate(resolved) if each and all(map(is_loopback, each))]
    if not found:
        known = ", ".join([*names, *sorted(address for address in outer if not address.startswith("fe80"))[:4]])
        raise UserError(
            f"{path} does not list this host ({known}); add --ssh to start the hosts from here, or list one of these"
        )
    if len(found) > 1:
        first, second = (hosts[index] for index in found[:2])
        raise UserError(
            f"{path}:{second.number}: this host is listed twice, as {second.name} here and as {first.name} "
            f"on line {first.number}; keep one"
        )
    return found[0]
