"""The recommended settings as a file for a shell to source. It alone may hold a swept secret."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.job import destinations
from hccl_bench.plan.env_axis import Secrets, is_placeholder
from hccl_bench.plan.options import Options
from hccl_bench.tuning.page import caveat, shell_lines


def check_destinations(outputs: Sequence[Path], shell_files: Sequence[Path], options: Options) -> None:
    """Refuses now what would otherwise be refused after the measuring. `options` hold placeholders for secrets."""
    destinations.check_destinations(outputs, options.out)
    if any(is_placeholder(value) for sweep in options.sweeps for each in sweep.env.values() for value in each):
        for path in shell_files:
            if runs := destinations.run_folders_above(path, options.out):
                raise UserError(
                    f"--output {path} may hold a secret, and run folders get shared; write it outside {runs[0]}"
                )


def write_settings(path: Path, settings: Mapping[str, str], secrets: Secrets) -> None:
    revealed = {name: secrets.reveal(name, value) for name, value in settings.items()}
    secret = revealed != settings
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600 if secret else 0o666)) as file:
            if secret and path.is_file():
                path.chmod(0o600)  # the file may have been there before
            text = destinations.SETTINGS_HEADER + "".join(_entry(*setting) for setting in revealed.items())
            file.write(os.fsencode(text))  # the very bytes that the workers got
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _entry(name: str, value: str) -> str:
    """The line for a setting, below its caveat. The file outlives the terminal, and is passed on without the report."""
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(caveat(name, value), 78, break_on_hyphens=False))
    return comment + shell_lines({name: value})
