"""The flags of `run`. They arrive as text, to be parsed by `Options` exactly as scenario keys are."""

from collections.abc import Callable
from typing import Any

import click

from hccl_bench.cli.common import Function
from hccl_bench.model.case import AXES

# Option name: its spellings, its value (None for a switch), and its help.
FLAGS: dict[str, tuple[str, str | None, str]] = {
    "minbytes": ("-b --minbytes", "SIZE", "First size. Default 1K."),
    "maxbytes": ("-e --maxbytes", "SIZE", "Last size. Default 16M."),
    "stepfactor": ("-f --stepfactor", "N", "Multiply the size by this. Default 2."),
    "stepbytes": ("-i --stepbytes", "SIZE", "Add this to the size instead."),
    "sizes": ("--sizes", "SIZE,...", "Exact sizes. K, M, G are powers of 1024."),
    "size_basis": (
        "--size-basis",
        "buffer|message",
        "Sizes are the whole buffer (default), or the database's message_bytes.",
    ),
    "shapes": ("--shapes", "MxKxN,...", "For the matmul operations: each rank multiplies (M,K) by (K,N)."),
    "tokens": ("--tokens", "N,...", "For moe_dispatch_combine: the tokens on each rank. The default is 8,32,128."),
    "hidden_size": ("--hidden-size", "N,...", "For moe_dispatch_combine: the length of a token. The default is 7168."),
    "experts": ("--experts", "N,...", "For moe_dispatch_combine: the experts on all ranks. The default is 256."),
    "experts_per_token": ("--experts-per-token", "N,...", "For moe_dispatch_combine. The default is 8."),
    "dtype": ("-d --dtype --datatype", "NAME,...", "The dtypes, or all. Default bf16."),
    "op": ("-o --op", "NAME,...", "sum (default), prod, max, min, or all."),
    "root": ("-r --root", "N", "The root's place in its group. Default 0."),
    "devices": ("--devices", "N,...", "Group sizes. Default: all ranks; 2 on the CPU."),
    "npus": ("-p --npus", "N", "Ranks per host."),
    "device_ids": ("--device-ids", "N,...", "The devices to use on each host."),
    "config": ("--config", "FILE|DEVICE", "Topology from a comm_config.yaml or a built-in device."),
    "grid": ("--grid", "N,...", "Topology as a bare grid, outermost first."),
    "rank_table": ("--rank-table", "FILE", "Read the cluster's layout from an HCCL rank table."),
    "hosts": ("--hosts", "N", "With --dry-run: the number of hosts to plan for."),
    "tiers": ("--tiers", "all|N,...", "Tiers to span. Default: consecutive ranks."),
    "backend": ("--backend", "NAME", "auto (default), hccl, nccl or gloo."),
    "timing": (
        "--timing",
        "NAME",
        "pipelined, isolated, device, graph or kernel. Default (auto): device; on the CPU, pipelined.",
    ),
    "onlydevicetime": ("-t --onlydevicetime", "0|1", "1 means --timing kernel."),
    "keep_profile": ("--keep-profile", None, "Keep kernel timing's raw profiles."),
    "iters": ("-n --iters", "N", "Calls in a round. Default: adapts to the case."),
    "rounds": ("--rounds", "N", "Rounds. Default: adapts, or 7 with -n."),
    "warmup_iters": ("-w --warmup_iters --warmup-iters", "N", "Untimed calls before a case."),
    "precision": ("--precision", "PERCENT", "Sample until the interval is this narrow. Default 5."),
    "time_budget": ("--time-budget", "SECONDS", "Or until a case has had this long."),
    "check": ("-c --check", "0|1", "Check the results. Default 1."),
    **{name: (f"--{name.replace('_', '-')}", axis.metavar, axis.help) for name, axis in AXES.items()},
    "ccl_buffer": ("--ccl-buffer", "SIZE", "Scratch memory of a tree. Default 200M."),
    "seed": ("--seed", "N", "Decides which ranks a skew favours."),
    "soak": ("--soak", "DURATION", "Repeat the cases for this long, such as 10m or 2h, and check every call."),
    "refine": ("--refine", "PERCENT", "Add sizes until the database interpolates within this error."),
    "refine_points": ("--refine-points", "N", "At most this many a curve. Default 150."),
    "device_name": ("--device-name", "NAME", "The database device. Default: detected, else the config's."),
    "cann_version": ("--cann-version", "VERSION", "The database version. Default: detected, else the config's."),
    "tag": ("--tag", "NAME=VALUE", "A label of your own for this run. You can give several."),
    "out": ("--out", "DIR", "The run folder. Default: a new one in results/."),
    "db": ("--db", "ROOT", "The database root. Default results/db."),
    "no_db": ("--no-db", None, "Leave the database alone."),
    "format": ("--format", "table|csv|json", "What goes to stdout."),
    "dry_run": ("--dry-run", None, "Print the plan and start nothing."),
    "timeout": ("--timeout", "SECONDS", "Limit for a step without progress. Default 300."),
    "max_memory": ("--max-memory", "SIZE", "Skip cases that need more per rank."),
    "keep_going": ("--keep-going", None, "After a crash, restart the ranks and go on."),
    "tune_scheduling": (
        "--tune-scheduling/--no-tune-scheduling",
        None,
        "Pin CPU ranks and use SCHED_BATCH. Default on.",
    ),
}


def with_flags(*names: str) -> Callable[[Function], Function]:
    """Gives a command these flags of `run`, or all of them."""

    def decorate(function: Function) -> Function:
        for name in reversed(names or list(FLAGS)):
            spellings, value, text = FLAGS[name]
            kind: dict[str, Any] = (
                {"metavar": value, "multiple": name in ("env", "tag")} if value else {"is_flag": True}
            )
            function = click.option(*spellings.split(), name, help=text, **kind)(function)
        return function

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in flags.items() if source(name) == click.core.ParameterSource.COMMANDLINE}
