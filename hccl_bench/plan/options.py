"""Every option of a sweep, typed once. Flags and scenario keys both pass through here."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator as Parsed
from pydantic import create_model

from hccl_bench.base.parsers import Parser, above, choice, duration, file_name, listed, matmul_shape, size, text, whole
from hccl_bench.base.schema import Schema
from hccl_bench.base.units import parse_size
from hccl_bench.cases.case import AXES, AXIS_OPTIONS
from hccl_bench.hardware.secrets import redacted
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.operations.collective import REDUCE_OPS
from hccl_bench.operations.dtypes import DTYPES, find_dtype
from hccl_bench.operations.registry import find_operation
from hccl_bench.plan.env_axis import Settings, env_labels, parse_settings
from hccl_bench.plan.tags import parse_tags
from hccl_bench.timing.modes import SELECTABLE

MAX_RANKS = 1 << 20
MAX_CALLS = 10**7

Names = tuple[str, ...]
Numbers = tuple[int, ...]


def _is_all(value: Any) -> bool:
    return str(value).strip("[]()', ").lower() == "all"


def _tiers(value: Any) -> Any:
    return "all" if _is_all(value) else listed(whole(0, 15))(value)


def _all_or(everything: Sequence[str], parse_item: Parser) -> Parser:
    """Returns a parser of a list, which also takes nccl-tests' word `all`."""
    return lambda value: tuple(everything) if _is_all(value) else listed(parse_item)(value)


_TORCH_DTYPES = [name for name, dtype in DTYPES.items() if dtype.torch_name]
parse_grid = listed(whole(1, MAX_RANKS), repeats=True)
parse_device_ids = listed(whole(0, 1023))


class _Basics(Schema):
    """The options of a sweep that are more than the values of one declared axis."""

    name: Annotated[str, Parsed(text)] = ""  # what the traffic is
    calls_per_step: Annotated[float | None, Parsed(above(0))] = None  # how often a model's step sends each size
    collectives: Annotated[Names, Parsed(listed(lambda name: find_operation(name).name))] = ()
    dtype: Annotated[Names, Parsed(_all_or(_TORCH_DTYPES, lambda name: find_dtype(name).name))] = ("bf16",)
    op: Annotated[Names, Parsed(_all_or(REDUCE_OPS, choice("reduce operator", REDUCE_OPS)))] = ("sum",)
    root: Annotated[int, Parsed(whole(0, MAX_RANKS))] = 0
    minbytes: Annotated[int | None, Parsed(size)] = None
    maxbytes: Annotated[int | None, Parsed(size)] = None
    stepfactor: Annotated[float | None, Parsed(above(1))] = None
    stepbytes: Annotated[int | None, Parsed(parse_size)] = None
    sizes: Annotated[Numbers, Parsed(listed(size))] = ()
    shapes: Annotated[Names, Parsed(listed(matmul_shape))] = ()
    tokens: Annotated[Numbers, Parsed(listed(whole(1, 1 << 20)))] = (8, 32, 128)
    hidden_size: Annotated[Numbers, Parsed(listed(whole(1, 1 << 20)))] = (7168,)
    experts: Annotated[Numbers, Parsed(listed(whole(1, 1 << 14)))] = (256,)
    experts_per_token: Annotated[Numbers, Parsed(listed(whole(1, 1 << 14)))] = (8,)
    size_basis: Annotated[str, Parsed(choice("size basis", ("buffer", "message")))] = "buffer"
    devices: Annotated[Numbers, Parsed(listed(whole(1, MAX_RANKS)))] = ()
    tiers: Annotated[Numbers | str, Parsed(_tiers)] = ()
    env: Annotated[Settings, Parsed(parse_settings)] = {}

    SPELLINGS = {
        "collective": "collectives", "dtypes": "dtype", "datatype": "dtype", "ops": "op", "algorithms": "algorithm",
        "b": "minbytes", "e": "maxbytes", "f": "stepfactor", "i": "stepbytes", "d": "dtype", "o": "op", "r": "root",
        **{column: option for column, option in AXIS_OPTIONS.items() if column != option},
    }  # fmt: skip


if TYPE_CHECKING:
    _WithAxes = _Basics
else:
    _listed_axes = {
        AXIS_OPTIONS[name]: (Annotated[Names, Parsed(listed(axis.parse))], (axis.default,))
        for name, axis in AXES.items()
        if name not in _Basics.model_fields
    }
    _WithAxes = create_model("_WithAxes", __base__=_Basics, **_listed_axes)


