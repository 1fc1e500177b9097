"""run.json as one typed record. To store something new, add a field with a default here."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ValidationError, field_validator

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.files import read_json_object
from hccl_bench.hardware.secrets import HIDDEN, hide_in_argument
from hccl_bench.hardware.settings import comparable, concealed
from hccl_bench.plan.tags import safe_tags
from hccl_bench.store.communicator_record import CommunicatorRecord
from hccl_bench.store.diagnosis_record import DiagnosisRecord
from hccl_bench.store.hardware_record import HardwareRecord
from hccl_bench.store.kinds import KINDS, TABLE, Kind
from hccl_bench.store.novelty import require_known_run
from hccl_bench.store.stored import FORMAT_VERSION, Moment, Stored, check_version


class StoredConfirmation(Stored):
    holds: bool
    pairs: int
    worst_case: str
    gain: float
    low: float
    high: float
    defaults_us: float
    tuned_us: float
    worst_change: float


class StoredCandidate(Stored):
    settings: dict[str, str]
    first_gain: float | None
    ruled_out: str | None  # why
    confirmation: StoredConfirmation | None
    memory_bytes: int | None = None  # that one communicator took on each device


class TuningRecord(Stored):
    keep_defaults: bool
    settings: dict[str, str]  # the recommended ones
    confirmation: StoredConfirmation | None
    candidates: list[StoredCandidate]
    defaults_memory_bytes: int | None = None


class FaultRecord(Stored):
    at: Moment
    text: str  # what was shown
    code: str = ""  # CANN's, in the first error
    cause: str = ""
    first_rank: int | None = None
    victims: int = 0  # the other ranks that had an error
    devices: dict[str, tuple[int, ...]] = {}  # the suspects by host, as the host numbers them
    folder: str = ""  # of the errors and logs, inside the run folder


class HcclView(Stored):
    """What HCCL's log says of a group that worked. A field is empty if the log does not have it."""

    env: str = ""  # the swept settings
    mode: str = ""
    ranks: int | None = None
    servers: int | None = None
    super_pods: int | None = None


class RequirementsRecord(Stored):
    requirements: str | None = None  # the text of the file
    with_diagnosis: bool = False  # a diagnosis was to follow the measuring, whether or not it finished
    with_soak: bool = False  # the same for a soak, whose events are in the journal


RUN_FILE = "run.json"
MAX_RUN_FILE_BYTES = 1 << 30

Status = Literal["running", "complete", "failed", "interrupted"]
# People correct tags and versions by hand, and then write 8.5 without quotes.
Texts = dict[str, Annotated[str, BeforeValidator(str)]]


def safe_command(words: list[str]) -> list[str]:
    """Hides secrets and escapes control characters. A Python caller's tags are one word, and `tags` has them too.

    All of --on-host is hidden, since shell code can hold a password in any form, as in 'echo WORD | sudo -S'.
    """
    whole = ("tag=", "on_host=") if words[:1] == ["hccl_bench.run"] else ("--on-host=",)

    def safe(before: str, word: str) -> str:
        if before == "--on-host":
            return HIDDEN
        return f"{word.partition('=')[0]}={HIDDEN}" if word.startswith(whole) else printable(hide_in_argument(word))

    return list(map(safe, ["", *words], words))


class HostDevices(Stored):
    """The accelerators of one host. Both figures are 0 on the CPU."""

    count: int = 0
    memory_bytes: int = 0


class FailedLog(Stored):
    """An imported log that holds an error and no result."""

    host: str = ""
    hosts: list[str] = []  # if it is a log of several hosts
    source: str
    error: str


class Resumption(Stored):
    at: Moment
    hosts: list[str]


