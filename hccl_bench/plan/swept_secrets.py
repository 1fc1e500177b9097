"""Takes the secrets out of a request's --env values before it is planned, and puts them back for a resumed run."""

from collections.abc import Callable

from hccl_bench.base.errors import UserError
from hccl_bench.plan.env_axis import Secrets, Settings, is_placeholder
from hccl_bench.plan.options import Options


def _with_values(options: Options, change: Callable[[str, str], str]) -> Options:
    sweeps = [
        axes.model_copy(update={"env": {n: tuple(change(n, v) for v in values) for n, values in axes.env.items()}})
        for axes in options.sweeps
    ]
    return options.model_copy(update={"sweeps": tuple(sweeps)})


def hide_secrets(options: Options) -> tuple[Options, Secrets]:
    secrets = Secrets()
    return _with_values(options, secrets.hide), secrets


def restore_secrets(options: Options, given: Settings) -> Options:
    """`options` are a stored plan's; `given` repeats the hidden values, in their first order."""
    wanted: dict[str, set[str]] = {}
    for axes in options.sweeps:
        for name, values in axes.env.items():
            if placeholders := set(filter(is_placeholder, values)):
                wanted.setdefault(name, set()).update(placeholders)
    if further := given.keys() - wanted.keys():
        raise UserError(f"--env {min(further)}: the run has no hidden value of that name; leave it out")
    secrets = Secrets()
    for name, placeholders in wanted.items():
        if placeholders != set(filter(is_placeholder, (secrets.hide(name, value) for value in given.get(name, ())))):
            raise UserError(
                f"the run swept {name}, whose secret values are not stored; "
                f"give all of them again, in the same order, with --env {name}=..."
            )
    return _with_values(options, secrets.reveal)
