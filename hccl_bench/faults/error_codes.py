"""What CANN's error codes mean, what to do about each, and whether another try can help.

The sources are error_code.json in hicann/runtime, HCCL's guide to fault diagnosis, and torch-npu's NPUErrorCodes.h.
"""

import re
from dataclasses import dataclass
from enum import IntEnum

LONGEST_ERROR = 1 << 16  # characters that are kept of one error
_CANN_CODE = re.compile(r"\bE[A-Z0-9]\d{4}\b")
_PROCESS_AND_TIME = re.compile(r"\[PID: ?\d+\] ?|\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d\.\d{3}\.\d{3} ?")
_LOST_PEER = re.compile(r"timed? ?out|connection (was likely )?(closed|reset|refused)|unreachable|no route", re.I)
_LONGEST_CODED_LINE = 700  # a real EI0006 has about 500 characters before its advice
_LONGEST_PLAIN_SUMMARY = 400


class Side(IntEnum):
    """Whom an error points at. A lower value says more about the cause."""

    OWN = 0  # the rank that raised it
    JOINT = 1  # the ranks disagree, or the link between two of them failed
    WAITING = 2  # the rank only waited for a peer


@dataclass(frozen=True)
class Cause:
    meaning: str  # with Side.OWN, it follows the name of a device
    cure: str
    side: Side = Side.OWN
    retry: bool = False


_OTHER_JOBS = "end the other job on these devices, which 'npu-smi info' lists"
_SWITCH = "check the cable, the optical module and the switch's port"
_SERVICE = "have the server's vendor examine the device"
_FIND_PEER = "look at the rank that has another error, or none"
_RANK_TABLE = Cause(
    "the rank table or the super-pod ids contradict the hardware",
    "check the table and HCCL_LOGIC_SUPERPOD_ID",
    Side.JOINT,
)
_NO_MEMORY = Cause("it has no memory or other resource left", f"lower HCCL_BUFFSIZE, or {_OTHER_JOBS}")
_PORT_TAKEN = Cause(
    "a port that HCCL needs is taken",
    f"{_OTHER_JOBS}, or set HCCL_HOST_SOCKET_PORT_RANGE and HCCL_NPU_SOCKET_PORT_RANGE to auto",
    retry=True,
)
_STILL_HELD = Cause("an earlier job still holds it", f"wait 10 s, or {_OTHER_JOBS}", retry=True)
_PORT_DOWN = Cause("its RoCE port is down", _SWITCH)
_NO_SIGNAL = Cause("a peer never joined a call", _FIND_PEER, Side.WAITING)
_PEER_FAILED = Cause("a peer's device seems to have failed", _FIND_PEER, Side.WAITING)
_RESENDS_FAILED = Cause(
    "packets were resent in vain, so the link went down or the peer ended", f"at both ends, {_SWITCH}", Side.JOINT
)
_TLS_DIFFERS = Cause("TLS is on for only some devices", "have the administrator set one TLS switch on all", Side.JOINT)
_BAD_MEMORY = Cause("its memory has an error that cannot be corrected", _SERVICE)
_CORE_FAULT = Cause("one of its cores failed or timed out", f"run again, and if it recurs, {_SERVICE}")

