"""What is recorded of the environment, and what is kept secret."""

import json
import random
import string
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.secrets import hide_in_argument
from hccl_bench.hardware.settings import blocks_host, hazards, recorded, shared, spoilers, tuning
from hccl_bench.plan.env_axis import parse_settings
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.plan.swept_secrets import hide_secrets, restore_secrets
from hccl_bench.ranks.rendezvous.agreement import require_agreement
from hccl_bench.ranks.rendezvous.placement import relocate
from hccl_bench.store.database.provenance import Origin
from hccl_bench.store.run_folder import read_run
from hccl_bench.store.run_record import RunRecord
from tests.support.made_up import CPU, plan_for, write_run
from tests.support.product import ONCE, bench, column, fault, refused, results


@pytest.mark.parametrize("name", ["HCCL_api_token", "ASCEND_OBS_SK", "ASCEND_MYSQL_PWD", "NCCL_AUTH", "HCCL_APIKEY"])
def test_nothing_of_a_secret_is_stored(name):
    assert recorded({name: "hunter2", "OTHER": "x"}) == {name: "<hidden>"}
    assert shared({name: "hunter2"}) == tuning({name: "hunter2"}) == {}


def test_only_known_settings_keep_their_values():
    known = {"HCCL_BUFFSIZE": "64", "NCCL_IB_PKEY": "3", "TASK_QUEUE_ENABLE": "2"}
    stored = recorded(known | {"HCCL_NEW": "hunter2", "RANK_TABLE_FILE": "https://me:hunter2@store/table.json"})
    assert stored.items() > known.items() and "HCCL_NEW" in stored and "hunter2" not in str(stored)
    assert stored["RANK_TABLE_FILE"] == "https://<hidden>@store/table.json" and recorded(stored) == stored


def test_a_check_number_shows_a_change_but_not_the_value():
    def stored(value):
        return recorded({"HCCL_NEW": value})["HCCL_NEW"]

    assert min(Counter(stored(f"{pin:04}") for pin in range(10_000)).values()) > 10
    rng = random.Random(0)
    for _ in range(500):
        before, after = ("".join(rng.choices(string.printable, k=rng.randrange(9))) for _ in range(2))
        one, other = rng.sample(string.printable, 2)
        assert stored(before + one + after) != stored(before + other + after)


def test_a_hidden_difference_is_noticed_and_plain_older_values_still_match():
    old = {"HCCL_NEW": "north", "HCCL_api_token": "hunter2"}
    same, other = recorded(old | {"HCCL_api_token": "renewed"}), recorded({"HCCL_NEW": "south"})
    with pytest.raises(UserError, match=r"HCCL_NEW is .*hidden"):
        require_agreement("settings", {0: shared(same), 1: shared(other)}, {0: "a", 1: "b"})
    plan, info = plan_for("allreduce"), RunRecord(chip=CPU.chip, versions=CPU.versions, settings=old)
    assert relocate(plan, info, replace(CPU, settings=same))
    with pytest.raises(UserError, match="tuning HCCL_NEW=<hidden"):
        relocate(plan, info, replace(CPU, settings=other))
    methods = [Origin("run", "pipelined", each).method() for each in (old, tuning(same), tuning(other))]
    assert methods[0] == methods[1] != methods[2]
    runs = [write_run(f"run{n}", facts={"settings": each}) for n, each in enumerate((old, same, other))]
    facts = [read_run(run).record.comparable_settings for run in runs]
    assert facts[0] == facts[1] != facts[2]


