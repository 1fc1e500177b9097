"""Sorts the options of --help by their job, with the common ones first. An option has one place in all commands."""

import click
import cloup

_OWN = "Options"  # of the command itself; they come first
_SECTIONS = {
    "What to measure": "sizes minbytes maxbytes stepfactor stepbytes dtype op devices tiers root size_basis soak env",
    "Where to run": "backend hostfile ssh on_host per_host npus device_ids config grid rank_table dry_run hosts",
    "Output": "out outputs output good_hosts bad_hosts untested_hosts format output_format lang tag",
    "The database": "db no_db device_name cann_version refine refine_points",
    "Limits": "timeout deadline keep_going max_memory",
    "Timing": "timing precision time_budget iters rounds warmup_iters check onlydevicetime cache keep_profile "
    "tune_scheduling",
    "Groups and traffic": "groups stride skew seed algorithm ccl_buffer overlap",
    "HCCL's modes": "accelerator memory calls zero_copy symmetric_memory nslb",
    "Transfers and copies": "senders blocks host_memory",
    "Fused operators and experts": "shapes comm_mode tokens hidden_size experts experts_per_token comm_alg quantize",
}
_OF_MODEL = {
    "The layout": "tp dp ep pp cp devices sequence_parallel zero",
    "The step": "tokens sequences micro_batches dispatch_dtype mc2_tokens weight_bits",
    "Transfers": "transfer context to_tp",
    "Prices": "db device_name grid device_memory",
    "Output": "outputs output_format lang scenario fused plot",
}
_LONGEST_PLAIN_LIST = 12


def with_sections(command: click.Command) -> click.Command:
    """Returns the same command with sections in its --help, if it has many options."""
    if len(command.params) <= _LONGEST_PLAIN_LIST:
        return command
    unsorted = {option.name: option for option in command.params if isinstance(option, click.Option)}
    sections = {
        title: [unsorted.pop(name) for name in names.split() if name in unsorted]
        for title, names in (_OF_MODEL if command.name == "model" else _SECTIONS).items()
    }
    params = [argument for argument in command.params if isinstance(argument, click.Argument)]
    for title, options in {_OWN: list(unsorted.values()), **sections}.items():
        group = cloup.OptionGroup(title)
        for option in options:
            option.group = group  # type: ignore[attr-defined]
        params += options  # type: ignore[arg-type]
    return cloup.Command(
        command.name, callback=command.callback, params=params, help=command.help, short_help=command.short_help
    )
