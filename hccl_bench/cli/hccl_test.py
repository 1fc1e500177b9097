"""hccl-bench hccl-test"""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import choice, parsed
from hccl_bench.cli.common import PATH, tell
from hccl_bench.cli.flags import given, with_flags


@click.command("hccl-test", short_help="Stand in for one of hccl_test's programs.")
@click.argument("program", required=False)
@click.option("-b", "--minbytes", metavar="SIZE", help="The first size. The default is 64M.")
@click.option("-e", "--maxbytes", metavar="SIZE", help="The last size. The default is 64M.")
@click.option(
    "-i",
    "--stepbytes",
    metavar="SIZE",
    help="The step. The default is a tenth of the range. 0 repeats until you interrupt it.",
)
@click.option("-f", "--stepfactor", metavar="N", help="Multiply the size by this at each step, instead of adding.")
@click.option("-d", "--datatype", "dtype", metavar="NAME", help="The dtype. The default is fp32.")
@click.option("-o", "--op", metavar="NAME", help="The reduce operator: sum (the default), prod, max or min.")
@click.option("-n", "--iters", metavar="N", help="The number of timed calls. The default is 20.")
@click.option("-w", "--warmup_iters", metavar="N", help="The number of untimed calls. The default is 10.")
@click.option(
    "-a", "--accelerator", metavar="MODE", help="Where HCCL runs its calls. On the 950, the default is ccu_sched."
)
@click.option("-z", "--zero_copy", metavar="0|1", help="1 turns on zero copy, on an A3.")
@click.option("-m", "--symmetric_memory", metavar="0|1", help="1 turns on symmetric memory, on an A3 or a 950.")
@click.option("-s", "--nslb", metavar="0", help="Only 0 is allowed, because torch-npu builds the communicator.")
@click.option("-t", "--onlydevicetime", metavar="0|1", help="1 gives the device's time, without the host's launches.")
@click.option(
    "--calls",
    metavar="direct|torch",
    help="Whether calls go directly to libhccl (the default on hccl), or through torch.",
)
@with_flags("root", "check", "npus", "hostfile", "per_host", "backend", "tag", "out", "timeout")
@click.option(
    "--install-shims",
    "shims",
    metavar="DIR",
    type=PATH,
    help="Write the eleven programs into DIR.",
)
def hccl_test(program: str | None, shims: Path | None, **flags: Any) -> int:
    """Run as hccl_test's PROGRAM would, with its flags, defaults and table, and leave a run folder too.

    \b
    Examples:
      hccl-bench hccl-test all_reduce_test -b 8K -e 64M -f 2 -d fp32 -o sum -p 8
      hccl-bench hccl-test --install-shims bin
    """
    flags = given(flags)
    if shims:
        return _install_shims(shims, flags)
    if not program:
        raise UserError("name a program, such as all_reduce_test, or pass --install-shims DIR")
    if (value := flags.pop("nslb", "0")) != "0":
        raise UserError(f"-s {value} (--nslb) is not possible through torch; drop it, or use hccl_test itself")
    if os.environ.get("HCCL_TEST_PROFILING", "0") != "0":
        raise UserError("HCCL_TEST_PROFILING is not supported; unset it, and use 'run --timing kernel --keep-profile'")

    return _stand_in(Path(program).name, flags)


def _stand_in(program: str, flags: dict[str, Any]) -> int:
    from hccl_bench.cli.hccl_test_table import HcclTestTable
    from hccl_bench.cli.measuring import leading
    from hccl_bench.cli.messages import Messages
    from hccl_bench.plan.hccl_test import ACCELERATORS
    from hccl_bench.sweep.hccl_test import plan_stand_in, run_stand_in, stand_in_request

    asked = {"program": program, **flags}
    accelerator = parsed("-a", flags.pop("accelerator", None), choice("accelerator", ACCELERATORS))
    with leading(asked, stand_in_request(program, flags, Messages()), needs_npu="hccl-test measures NPUs") as job:
        planned = plan_stand_in(job, accelerator)
        return run_stand_in(job, planned, HcclTestTable(planned)).exit_code


def _install_shims(folder: Path, flags: dict[str, Any]) -> int:
    from hccl_bench.base.bundle import own_command
    from hccl_bench.job.outputs import File, Outputs
    from hccl_bench.operations.collectives import COLLECTIVES
    from hccl_bench.plan.hccl_test import SHIM_MARK, is_shim

    if extra := flags.keys() - {"backend", "calls", "timeout"}:
        raise UserError(f"--install-shims takes only --backend, --calls and --timeout, not --{min(extra)}")
    paths = [folder / collective.hccl_test for collective in COLLECTIVES.values() if collective.hccl_test]
    for path in paths:
        if path.exists() and not is_shim(path):
            raise UserError(f"{path} exists and was not written by --install-shims; choose another folder")
    fixed = [f"--{name}={value}" for name, value in flags.items()]
    commands = {path: shlex.join([*own_command(), "hccl-test", path.name, *fixed]) for path in paths}
    shims = [File(path, f'#!/bin/sh\n{SHIM_MARK}\nexec {each} "$@"\n', mode=0o755) for path, each in commands.items()]
    Outputs(paths).write(shims, say=lambda message: None)
    tell(f"wrote {len(paths)} programs in {folder}")
    return 0
