"""The option that names the device which msmodeling simulates."""

from collections.abc import Callable

import click

from hccl_bench.base.parsers import parsed
from hccl_bench.cli.common import Function


def _known(context: click.Context, option: click.Parameter, spelling: str | None) -> str | None:
    from hccl_bench.database.coverage import find_simulated

    name: str | None = parsed("--device-name", spelling, find_simulated)
    return name


def simulated_device_option(help_text: str) -> Callable[[Function], Function]:
    """Gives a command the argument `device_name`. msmodeling spells it --device."""
    return click.option("--device-name", "--device", "device_name", metavar="NAME", callback=_known, help=help_text)
