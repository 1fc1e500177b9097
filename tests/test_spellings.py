import re
from collections import defaultdict

import click
import pytest

from hccl_bench.cli.diagnose import slowdown_ratio
from hccl_bench.cli.main import SYNONYMS, cli
from tests.support.product import bench, refused

COMMANDS = {**cli.commands, **{f"db {name}": command for name, command in cli.commands["db"].commands.items()}}
OPTIONS = [
    (name, option)
    for name, command in COMMANDS.items()
    for option in command.params
    if isinstance(option, click.Option)
]


def test_a_command_that_takes_one_spelling_takes_them_all():
    for name, option in OPTIONS:
        for group in map(set, SYNONYMS):
            assert group.isdisjoint(option.opts) or group <= set(option.opts), (name, option.opts)


def test_no_spelling_has_two_meanings_in_one_command():
    spellings = [(name, spelling) for name, option in OPTIONS for spelling in option.opts]
    assert len(spellings) == len(set(spellings))


def test_options_that_differ_only_by_a_plural_or_a_dash_are_synonyms():
    alike = defaultdict(set)
    for _, option in OPTIONS:
        for spelling in option.opts:
            alike[re.sub("[-_]|s$", "", spelling)].add(spelling)
    differing = {frozenset(group) for group in alike.values() if len(group) > 1} - set(map(frozenset, SYNONYMS))
    assert differing == {frozenset(["--device", "--devices"])}  # a name, and a number


def test_both_spellings_give_the_same_plan():
    device = "ATLAS_800_A3_752T_128G_DIE"
    first, second = (
        bench(f"run allreduce --dry-run --format csv --devices 2 {flags}").out
        for flags in (f"--sizes 4K --tiers 1 --device-name {device}", f"--size 4K --tier 1 --device {device}")
    )
    assert first == second and "intra_pod" in first and len(first.splitlines()) == 2


@pytest.mark.parametrize("flag", ["--device 2", "--device=0,1", "--device npu:0"])
def test_a_number_is_not_taken_for_a_devices_name(flag):
    assert "did you mean --devices" in refused(f"run allreduce --dry-run {flag}")


def test_the_threshold_of_diagnose_is_a_ratio_or_a_percentage():
    assert slowdown_ratio("30%") == slowdown_ratio("1.3") == pytest.approx(1.3)
    assert "--threshold" in refused("diagnose --threshold 0%")
