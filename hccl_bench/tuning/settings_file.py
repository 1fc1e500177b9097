"""The recommended settings as a file for a shell to source. It alone may hold a swept secret."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.job.outputs import File, Outputs
from hccl_bench.plan.env_axis import Secrets, is_placeholder
from hccl_bench.plan.options import Options
from hccl_bench.tuning.page import caveat, shell_lines

_HEADER = "# The settings that 'hccl-bench tune' recommends.\n"


def refuse_secrets_in_runs(outputs: Outputs, shell_files: Sequence[Path], options: Options) -> None:
    """`options` hold placeholders for the secrets."""
    if any(is_placeholder(value) for sweep in options.sweeps for each in sweep.env.values() for value in each):
        for path in shell_files:
            if runs := outputs.run_folders_above(path):
                raise UserError(
                    f"--output {path} may hold a secret, and run folders get shared; write it outside {runs[0]}"
                )


def settings_file(path: Path, settings: Mapping[str, str], secrets: Secrets) -> File:
    revealed = {name: secrets.reveal(name, value) for name, value in settings.items()}
    text = _HEADER + "".join(_entry(*setting) for setting in revealed.items())
    return File(path, os.fsencode(text), mode=0o600 if revealed != settings else None)  # the bytes that workers got


def _entry(name: str, value: str) -> str:
    """The line for a setting, below its caveat. The file outlives the terminal, and is passed on without the report."""
    comment = "".join(f"# {line}\n" for line in textwrap.wrap(caveat(name, value), 78, break_on_hyphens=False))
    return comment + shell_lines({name: value})
