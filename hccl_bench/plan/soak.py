"""What --soak does to the other options of a run."""

from dataclasses import replace

from hccl_bench.base.errors import UserError
from hccl_bench.plan.options import Options
from hccl_bench.plan.scenario import Request
from hccl_bench.timing.modes import TIMINGS
from hccl_bench.timing.soak import SOAK_TIMING

_TIMES_ALONE = "a soak times each call alone"
_UNTIL_THE_END = "a soak goes on until its time is over"
_NO_DATABASE = "a soak's rows never enter the database"
# The options that a soak leaves at their defaults, and why.
_NOT_WITH_SOAK = {
    "check": "a soak checks every call",
    "timing": _TIMES_ALONE,
    "onlydevicetime": _TIMES_ALONE,
    "keep_profile": _TIMES_ALONE,
    "rounds": _UNTIL_THE_END,
    "time_budget": _UNTIL_THE_END,
    "refine": _NO_DATABASE,
    "db": _NO_DATABASE,
}


def adapt_to_soak(request: Request) -> Request:
    """A flag that a soak cannot honour is refused. A scenario's key gives way, so that any scenario can be soaked."""
    options = request.options
    if not options.soak:
        return request
    defaults = {name: Options.model_fields[name].default for name in _NOT_WITH_SOAK}
    if "timing" in request.flagged and options.timing == TIMINGS[SOAK_TIMING].fallback:
        defaults["timing"] = options.timing
    for name, why in _NOT_WITH_SOAK.items():
        if name in request.flagged and getattr(options, name) != defaults[name]:
            raise UserError(f"--{name.replace('_', '-')} does not go with --soak, because {why}; leave it out")
    return replace(request, options=options.model_copy(update=defaults | {"no_db": True}))