class Sweep(_WithAxes):
    """What to measure. Each entry of a scenario's `sweeps` is one."""

    def values(self, axis: str) -> Sequence[str]:
        """Returns the values that were asked for on a declared axis."""
        values: Sequence[str] = env_labels(self.env) if axis == "env" else getattr(self, AXIS_OPTIONS[axis])
        return values

    def value_count(self, axis: str) -> int:
        """Counts an axis's values without listing them, since settings can have very many combinations."""
        return math.prod(map(len, self.env.values())) if axis == "env" else len(self.values(axis))


class Options(Sweep):
    """How to measure, where, and where the results go."""

    description: Annotated[str, Parsed(lambda value: redacted(text(value)))] = ""
    sweeps: tuple[Sweep, ...] = ()

    iters: Annotated[int | None, Parsed(whole(1, MAX_CALLS))] = None
    rounds: Annotated[int | None, Parsed(whole(1, 100_000))] = None
    warmup_iters: Annotated[int | None, Parsed(whole(0, MAX_CALLS))] = None
    precision: Annotated[float, Parsed(above(0, 100))] = 5.0
    time_budget: Annotated[float | None, Parsed(above(0))] = None
    check: Annotated[bool, Parsed(lambda value: value == "2" or value)] = True  # hccl_test's 2 is a wordier 1
    timing: Annotated[str, Parsed(choice("timing", ("auto", *SELECTABLE)))] = "auto"
    prefer_aiv: bool = False  # only a scenario sets it
    onlydevicetime: bool = False
    keep_profile: bool = False
    refine: Annotated[float | None, Parsed(above(0, 100))] = None
    refine_points: Annotated[int, Parsed(whole(1, 10_000))] = 150
    soak: Annotated[float | None, Parsed(duration)] = None  # seconds
    seed: Annotated[int, Parsed(whole(0, 2**32))] = 0
    ccl_buffer: Annotated[int | None, Parsed(size)] = None

    backend: Annotated[str, Parsed(choice("backend", ("auto", *BACKENDS)))] = "auto"
    npus: Annotated[int | None, Parsed(whole(1, MAX_RANKS))] = None
    device_ids: Annotated[Numbers, Parsed(parse_device_ids)] = ()
    config: Annotated[str | None, Parsed(text)] = None
    rank_table: Annotated[str | None, Parsed(file_name)] = None
    hostfile: Annotated[str | None, Parsed(file_name)] = None
    ssh: bool = False
    on_host: Annotated[str | None, Parsed(text)] = None
    per_host: bool = False
    hosts: Annotated[int | None, Parsed(whole(1, MAX_RANKS))] = None
    grid: Annotated[Numbers, Parsed(parse_grid)] = ()
    timeout: Annotated[float, Parsed(above(0))] = 300.0
    deadline: Annotated[float | None, Parsed(duration)] = None  # seconds
    max_memory: Annotated[int | None, Parsed(size)] = None
    keep_going: bool = False
    tune_scheduling: bool = True

    device_name: Annotated[str | None, Parsed(text)] = None
    cann_version: Annotated[str | None, Parsed(text)] = None
    tag: Annotated[dict[str, str], Parsed(parse_tags)] = {}
    out: Annotated[str | None, Parsed(file_name)] = None
    db: Annotated[str, Parsed(file_name)] = "results/db"
    no_db: bool = False
    format: Annotated[str, Parsed(choice("format", ("table", "csv", "json")))] = "table"
    dry_run: bool = False

    SPELLINGS = Sweep.SPELLINGS | {
        "n": "iters", "w": "warmup_iters", "warmup": "warmup_iters", "c": "check", "p": "npus", "t": "onlydevicetime",
        "tags": "tag",
    }  # fmt: skip

    def ranks_asked_for(self) -> int:
        """Returns the ranks of a job on one host, or 0 if no option gives their number."""
        return self.npus or len(self.device_ids) or max((n for axes in self.sweeps for n in axes.devices), default=0)

    def as_data(self) -> dict[str, Any]:
        """Returns JSON that validates back to these options."""
        return self.model_dump(mode="json", exclude_defaults=True)


def ranks_wanted(sweeps: Iterable[Sweep]) -> int:
    """Returns the ranks of the smallest job that holds the sweeps' groups, or 0 if none names its devices.

    The groups of a stride fill devices x stride ranks. A larger group may need fewer than that, such as the first and
    the last stage of a pipeline.
    """
    shapes = {
        (n, int(stride) if n > 1 else 1) for each in sweeps for n in each.devices for stride in each.values("stride")
    }
    needed = max(((n - 1) * stride + 1 for n, stride in shapes), default=0)
    return min((n * stride for n, stride in shapes if n * stride >= needed), default=0)