# By a word or phrase in the error. Where several are present, the first of the lowest side counts.
CAUSES = {
    "HBM MULTI BIT ECC ERROR": _BAD_MEMORY,
    "UCE ERROR": _BAD_MEMORY,
    "HCCS LINK ERROR": Cause("one of its HCCS links failed", _SERVICE),
    "UB LINK ERROR": Cause("one of its UB links failed", _SERVICE),
    "HCCL OP RETRY FAILED": Cause("HCCL repeated a call in vain", f"at both ends, {_SWITCH}", Side.JOINT),
    "SUSPECT REMOTE ERROR": _PEER_FAILED,
    "EI0001": Cause("one of HCCL's variables has a wrong value", "correct the variable that the error names"),
    "EI0002": _NO_SIGNAL,
    "EI0003": Cause("HCCL refuses an argument of the call", "choose another dtype, operator or size"),
    "EI0004": _RANK_TABLE,
    "EI0005": Cause(
        "the ranks disagree on the call or on their buffers", "give every host the same HCCL_BUFFSIZE", Side.JOINT
    ),
    "EI0006": Cause(
        "two devices could not connect",
        "check that their RoCE ports are up, that their addresses reach each other, and that their TLS switches agree",
        Side.WAITING,
    ),
    "EI0007": _NO_MEMORY,
    "EI0008": Cause("the hosts have different versions of HCCL", "install one CANN release on all", Side.JOINT),
    # Older releases give this code to any link that could not be built. Newer ones give it to a port that is down.
    "The network port is down": _PORT_DOWN,
    "EI0009": Cause("a link to a peer could not be built", _FIND_PEER, Side.WAITING),
    "EI0010": Cause(
        "two devices of one server cannot reach each other", "on a Box16, set HCCL_INTRA_ROCE_ENABLE=1", Side.JOINT
    ),
    "EI0011": _NO_MEMORY,
    "EI0012": Cause(
        "a copy between two devices failed", "look for a peer that ended first, and check the HCCS links", Side.JOINT
    ),
    "EI0013": _RESENDS_FAILED,
    "EI0014": _RANK_TABLE,
    "EI0015": Cause(
        "some ranks did not reach their group's first rank over the hosts' network",
        "check HCCL_IF_IP, HCCL_SOCKET_IFNAME and the firewall",
        Side.WAITING,
    ),
    'config "tls"': _TLS_DIFFERS,
    "config tls": _TLS_DIFFERS,
    "EI0016": Cause("a part of HCCL's configuration is wrong", "correct the item that the error names", Side.JOINT),
    "EI0017": _RANK_TABLE,
    "EI0018": _RESENDS_FAILED,
    "EI0019": _PORT_TAKEN,
    "EI0020": _PORT_TAKEN,
    "EJ0001": _STILL_HELD,
    "EJ0002": _PORT_DOWN,
    "EJ0003": _PORT_TAKEN,
    "EJ0004": Cause("its RoCE port has a wrong address", "have the administrator correct it with hccn_tool"),
    "EL0004": _NO_MEMORY,
    "EL0005": Cause("it is busy", f"wait 10 s, or {_OTHER_JOBS}", retry=True),
    "EL0015": Cause("another container holds it", "end that container, or use other devices"),
    # torch-npu 2.7's watchdog prints only this, on every rank of the group.
    "HCCL_E_REMOTE": Cause("the link to a peer failed, or the peer ended", f"at both ends, {_SWITCH}", Side.WAITING),
}
# The numbers of HCCL's results and the runtime's. They say less, so they count only where nothing above is present.
NUMBERS = {
    7: Cause("a resource that HCCL needs is not available", _OTHER_JOBS),
    9: Cause("HCCL waited for a peer in vain", _FIND_PEER, Side.WAITING),
    11: Cause("HCCL could not open a connection", f"check the firewall, or {_OTHER_JOBS}", Side.WAITING),
    21: _RESENDS_FAILED,
    24: _NO_MEMORY,
    507014: _CORE_FAULT,
    507018: _CORE_FAULT,
    507034: _CORE_FAULT,
    507035: _CORE_FAULT,
    507048: _NO_SIGNAL,
    507057: _PEER_FAILED,
}
# In the AIV mode a collective is a kernel on the vector cores, and it times out there while it waits for a peer.
_VECTOR_TIMEOUT = 507034
_FAULT_KERNEL = re.compile(r"kernel_name=(\w+)")
_COLLECTIVE_KERNEL = re.compile(r"^aiv_|hccl|hcom|distribute|all_?(gather|reduce|to_?all)|reduce_?scatter", re.I)
_MARK = re.compile(rf"\b(?:{'|'.join(map(re.escape, CAUSES))})(?!\w)")
_HCCL_NUMBER = re.compile(r"(?:HCCL function error|Hccl\w+ failed).{0,300}?error code is (\d{1,2})\b")
_RUNTIME_NUMBER = re.compile(r"error code is (507\d{3})\b")


def _mark(error: str) -> str:
    present = [mark for mark in CAUSES if mark in error and re.search(rf"\b{re.escape(mark)}(?!\w)", error)]
    return min(present, key=lambda mark: CAUSES[mark].side, default="")


def cause_of(error: str) -> Cause | None:
    """Looks an error up by its code or a known phrase, or else by its number."""
    if mark := _mark(error):
        return CAUSES[mark]
    number = _HCCL_NUMBER.search(error) or _RUNTIME_NUMBER.search(error)
    if number and int(number[1]) == _VECTOR_TIMEOUT:
        kernel = _FAULT_KERNEL.search(error)
        if not kernel or _COLLECTIVE_KERNEL.search(kernel[1]):  # nearly all of our kernels are collectives
            return _NO_SIGNAL
    return NUMBERS.get(int(number[1])) if number else None


def code_of(error: str) -> str:
    """Returns CANN's code, such as EI0006, or '' if the error has none."""
    found = _CANN_CODE.search(_telling_line(error))
    return found[0] if found else ""


def side_of(error: str) -> Side:
    """Says whom an error points at. An unknown error is the rank's own, unless it speaks of a lost peer."""
    if cause := cause_of(error):
        return cause.side
    return Side.WAITING if _LOST_PEER.search(error) else Side.OWN


def is_waiting(error: str) -> bool:
    """Says whether the error leaves open which rank is at fault."""
    return side_of(error) > Side.OWN


def waited_in_call(error: str) -> bool:
    """Says whether the rank was connected, and then waited in vain for a peer to do its part of a call."""
    return cause_of(error) in (_NO_SIGNAL, _PEER_FAILED)


def retry_can_help(error: str) -> bool:
    cause = cause_of(error)
    return bool(cause and cause.retry)


def summary(error: str) -> str:
    """Returns the part of an error that fits a message: the line that names the cause, and else its first lines."""
    if line := _telling_line(error):
        code = _CANN_CODE.search(line)
        start = line.rfind(" ", 0, code.start()) + 1 if code and not _MARK.search(line, 0, code.start()) else 0
        number = _RUNTIME_NUMBER.search(error)
        return _PROCESS_AND_TIME.sub("", line[start:])[:_LONGEST_CODED_LINE] + (f" ({number[0]})" if number else "")
    lines = [line.strip() for line in error.splitlines() if line.strip()]
    lines.sort(key=lambda line: not _CANN_CODE.search(line))  # torch-npu puts CANN's text last
    return " ".join(lines[:3])[:_LONGEST_PLAIN_SUMMARY]


def _telling_line(error: str) -> str:
    mark = _mark(error)
    return next((line.strip() for line in error.splitlines() if mark in line), "") if mark else ""
