"""What a diagnosis saw. The search returns these models, and run.json keeps them under `diagnosis`.

They hold evidence and no verdict. health/verdict.py works out each host's state from them.
"""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from hccl_bench.store.hardware_record import HealthEvent
from hccl_bench.store.stored import Stored

Hosts = tuple[str, ...]
State = Literal["good", "bad", "untested"]
# Why a test says nothing about a host: the run ended first, no healthy partner was left, or the test failed in a
# group whose fault could not be traced to one host.
Omission = Literal["not_reached", "no_partner", "failed"]


class Finding(Stored):
    """One thing that is wrong. health/finding_kinds.py lists the kinds, with their traits and sentences."""

    model_config = ConfigDict(populate_by_name=True)

    kind: str
    symptom: str = ""  # format version 1 did not store it
    stage: str = ""  # the test that showed it
    ranks: tuple[int, ...] = ()
    hosts: Hosts = ()
    devices: dict[str, tuple[int, ...]] = {}  # by host, as the host numbers them
    links: tuple[tuple[int, int], ...] = ()
    dropped: Hosts = ()  # the hosts that it keeps from being good; its kind says whether they are bad or untested
    cause: str = ""  # the first error, or what was seen in its place
    hint: str = ""  # mtu, distance, lead or tie; each adds a sentence in health/finding_kinds.py
    probe: str = ""  # what a device alone was bad at: matmul or copy
    ratio: float | None = None  # its time divided by a healthy one's
    gb_s: float | None = None
    usual_gb_s: float | None = None  # what a healthy one reaches
    late_us: float | None = None
    stalled_share: float | None = None
    slow_share: float | None = None  # of the calls, if only some are slow
    sets: tuple[Hosts, ...] = ()  # in a finding about the fabric
    switches: tuple[str, ...] = ()
    # What npu-smi and hccn_tool show on its devices.
    events: tuple[HealthEvent, ...] = Field(default=(), serialization_alias="signs", validation_alias="signs")


class Fabric(Stored):
    """What was seen between sets of hosts. It makes no host bad."""

    symptom: Literal["split", "slow", "congested", "rails"]
    sets: tuple[Hosts, ...]  # after a split, the side that stays in use is first
    switches: tuple[str, ...] = ()  # one for each set, which is '' where it is not known
    ratio: float | None = None  # slow: the time between the sets to that inside; congested: under load to alone
    gb_s: float | None = None  # of a link between the sets, or under load
    usual_gb_s: float | None = None  # of a link inside a set, or alone
    cause: str = ""
    hint: str = ""  # as in a finding


class HostTests(Stored):
    """How far the tests of one host got."""

    worked: tuple[str, ...] = ()  # the stages that it passed, and those that had nothing to test on it
    omitted: dict[str, Omission] = {}  # by stage; a stage that is in neither field was not reached
    ratio: float | None = None  # the time of its slowest device's links, divided by that of healthy ones
    switch: str = ""
    state: State | None = None  # format version 2 stored this in place of the stages


class MeasuredLink(Stored):
    ranks: tuple[int, int]  # the lower one first
    ratio: float  # its time divided by that of a healthy link of its kind
    tier: int
    tier_name: str = ""
    gb_s: float  # in each direction; the best of its measurements


class Diagnosis(Stored):
    """The figures from which the verdict and its pages are made, at any later time and in any language."""

    findings: list[Finding] = []
    remarks: list[Finding] = []  # these are said, but fail nothing and drop nobody
    fabric: list[Fabric] = []
    stages: tuple[str, ...] = ()  # the tests that apply to this job; a host is good only if all of them worked
    hosts: dict[str, HostTests] = {}  # all that the job lists, present or not; version 1 did not store them
    sets: tuple[Hosts, ...] = ()  # the hosts that share a switch, as the search was told or found out
    links: list[MeasuredLink] = []
    under_load: float | None = None  # the share of its bandwidth that a link keeps while all run at once
    size_bytes: int = 0  # what each end of a link sent
    wrong: list[dict[str, Any]] = []  # the rows of exchanges that delivered wrong data, by column
    left_out: list[int] = []  # stalling ranks, whose links were not measured
    delay_subtracted: bool | None = None  # a late rank's delay is in the bandwidths, but not in the ratios
    thresholds: dict[str, float] = {}  # by stage: the ratio from which a time was slow
    unfinished: str = ""  # the stage in which the run ended
    unmeasured: list[str] = []  # probes that no device could run, such as the matmul


class DiagnosisRecord(Stored):
    """All but `evidence` is a summary for other programs."""

    findings: list[Finding] = []  # as the JSON output has them
    verdict: list[str] = []
    notes: list[str] = []
    ranks: list[int] = []  # in the order of the grid
    links: list[tuple[int, int, float]] = []  # two ranks and their ratio
    evidence: Diagnosis | None = None  # the first release did not store it
