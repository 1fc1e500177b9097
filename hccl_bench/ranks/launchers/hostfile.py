"""Reads MPICH's, Open MPI's and plain hostfiles, and finds this host's line."""

import re
import socket
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_text
from hccl_bench.ranks.launchers.interfaces import as_address, is_loopback, own_addresses, resolve

MAX_HOSTS = 1 << 16
MAX_SLOTS = 1024
_MAX_BYTES = 16 << 20
_MAX_LINE = 1 << 20
_MAX_RANGES = 8  # in one name
_LOOKUPS_AT_ONCE = 32
_NAME = re.compile(r"(?!\d+$)\w[\w.-]{0,252}", re.ASCII)
_RANGE = re.compile(r"\[(\d[\d,-]*)\]", re.ASCII)
_WORD = re.compile(r"(?:\[[^\]\[\s]*\]|[^\s,;])+")
_SLOT_KEYS = ("slots", "slot", "cpu", "count", "max_slots", "max-slots")  # Open MPI's; the first that is given counts
_FORMS = "write one host on each line, as NAME, NAME:8 or NAME slots=8"


@dataclass(frozen=True)
class HostLine:
    name: str  # or a numeric address
    slots: int | None
    number: int  # of its line in the file
    text: str  # a line for this host alone, in the same form


def expand_names(pattern: str) -> list[str]:
    """Slurm's and pdsh's lists: 'npu[01-02,09],gpu1' gives npu01, npu02, npu09 and gpu1."""
    names = list(islice((name for word in _WORD.findall(pattern) for name in _expanded(word)), MAX_HOSTS + 1))
    if len(names) > MAX_HOSTS:
        raise UserError(f"more than the limit of {MAX_HOSTS:,} hosts")
    return names


def _expanded(word: str) -> Iterator[str]:
    if not (found := _RANGE.search(word)) or word.count("[") > _MAX_RANGES:
        yield word
        return
    for part in found[1].split(","):
        bounds = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        if not bounds or int(bounds[2] or bounds[1]) < int(bounds[1]):
            raise UserError(f"{found[0][:60]} is not a range; write it as [01-08,12]")
        for number in range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1):
            yield from _expanded(f"{word[: found.start()]}{number:0{len(bounds[1])}}{word[found.end() :]}")


def read_hostfile(path: Path) -> tuple[HostLine, ...]:
    hosts: dict[str, HostLine] = {}
    for number, line in enumerate(read_text(path, _MAX_BYTES).splitlines(), start=1):
        try:
            for name, slots in (listed := _hosts_on(line)):
                if earlier := hosts.get(key := _comparable(name)):
                    raise UserError(
                        f"{name} is listed twice, first on line {earlier.number}; list each host once, with its slots"
                    )
                whole = len(listed) == 1 and name in line
                text = line.partition("#")[0].strip() if whole else f"{name}:{slots}" if slots else name
                hosts[key] = HostLine(name, slots, number, text)
                if len(hosts) > MAX_HOSTS:
                    raise UserError(f"more than the limit of {MAX_HOSTS:,} hosts")
        except UserError as error:
            raise UserError(f"{path}:{number}: {error}") from None
    if not hosts:
        raise UserError(f"{path} lists no host; {_FORMS}")
    return tuple(hosts.values())


def _comparable(name: str) -> str:
    return as_address(name) or name.lower().rstrip(".")


def _hosts_on(line: str) -> list[tuple[str, int | None]]:
    if len(line) > _MAX_LINE:
        raise UserError(f"the line is longer than the limit of {_MAX_LINE:,} characters")
    text = unicodedata.normalize("NFKC", line).partition("#")[0].replace('"', "")
    text = re.sub(r" ?= ?", "=", " ".join(text.split()))
    words = _WORD.findall(re.sub(r" ?: ?(?=\d+\b)", ":", text))
    options = dict(word.lower().split("=", 1) for word in words[1:] if re.match(r"[\w-]+=", word))
    names = [word for index, word in enumerate(words) if not (index and re.match(r"[\w-]+=", word))]
    counts = [options[key] for key in _SLOT_KEYS if key in options][:1]
    if len(names) == 2 and names[1].isdecimal():
        counts.append(names.pop())
    if unknown := options.keys() - {*_SLOT_KEYS, "port", "username", "user", "ifhn", "binding"}:
        raise UserError(f"{min(unknown)[:60]}= is not known here; {_FORMS}")
    # Spaces separate an address from its name in /etc/hosts, and the words of a title. Commas separate hosts.
    if len(names) > 1 and (counts or not re.search(r"[,;]", _RANGE.sub("", text))):
        raise UserError(f"cannot read {text[:60]!r}; {_FORMS}, and begin a remark with #")
    return [host for word in names for host in _host(word, counts)]


def _host(word: str, counts: list[str]) -> list[tuple[str, int | None]]:
    word = re.sub(r":(ifhn|binding|user)=.*", "", word).rpartition("@")[2]
    if bracketed := re.fullmatch(r"\[([^\]]*:[^\]]*)\](?::(.*))?", word):
        pattern, count = bracketed.groups()
    else:
        pattern, _, count = (word, "", "") if as_address(word) else word.partition(":")
    given = {*counts, count} - {"", None} if all(counts) else {""}
    if len(given) > 1 or not all(re.fullmatch(r"[0-9]{1,4}", each) and 0 < int(each) <= MAX_SLOTS for each in given):
        shown = " and ".join(repr(each[:20]) for each in sorted(given))
        raise UserError(f"the slots of {pattern[:60]} are {shown}; give one number from 1 to {MAX_SLOTS}")
    names = expand_names(pattern) or [""]
    for name in names:
        if not (as_address(name) or (_NAME.fullmatch(name) and not re.fullmatch(r"[\d.]+", name))):
            raise UserError(f"{name[:60]!r} is not a host's name or address; {_FORMS}")
    return [(name, int(min(given)) if given else None) for name in names]


def same_name(first: str, second: str) -> bool:
    """Whether two names mean one host. A name without a domain matches that name in any domain."""
    shorter, longer = sorted(map(_comparable, (first, second)), key=len)
    return shorter == longer or ("." not in shorter and not as_address(longer) and longer.startswith(f"{shorter}."))


def own_line(path: Path, hosts: Sequence[HostLine]) -> int:
    """This host's index. The name service is asked only if no line has this host's name or one of its addresses."""
    name, addresses = socket.gethostname(), own_addresses()
    outer = {address for address in addresses if not is_loopback(address)}
    found = [i for i, host in enumerate(hosts) if same_name(host.name, name) or as_address(host.name) in outer]
    if not found:
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            resolved = list(pool.map(resolve, (host.name for host in hosts)))
        found = [i for i, each in enumerate(resolved) if outer.intersection(each)]
        found = found or [i for i, each in enumerate(resolved) if each and all(map(is_loopback, each))]
    if not found:
        known = ", ".join([name, *sorted(address for address in outer if not address.startswith("fe80"))[:4]])
        raise UserError(f"{path} does not list this host ({known}); add one of these, or do not start it here")
    if len(found) > 1:
        first, second = (hosts[index] for index in found[:2])
        raise UserError(
            f"{path}:{second.number}: this host is listed twice, as {second.name} here and as {first.name} "
            f"on line {first.number}; keep one"
        )
    return found[0]
