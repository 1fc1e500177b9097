"""What npu-smi and hccn_tool show of a host at one moment. None always means that something was not read."""

from dataclasses import dataclass, field

from hccl_bench.hardware.tools.queries import Why


@dataclass(frozen=True)
class Card:
    number: int
    chip: str
    product: str = ""
    serial: str = ""
    firmware: str = ""
    driver: str = ""


@dataclass(frozen=True)
class Process:
    pid: int  # as the host numbers it
    name: str
    memory_mb: int
    pid_in_container: int | None = None  # only newer drivers show it


@dataclass(frozen=True)
class Hccs:
    healthy: bool
    lanes: list[int]  # of each link
    retries: int | None = None  # over all links
    errors: int | None = None


@dataclass(frozen=True)
class Optics:
    present: bool
    dim_in: list[int]  # the lanes that receive less light than the module's own threshold
    dim_out: list[int]
    too_bright: list[int]
    signal_lost: bool
    weakest_in_mw: float | None = None  # what the darkest lane receives


@dataclass(frozen=True)
class LinkHistory:
    downs: int | None  # some drivers do not count them
    down_at: list[float]  # the latest few, in seconds of the device's own clock
    now: float | None  # by that clock


@dataclass(frozen=True)
class Neighbor:
    """The switch at the other end of a cable, as LLDP tells it."""

    chassis: str
    name: str
    port: str


@dataclass
class PortReading:
    up: bool | None = None
    speed_mbit: int | None = None
    address: str | None = None  # '' if it has none
    probe: str | None = None  # the result of the driver's own periodic ping
    optics: Optics | None = None
    history: LinkHistory | None = None
    counters: dict[str, int] | None = None
    neighbor: Neighbor | None = None


@dataclass
class DeviceReading:
    health: str | None = None
    health_detail: str | None = None
    strangers: list[Process] | None = None  # the processes on it that are not ours
    hccs: Hccs | None = None
    tls: bool | None = None
    ports: dict[str, PortReading] = field(default_factory=dict)  # '' is the RoCE port; a 950's are named 'DIE/PORT'
    unchecked: dict[str, Why] = field(default_factory=dict)  # by topic


@dataclass
class HostReading:
    devices: dict[int, DeviceReading]  # by physical id
    cards: list[Card] = field(default_factory=list)
    driver: str = ""
    firmware: str = ""  # of the installed package, for when no card tells its own
    unlisted: Why | None = None  # why npu-smi did not list the devices
    transcript: dict[str, str] = field(default_factory=dict)
