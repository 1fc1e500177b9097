"""The recommended settings as a file for a shell to source. It alone may hold a swept secret."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError
from hccl_bench.plan.env_axis import Secrets, is_placeholder
from hccl_bench.plan.options import Options
from hccl_bench.report.tuning import shell_lines
from hccl_bench.store.run_folder import JOURNAL_FILE, RESULTS_FILE, RUN_FILE

_HEADER = "# The settings that 'hccl-bench tune' recommends.\n"


def check_destinations(outputs: Sequence[Path], shell_files: Sequence[Path], options: Options) -> None:
    """Refuses now what would otherwise be refused after the measuring. `options` hold placeholders for secrets."""
    secret = any(is_placeholder(value) for sweep in options.sweeps for each in sweep.env.values() for value in each)
    own_folder = Path(options.out).expanduser().resolve() if options.out else None
    for path in outputs:
        place = path.resolve()
        if place.is_dir() or place == own_folder:
            raise UserError(f"--output {path} is a folder; name a file")
        nearest = next(each for each in (path.absolute(), *place.parents) if each.exists())
        if not os.access(nearest, os.W_OK) or not (nearest.is_dir() or path.exists()):
            raise UserError(f"--output {path}: cannot write to {nearest}; choose another place")
        runs = [folder for folder in place.parents if folder == own_folder or (folder / RUN_FILE).exists()]
        if place.parent in runs and place.name in (RUN_FILE, RESULTS_FILE, JOURNAL_FILE):
            raise UserError(f"--output {path} is part of a run folder; choose another name")
        if runs and secret and path in shell_files:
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
            file.write(os.fsencode(_HEADER + shell_lines(revealed)))  # the very bytes that the workers got
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
