"""The command line. Commands import what they need when they run, which keeps --help quick."""

import os
import re
import sys
import traceback
from collections.abc import Sequence
from itertools import pairwise
from typing import NoReturn

import click
import cloup

from hccl_bench import __version__
from hccl_bench.base.errors import ExitCode, Stop, UserError
from hccl_bench.cli import (
    accept,
    algorithm,
    compare,
    db,
    diagnose,
    doctor,
    hccl_test,
    history,
    import_logs,
    listing,
    model,
    profile,
    report,
    resume,
    run,
    tune,
)
from hccl_bench.cli.common import show_error, tell
from hccl_bench.cli.help_sections import with_sections

SYNONYMS = (
    ("--sizes", "--size"),
    ("--tiers", "--tier"),
    ("--dtype", "--datatype"),
    ("--warmup_iters", "--warmup-iters"),
    ("--device-name", "--device"),
)
# A letter is added only where it is free: -o is hccl_test's --op on the commands that have that option.
LETTERS = {"--dtype": "-d", "--op": "-o", "--output": "-o", "--accelerator": "-a"}
_TORCH_DEVICE = re.compile(r"[\d,]+|(npu|cuda|cpu)(:\d+)?")


def add_spellings(command: click.Command) -> None:
    """Gives the options of a command, or of a group's commands, the spellings that they lack."""
    if isinstance(command, click.Group):
        for member in command.commands.values():
            add_spellings(member)
    taken = {spelling for option in command.params for spelling in option.opts}
    for option in command.params:
        others = [spelling for group in SYNONYMS if set(group) & set(option.opts) for spelling in group]
        others += [LETTERS[spelling] for spelling in option.opts if spelling in LETTERS]
        option.opts += [spelling for spelling in others if spelling not in taken]
        taken.update(option.opts)


def refuse_device_as_number(arguments: Sequence[str]) -> None:
    """Catches `--device 2`, which would file the rows under the name '2'."""
    for flag, value in [*pairwise(arguments), *(word.partition("=")[::2] for word in arguments)]:
        if flag == "--device" and _TORCH_DEVICE.fullmatch(value):
            raise UserError(
                f"--device takes a name such as ATLAS_800_A2_313T_64G, not '{value}'; "
                "did you mean --devices, --device-ids or --backend?"
            )


_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 80}


@cloup.group(context_settings=_SETTINGS)
@click.version_option(__version__, prog_name="hccl-bench")
def cli() -> None:
    """Benchmark collective communication on Ascend NPUs (hccl), GPUs (nccl) or the CPU (gloo).

    \b
    Examples:
      hccl-bench run
      hccl-bench run allreduce -b 8K -e 64M --devices 2,4

    \b
    Exit codes: 0 done, 1 a bad finding, 2 bad usage or input,
    3 could not finish, 130 Ctrl-C.
    """


for title, commands in {
    "Measure": (run.run, resume.resume, hccl_test.hccl_test, tune.tune),
    "Check machines": (doctor.doctor, diagnose.diagnose, accept.accept),
    "Read results": (report.report, compare.compare, history.history, import_logs.import_logs, profile.profile),
    "Plan and simulate": (db.db, model.model, algorithm.algorithm, listing.listing),
}.items():
    cli.section(title, *map(with_sections, commands))
add_spellings(cli)


def _dispatch() -> int:
    refuse_device_as_number(sys.argv[1:])
    try:
        code = cli.main(sys.argv[1:] or ["--help"], prog_name="hccl-bench", standalone_mode=False)
        sys.stdout.flush()
        return int(code or ExitCode.OK)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "hccl-bench"
        problem = " ".join(error.format_message().split()).rstrip(".")
        raise UserError(
            f"{'a command is missing' if problem.startswith('Usage:') else problem}; see '{command} --help'"
        ) from None
    except click.Abort:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.OK
    except (ImportError, RuntimeError) as error:  # what some libraries make of Ctrl-C during their import
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            return ExitCode.INTERRUPTED
        raise
    except OSError as error:
        raise Stop(f"{error.filename or 'cannot go on'}: {error.strerror or error}") from None


def _fill_closed_streams() -> None:
    """After `>&-`, the next file to be opened would become stdout, and get whatever a library prints."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest free one, which is the closed one
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))


def main() -> NoReturn:
    _fill_closed_streams()
    try:
        sys.exit(_dispatch())
    except Stop as error:
        show_error(error)
        sys.exit(error.exit_code)
    except Exception:  # Python would exit 1, which means a finding
        traceback.print_exc()
        tell("error: this is a bug in hccl-bench, and says nothing about the machines; please report the lines above")
        sys.exit(ExitCode.FAULT)
