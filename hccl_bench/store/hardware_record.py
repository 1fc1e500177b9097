"""`hardware` in run.json: what npu-smi and hccn_tool showed."""

from typing import Literal

from pydantic import ConfigDict, Field

from hccl_bench.store.stored import Moment, Stored

# An event that `blocks` makes the job's calls fail. A `fault` spoils them. A `note` is no finding by itself.
Weight = Literal["blocks", "fault", "note"]


class HealthEvent(Stored):
    """One thing that the tools show to be wrong. It is stored as facts, so that a page can say it in any language."""

    kind: str
    weight: Weight
    host: str
    devices: tuple[int, ...]  # physical ids
    port: str = ""  # of a 950, as 'DIE/PORT'
    value: int = 0
    usual: int = 0  # the value that it should have
    text: str = ""  # lanes, an address, or the tool's own words
    times: tuple[Moment, ...] = ()  # when a link went down, by rank 0's clock
    switch_port: str = ""
    unused: bool = False  # it is about a port that the job does not need


class StoredCard(Stored):
    number: int
    chip: str = ""
    product: str = ""
    serial: str = ""
    firmware: str = ""


class StoredSwitch(Stored):
    chassis: str = ""  # its LLDP chassis id, which is usually a MAC address
    name: str = ""  # optional in LLDP, and two switches may have the same


class Unchecked(Stored):
    tool: str  # '' if the host itself did not answer, or was not asked
    why: str
    topics: tuple[str, ...] = ()  # none means all
    devices: tuple[int, ...] = ()

    @property
    def failed(self) -> bool:
        """Says whether a check that applies to this host did not work. A tool that is unusable here does not apply."""
        if self.why in ("hung", "busy", "silent"):
            return True
        return self.why in ("late", "deadline", "unknown") and (not self.topics or "health" in self.topics)


class HostHardware(Stored):
    cards: list[StoredCard] = []
    driver: str = ""
    firmware: list[str] = []  # each version that a card has
    unchecked: list[Unchecked] = []
    roce_up: dict[int, bool] = {}  # by physical device, for each RoCE port that was read
    switches: dict[int, StoredSwitch] = {}  # by physical device, for each port whose switch is known
    light_mw: dict[int, float] = {}  # by physical device: what the darkest lane of its optical module receives
    counters: dict[str, dict[int, int]] = {}  # those of damage, by kind and physical device; a reboot clears them


class HardwareRecord(Stored):
    model_config = ConfigDict(populate_by_name=True)

    hosts: dict[str, HostHardware] = {}
    events: list[HealthEvent] = Field(default=[], serialization_alias="signs", validation_alias="signs")  # as released