def test_tuning_and_spoilers():
    tuned = {"NCCL_ALGO": "Ring", "HCCL_BUFFSIZE": "9", "ASCEND_LAUNCH_BLOCKING": "1", "CUDA_LAUNCH_BLOCKING": "1"}
    idle = [
        "NCCL_DEBUG",
        "NCCL_IB_TIMEOUT",
        "NCCL_IB_HCA",
        "NCCL_NEW_TIMEOUT",
        "HCCL_IF_IP",
        "TORCH_HCCL_BLOCKING_WAIT",
    ]
    settings = recorded(tuned | dict.fromkeys(idle, "0"))
    assert tuning(settings) == tuned and list(tuning({"NCCL_NEW": "1"})) == ["NCCL_NEW"]
    assert spoilers(settings) == ["ASCEND_LAUNCH_BLOCKING=1", "CUDA_LAUNCH_BLOCKING=1"] and len(hazards(settings)) == 1
    assert blocks_host({"TORCH_NCCL_BLOCKING_WAIT": "1"}) == "TORCH_NCCL_BLOCKING_WAIT=1"
    others = dict.fromkeys(["TORCH_NPU_USE_COMPATIBLE_IMPL", "HCCL_INTRA_ROCE_ENABLE", "HCCL_INTRA_PCIE_ENABLE"], "1")
    assert spoilers(others) == [f"{name}=1" for name in others] and blocks_host(others) == ""


@pytest.mark.parametrize(
    ("argument", "shown"),
    [("--env=db_pwd=a,b", "--env=db_pwd=<hidden>"), ("U=mysql://me:p@s/s@db/x", "U=mysql://<hidden>@db/x"),
     ("U=https://s/x?v=1&access_token=abc", "U=https://s/x?v=1&access_token=<hidden>"),
     ("TOKENIZERS_PARALLELISM=0,1", None), ("PIN_MEMORY=1", None), ("TASK_QUEUE_ENABLE=2", None)],
)  # fmt: skip
def test_a_command_loses_its_secrets_only(argument, shown):
    assert hide_in_argument(argument) == (shown or argument)


def test_secrets_are_numbered_across_sweeps_and_restored():
    Path("s.yaml").write_text("collectives: allreduce\nsweeps:\n- env: {A_KEY: [a, b]}\n- env: {A_KEY: [c, a, '']}\n")
    options = resolve_request("s.yaml", {}).options
    hidden, _ = hide_secrets(options)
    assert hidden.sweeps[1].env == {"A_KEY": ("<hidden-3>", "<hidden-1>", "")}
    assert restore_secrets(hidden, parse_settings("A_KEY=a,b,c")).as_data() == options.as_data()
    for given, message in (("A_KEY=a,b", "give all of them again"), ("B=1", "leave it out")):
        with pytest.raises(UserError, match=message):
            restore_secrets(hidden, parse_settings(given))
    assert plan_for("allreduce", env="A_KEY=hunter2").rows[0].env == "A_KEY='<hidden-1>'"  # as a dry run plans


def test_a_swept_secret_reaches_the_workers_and_nothing_else(no_process_left):
    secrets = "--env A_TOKEN=hunter2 --env A_URL=https://me:swordfish@store/x"
    quoting = fault("quote:all:0") | {"HCCL_api_token": "opensesame"}
    done = [bench(f"run allreduce --sizes 1K {ONCE} {secrets} --env MODE=fast --out run", code=3, env=quoting)]
    assert "--env A_TOKEN=..." in refused("resume run")
    assert Path("quoted").read_text() == "hunter2 https://me:swordfish@store/x"
    Path("quoted").unlink()
    done.append(bench(f"resume run {secrets}", code=3, env=quoting))
    assert Path("quoted").read_text() == "hunter2 https://me:swordfish@store/x"
    assert column(results(), "env") == ["A_TOKEN='<hidden-1>' A_URL='https://<hidden-1>@store/x' MODE=fast"]
    assert "cannot use <hidden> https://<hidden>@store/x" in results()[0]["reason"]
    assert "MODE=fast" in json.loads(Path("run/run.json").read_text())["command"]
    files = [path for path in Path("run").rglob("*") if path.is_file()]
    everything = "".join([*(each.out + each.err for each in done), *(path.read_text() for path in files)])
    assert [word for word in ("hunter2", "swordfish", "opensesame") if word in everything] == []