class RunRecord(RequirementsRecord):
    """How a run was made, and how it ended. A database or a lone table has one too, with most fields empty."""

    format_version: int = FORMAT_VERSION
    kind: str = TABLE.name
    status: Status | None = None
    exit_code: int | None = None
    error: str | None = None  # what ended it early
    command: Annotated[list[str], AfterValidator(safe_command)] = []
    started: Moment | None = None
    ended: Moment | None = None
    resumed: list[Resumption] = []
    tags: Annotated[Texts, AfterValidator(safe_tags)] = {}
    axes: list[str] = []  # those that the writing release had, so that an older one knows what it cannot read

    backend: str = ""
    device: str = ""  # its name in the database
    chip: str = ""
    launcher: str = ""
    world: int | None = None
    hosts: list[str] = []
    devices: HostDevices = HostDevices()
    versions: Texts = {}
    settings: Annotated[Texts, AfterValidator(concealed)] | None = None  # None where they are not known
    scheduling: str = ""
    database_root: str | None = None
    hccl_views: list[HcclView] = []
    faults: list[FaultRecord] = []
    communicators: list[CommunicatorRecord] = []

    sources: list[str] = []  # the logs of an import
    tier: int | None = None  # its --tier
    failures: list[FailedLog] = []
    diagnosis: DiagnosisRecord | None = None
    hardware: HardwareRecord | None = None  # where npu-smi and hccn_tool were asked
    tuning: TuningRecord | None = None
    plan: dict[str, Any] | None = None  # most of the file, so `read_plan` expands it only for those who need it

    @field_validator("diagnosis", "tuning", "plan", mode="before")
    @classmethod
    def _absent_or_whole(cls, value: Any) -> Any:
        """Refuses null. No release writes it, and a lost diagnosis must not pass for one never made."""
        if value is None:
            raise ValueError("it is null")
        return value

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def cann(self) -> str | None:
        """Returns the version that was detected, or else the one that the user named, as for an imported log."""
        options = (self.plan or {}).get("options")
        named = options.get("cann_version") if isinstance(options, dict) and self.backend in ("", "hccl") else None
        return self.versions.get("cann") or (str(named) if named else None)

    @property
    def comparable_settings(self) -> dict[str, str]:
        """Returns the settings to show and to compare, which are all but the secrets."""
        return comparable(self.settings or {})

    def updated(self, **fields: Any) -> "RunRecord":
        """Returns a checked copy with these fields. A part may be given as its model or as plain data."""
        own = {name: getattr(self, name) for name in type(self).model_fields if name in self.model_fields_set}
        return RunRecord.model_validate(own | (self.model_extra or {}) | fields)

    def without_details(self) -> "RunRecord":
        """Returns a copy that takes little memory, for those who read many runs."""
        return self.model_copy(update={"plan": None, "diagnosis": None, "hardware": None})


def damaged(folder: Path, part: str) -> UserError:
    return UserError(f"{folder / RUN_FILE}: {part} is damaged; restore the file from a copy")


def read_record(folder: Path) -> RunRecord:
    return checked_record(folder, record_data(folder))


def record_data(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    if not path.is_file():
        raise UserError(f"{folder}: {'no run.json here, so not a run folder' if folder.exists() else 'no such folder'}")
    data = read_json_object(path, MAX_RUN_FILE_BYTES)
    check_version(path, data)
    require_known_run(path, data)
    return data


def checked_record(folder: Path, data: dict[str, Any]) -> RunRecord:
    try:
        record = RunRecord.model_validate(data)
    except ValidationError as error:
        raise damaged(folder, repr(".".join(map(str, error.errors()[0]["loc"]))[:100])) from None
    if not record.traits.is_run:
        raise damaged(folder, "'kind'")
    if record.status is None:
        raise damaged(folder, "'status'")
    return record


_TRAFFIC = (
    *("calls_per_step", "collectives", "dtype", "devices", "size_basis", "sizes", "minbytes", "maxbytes"),
    *("shapes", "tokens", "hidden_size", "experts", "experts_per_token"),
)


def step_identity(record: RunRecord) -> str:
    """Returns a key that is equal for runs of the same messages and counts, or '' if no sweep has calls_per_step."""
    options = (record.plan or {}).get("options")
    sweeps = options.get("sweeps") if isinstance(options, dict) else None
    if not isinstance(sweeps, list):
        return ""
    counted = (sweep for sweep in sweeps if isinstance(sweep, dict) and sweep.get("calls_per_step"))
    return "\n".join(sorted(json.dumps([sweep.get(key) for key in _TRAFFIC]) for sweep in counted))
