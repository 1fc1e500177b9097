"""The flags of `run`. They arrive as text, to be parsed by `Options` exactly as scenario keys are."""

from collections.abc import Callable
from typing import Any

import click

from hccl_bench.cases.case import AXES, AXIS_OPTIONS
from hccl_bench.cli.common import Function
from hccl_bench.timing.modes import SELECTABLE

# Option name: its spellings, its value (None for a switch), and its help.
FLAGS: dict[str, tuple[str, str | None, str]] = {
    "minbytes": ("-b --minbytes", "SIZE", "The first size. The default is 1K."),
    "maxbytes": ("-e --maxbytes", "SIZE", "The last size. The default is 16M."),
    "stepfactor": ("-f --stepfactor", "N", "Multiply the size by this at each step. The default is 2."),
    "stepbytes": ("-i --stepbytes", "SIZE", "Add this to the size at each step, instead of multiplying."),
    "sizes": ("--sizes", "SIZE,...", "Measure exactly these sizes. K, M and G are powers of 1024."),
    "size_basis": (
        "--size-basis",
        "buffer|message",
        "Whether a size means the whole buffer (the default), or the database's message_bytes.",
    ),
    "shapes": ("--shapes", "MxKxN,...", "For the matmul operations: each rank multiplies (M,K) by (K,N)."),
    "tokens": ("--tokens", "N,...", "For moe_dispatch_combine: the tokens on each rank. The default is 8,32,128."),
    "hidden_size": ("--hidden-size", "N,...", "For moe_dispatch_combine: the length of a token. The default is 7168."),
    "experts": ("--experts", "N,...", "For moe_dispatch_combine: the experts on all ranks. The default is 256."),
    "experts_per_token": (
        "--experts-per-token",
        "N,...",
        "For moe_dispatch_combine: the experts that each token goes to. The default is 8.",
    ),
    "dtype": ("-d --dtype --datatype", "NAME,...", "The dtypes, or all. The default is bf16."),
    "op": ("-o --op", "NAME,...", "The reduce operators: sum (the default), prod, max, min, or all."),
    "root": ("-r --root", "N", "The root's position in its group. The default is 0."),
    "devices": ("--devices", "N,...", "The numbers of ranks in a group. The default is all ranks, or 2 on the CPU."),
    "npus": ("-p --npus", "N", "The number of ranks on each host."),
    "device_ids": ("--device-ids", "N,...", "The devices to use on each host."),
    "config": ("--config", "FILE|DEVICE", "Take the topology from a comm_config.yaml, or from a built-in device."),
    "grid": ("--grid", "N,...", "Give the topology as a grid, with the outermost dimension first."),
    "rank_table": ("--rank-table", "FILE", "Read the cluster's layout from an HCCL rank table."),
    "hostfile": ("--hostfile", "FILE", "The job's hosts. Add --ssh, or start this command once on each of them."),
    "ssh": ("--ssh", None, "Start the hosts of --hostfile from here, with ssh. All files are written here."),
    "on_host": (
        "--on-host",
        "TEMPLATE",
        "With --ssh: what runs on each host, with {} for hccl-bench, as in 'docker exec -i train {}'.",
    ),
    "per_host": ("--per-host", None, "The launcher starts one process on each host, which starts that host's ranks."),
    "hosts": ("--hosts", "N", "With --dry-run: the number of hosts to plan for."),
    "tiers": (
        "--tiers",
        "all|N,...",
        "The tiers that the groups should span. By default, a group is consecutive ranks.",
    ),
    "backend": ("--backend", "NAME", "The backend: auto (the default), hccl, nccl or gloo."),
    "timing": (
        "--timing",
        "NAME",
        f"The timing mode: {', '.join(SELECTABLE)}. The default is device. "
        "In HCCL's AI CPU mode it is graph, and on the CPU it is pipelined.",
    ),
    "onlydevicetime": ("-t --onlydevicetime", "0|1", "The value 1 means --timing kernel."),
    "keep_profile": ("--keep-profile", None, "Keep the raw profiles of kernel timing."),
    "iters": ("-n --iters", "N", "The number of calls in a round. By default, it depends on the case."),
    "rounds": ("--rounds", "N", "The number of rounds. By default it depends on the noise, or is 7 if you give -n."),
    "warmup_iters": ("-w --warmup_iters --warmup-iters", "N", "The number of untimed calls before each case."),
    "precision": ("--precision", "PERCENT", "Stop a case when its time is known within this error. The default is 5."),
    "time_budget": ("--time-budget", "SECONDS", "Stop a case after this time, even if it is still noisy."),
    "check": ("-c --check", "0|1", "Whether to check the data. The default is 1."),
    **{
        option: (f"--{option.replace('_', '-')}", AXES[name].metavar, AXES[name].help)
        for name, option in AXIS_OPTIONS.items()
    },
    "ccl_buffer": ("--ccl-buffer", "SIZE", "The scratch memory of an algorithm tree. The default is 200M."),
    "seed": ("--seed", "N", "This number decides which ranks get the most data under --skew."),
    "soak": ("--soak", "DURATION", "Repeat the cases for this long, such as 10m or 2h, and check every call."),
    "refine": ("--refine", "PERCENT", "Add sizes until the database interpolates within this error."),
    "refine_points": ("--refine-points", "N", "The most sizes that --refine adds to one curve. The default is 150."),
    "device_name": (
        "--device-name",
        "NAME",
        "The device's name in the database. By default it is detected, or taken from --config.",
    ),
    "cann_version": (
        "--cann-version",
        "VERSION",
        "The version in the database. By default it is detected, or taken from --config.",
    ),
    "tag": ("--tag", "NAME=VALUE", "A label of your own for this run. You can give several."),
    "out": ("--out", "DIR", "The run folder. The default is a new folder in results/."),
    "db": ("--db", "ROOT", "The top folder of the database. The default is results/db."),
    "no_db": ("--no-db", None, "Do not change the database."),
    "format": ("--format", "table|csv|json", "The format of the standard output. The default is table."),
    "dry_run": ("--dry-run", None, "Print the plan, and start nothing."),
    "timeout": ("--timeout", "SECONDS", "Give up when the ranks make no progress for this long. The default is 300."),
    "deadline": ("--deadline", "DURATION", "End within this time, such as 90s or 5m, and say what was not reached."),
    "max_memory": ("--max-memory", "SIZE", "Skip the cases that need more memory than this on a rank."),
    "keep_going": ("--keep-going", None, "After a crash or a hang, restart the ranks and go on."),
    "tune_scheduling": (
        "--tune-scheduling/--no-tune-scheduling",
        None,
        "Pin CPU ranks to cores, and use SCHED_BATCH. This is on by default.",
    ),
}


def with_flags(*names: str) -> Callable[[Function], Function]:
    """Gives a command these flags of `run`, or all of them. The flags of --ssh come with `hostfile`."""
    wanted = [*(names or FLAGS)]
    if "hostfile" in wanted and "ssh" not in wanted:
        wanted += ["ssh", "on_host"]

    def decorate(function: Function) -> Function:
        for name in reversed(wanted):
            spellings, value, text = FLAGS[name]
            kind: dict[str, Any] = (
                {"metavar": value, "multiple": name in ("env", "tag")} if value else {"is_flag": True}
            )
            function = click.option(*spellings.split(), name, help=text, **kind)(function)
        return _follow_ssh_option(function) if "ssh" in wanted else function

    return decorate


def _follow_ssh(context: click.Context, _: click.Parameter, typed: bool) -> None:
    if typed:
        from hccl_bench.ranks.rendezvous.joining import follow_invitation

        follow_invitation()
        context.exit()


# This is what --ssh starts on each host.
_follow_ssh_option = click.option(
    "--follow-ssh", is_flag=True, hidden=True, is_eager=True, expose_value=False, callback=_follow_ssh
)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in flags.items() if source(name) == click.core.ParameterSource.COMMANDLINE}
