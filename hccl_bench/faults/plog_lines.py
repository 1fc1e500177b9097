"""Reads what one process's plog says: who the process is, its first error, and which devices HCCL blames."""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

_MOST_CLUES = 64  # and as many addresses and communicators
_LONGEST_LINE = 4000  # the rest of a line is ignored
# A line that HCCL left without its end runs into the next one, so a header may stand anywhere.
_HEADER = re.compile(
    r"\[(?P<level>ERROR|WARNING|INFO|EVENT|DEBUG)\] ?(?P<module>\w{1,30})\(\d{1,10},[^)\n]{0,100}\): ?"
    r"(?P<time>\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d\.\d{3})\.(?P<micros>\d{3})",
    re.ASCII,
)
_SOURCE_AND_THREAD = re.compile(r"\s*(\[[\w.]+:\d+\])?\s*(\[\d+\])?\s*")
_IP, _N = r"([\w.:-]{1,64})(?:%[\w.@-]{0,30})?", r"(\d{1,7})"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.format(ip=_IP, n=_N, gap=".{0,300}?"), re.ASCII)


_HOST_ADDRESS = _pattern(r"(?:SetupAgent {gap}server|LocalRank Key Info{gap}hostIp)\[{ip}\]")
_DEVICE_ADDRESS = _pattern(r"(?:phydevId|devicePhyId)\[{n}\]{gap}deviceIp\[{ip}\]")
_LISTENING = _pattern(r"\[(?:Vnic|Nic)\]Listen on ip\[{ip}\]{gap}devPhyId\[{n}\]")
_GROUP_RANK = _pattern(r"SetupAgent rankNum\[\d+\], rank\[{n}\], rootInfo identifier\[([^]]*)\]")
_COMMUNICATOR = _pattern(r"Communicator Key Info{gap}rankSize\[{n}\] serverNum\[{n}\]{gap}superPodNum\[{n}\]")
_MODE_FLAG = _pattern(r"(aicpuUnfold|aivMode|enableFfts|aicpuCacheEnable)(?: is )?\[{n}\]")
_MODE_NAME = _pattern(r"HCCL_OP_EXPANSION_MODE set by \w+ to \[(?:\w+::)?([A-Z_]+)\]")

_HEARTBEAT = _pattern(r"crimer rank ?\[{ip}/{n}\] ?status ?\[([A-Z ]+)\]")
_EXCEPTION = _pattern(r"Cluster Exception Location\[IP/ID\]:\[{ip}/{n}\]{gap}ExceptionType:\[([\w ]+)\]")
_DETECTED = _pattern(r"srcRank \(server {ip}, device ID {n}\) fails to connect to dstRank \(server {ip}, device ID {n}")
_LINK = _pattern(r"createLink para{gap}remoteIpAddr\[{ip}/{n}\]")
_LINK_ROW = _pattern(r"^\| +{ip}\(\d+\) +\|{gap}\| +(?:time out|no connect|connecting) +\|(?: +(ENABLE|DISABLE))?")
_NEIGHBOUR = _pattern(r"connected p2p timeout{gap}remote physic id:{n}")
_CQE = _pattern(r"cqe err(?:or)? status{gap}(?:remoteIP{gap}deviceIp|remoteIP:?|\bip:)\[{ip}\]")
_CQE_ERROR = _pattern(r"Peer information: server {ip}, device ID {n}")
_ABSENT = re.compile(r"Failed to connect agent\[([\d,]+)\]", re.ASCII)
_NO_ROOT = _pattern(r"TopoExchangeAgent: connect server\[{ip} : \d+\] failed")
_PORT = _pattern(r"socket type\[{n}\], listen on ip{gap}specific port\[{n}\] fail")
_TLS = re.compile(r"rankList for (enabled|disabled) tls:((?:(?!rankList).)*)", re.ASCII)
_TLS_RANKS = re.compile(r"(?:^|/) ?(\d[\d,]*)(?=[];]|$)", re.ASCII)
_NUMBER = re.compile(r"(?<!\d)\d{1,7}(?!\d)", re.ASCII)

Kind = Literal["lost", "stuck", "resends", "no_link", "absent", "no_root", "host_port", "npu_port", "tls_on", "tls_off"]
_HEARTBEAT_KINDS: dict[str, Kind] = {"cqe": "resends", "stuck": "stuck", "lost": "lost"}


class End(NamedTuple):
    """A device as a log names it. With nothing given, it is the process's own."""

    address: str = ""  # its host's if `device` is given, and else its own
    device: int | None = None  # the physical id; without an address, on the same host
    group_rank: int | None = None


class Clue(NamedTuple):
    """`about` is the device that the line speaks of. A link also has the end that `waited` for it."""

    kind: Kind
    about: End = End()
    waited: End | None = None
    port: int = 0


class Communicator(NamedTuple):
    ranks: int
    servers: int
    super_pods: int  # 0 where HCCL knows of none


class LogFacts(BaseModel):
    model_config = ConfigDict(defer_build=True)

    host_address: str = ""
    device_addresses: dict[str, int] = {}  # the physical id of each
    group: str = ""  # the latest one that the process set up
    group_rank: int | None = None
    mode: str = ""
    communicators: list[Communicator] = []
    first_error: str = ""
    first_error_age: float = 0.0  # in seconds on the host's own clock, so that hosts' clocks need not agree
    clues: list[Clue] = []


class _Line(NamedTuple):
    level: str
    module: str
    time: datetime
    text: str


def _lines(log: str) -> Iterator[_Line]:
    for physical_line in log.splitlines():
        line = physical_line[:_LONGEST_LINE]
        headers = list(_HEADER.finditer(line))
        for header, end in zip(headers, [*(each.start() for each in headers[1:]), len(line)], strict=False):
            with contextlib.suppress(ValueError):
                time = datetime.strptime(header["time"] + header["micros"], "%Y-%m-%d-%H:%M:%S.%f")
                text = _SOURCE_AND_THREAD.sub("", line[header.end() : end], count=1)
                yield _Line(header["level"], header["module"], time, text.strip())


def read_log(log: str, since: datetime, now: datetime) -> LogFacts:
    """Reads a log. Errors, clues and communicators count only from `since`, and the rest from the log's start."""
    facts = LogFacts()
    clues: dict[Clue, None] = {}
    for line in sorted(_lines(log), key=lambda line: line.time):
        if line.level != "ERROR":
            _note_identity(facts, line.text)
        if line.time < since:
            continue
        if (found := _COMMUNICATOR.search(line.text)) and len(facts.communicators) < _MOST_CLUES:
            facts.communicators.append(Communicator(*map(int, found.groups())))
        if line.level == "ERROR" and not facts.first_error and not _is_table_rule(line.text):
            facts.first_error = f"{line.module}: {' '.join(line.text.split())}"
            facts.first_error_age = (now - line.time).total_seconds()
        if len(clues) < _MOST_CLUES:
            clues |= dict.fromkeys(clue for clue in clues_in(line.text) if not _is_anothers_switch(clue, facts))
    facts.clues = list(clues)[:_MOST_CLUES]
    return facts


def _is_anothers_switch(clue: Clue, facts: LogFacts) -> bool:
    """Says whether a clue is about another rank's TLS setting. Every rank logs those of all ranks."""
    known = facts.group_rank is not None
    return known and clue.kind in ("tls_on", "tls_off") and clue.about.group_rank not in (None, facts.group_rank)


def _is_table_rule(text: str) -> bool:
    """Says whether the line is a border or a heading of the table of failed links."""
    return text.startswith(("_", "|")) and not _LINK_ROW.search(text)


def _note_identity(facts: LogFacts, text: str) -> None:
    if found := _HOST_ADDRESS.search(text):
        facts.host_address = found[1]
    if found := _GROUP_RANK.search(text):
        facts.group_rank, facts.group = int(found[1]), found[2]
    if len(facts.device_addresses) < _MOST_CLUES:
        if (found := _DEVICE_ADDRESS.search(text)) and found[2] != "0.0.0.0":
            facts.device_addresses[found[2]] = int(found[1])
        if found := _LISTENING.search(text):
            facts.device_addresses[found[1]] = int(found[2])
    if "HCCL_OP_EXPANSION_MODE" in text:
        facts.mode = _mode(text) or facts.mode


def _mode(text: str) -> str:
    """Returns the mode that is in effect. An A2 and an A3 log it as flags, and a 950 by its name."""
    if named := _MODE_NAME.search(text):
        return "" if named[1] == "DEFAULT" else named[1][:30]
    flags = dict(_MODE_FLAG.findall(text))
    if flags.get("aivMode") == "1":
        return "AIV"
    if flags.get("aicpuUnfold") == "1":
        return "AICPU_CacheDisable" if flags.get("aicpuCacheEnable") == "0" else "AI_CPU"
    return "" if "aicpuUnfold" not in flags else "HOST_TS" if flags.get("enableFfts") == "0" else "HOST"


def clues_in(text: str) -> Iterator[Clue]:
    """Finds the devices that a line of the log, or of an error, speaks of."""
    if found := _HEARTBEAT.search(text) or _EXCEPTION.search(text):
        kinds = [kind for word, kind in _HEARTBEAT_KINDS.items() if word in found[3].lower()]
        yield from (Clue(kind, End(found[1], int(found[2]))) for kind in kinds)
    if found := _DETECTED.search(text):
        yield Clue("no_link", End(found[3], int(found[4])), End(found[1], int(found[2])))
    if found := _LINK.search(text):
        yield Clue("no_link", End(found[1], int(found[2])), End())
    if found := _LINK_ROW.search(text):
        yield Clue("no_link", End(found[1]), End())
        if found[2]:
            yield Clue("tls_on" if found[2] == "ENABLE" else "tls_off")
    if found := _NEIGHBOUR.search(text):
        yield Clue("no_link", End(device=int(found[1])), End())
    if found := _CQE.search(text):
        yield Clue("resends", End(found[1]), End())
    if found := _CQE_ERROR.search(text):
        yield Clue("resends", End(found[1], int(found[2])), End())
    if found := _ABSENT.search(text):
        yield from (Clue("absent", End(group_rank=int(rank))) for rank in _NUMBER.findall(found[1]))
    if _NO_ROOT.search(text):
        yield Clue("no_root")
    if found := _PORT.search(text):
        yield Clue("host_port" if found[1] == "2" else "npu_port", port=int(found[2]))
    # Lists that were cut off would make the wrong side look like the few.
    for state, listed in _TLS.findall(text) if "query failure tls" in text else ():
        ranks = _NUMBER.findall(",".join(_TLS_RANKS.findall(listed)))
        yield from (Clue("tls_on" if state == "enabled" else "tls_off", End(group_rank=int(rank))) for rank in ranks)
