"""`tune` gives one recommendation, and only one that holds."""

import json
import math
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.documents.formats import as_text
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.job.observer import Observer
from hccl_bench.job.outputs import Outputs
from hccl_bench.job.start import Job
from hccl_bench.measure.ranks import CallError, RankFault
from hccl_bench.plan.env_axis import Secrets
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.plan.swept_secrets import hide_secrets
from hccl_bench.ranks.signals import raising_on_signals
from hccl_bench.store.run_folder import read_plan, read_run, replay
from hccl_bench.tuning.candidates import plan_tuning
from hccl_bench.tuning.choice import RuledOut
from hccl_bench.tuning.page import recommended, refuse_secrets_in_runs, settings_file, tuning_document
from hccl_bench.tuning.tune import tune
from tests.support.made_up import A3, CPU, ClockedPool
from tests.support.product import bench
from tests.support.rig import EXPAND_US, true_us
from tests.support.simulated_tuning import GRID, decide, winners


@pytest.mark.parametrize(("noise", "drift"), [(0.01, 0), (0.03, 0), (0.02, -0.01)])
def test_a_planted_gain_is_found_and_none_is_made_up(noise, drift):
    assert winners(0.1, noise, drift).count(GRID[1]) >= 180
    assert winners(0, noise, drift).count(None) >= 180


def test_the_winner_takes_turns_with_the_defaults_and_a_fluke_does_not_hold():
    tuner, starts = decide(lambda candidate: 0.9 if candidate == GRID[0] else 1)
    assert starts[5:] == [{}, GRID[0], GRID[0], {}, {}, GRID[0]]
    assert tuner.winner.confirmation.gain == pytest.approx(0.1)
    luck = [0.5]
    tuner, _ = decide(lambda candidate: luck.pop() if candidate and luck else 1)
    assert tuner.winner is None and tuner.entries[0].first_gain == 0.5 and not tuner.entries[0].confirmation.holds


def test_a_winner_that_fails_later_gives_way_to_the_next():
    lives = [0.5, 0.5]

    def speed(candidate):
        if candidate != GRID[0]:
            return 0.8 if candidate == GRID[2] else 1
        if not lives:
            raise RuledOut("it hung")
        return lives.pop()

    tuner, _ = decide(speed)
    assert tuner.winner.candidate == GRID[2] and tuner.entries[0].ruled_out == "it hung"


def test_the_best_values_are_tried_together_but_an_idle_setting_is_left_out():
    factors = {("A", "1"): 0.95, ("A", "2"): 0.9, ("B", "1"): 0.9}
    tuner, _ = decide(lambda candidate: math.prod(factors.get(item, 1) for item in candidate.items()), combine=True)
    assert tuner.winner.candidate == {"A": "2", "B": "1"}
    tuner, _ = decide(lambda c: 1 - 0.1 * ("A" in c) - 0.003 * ("B" in c), candidates=[{"A": "1", "B": "1"}, GRID[0]])
    assert tuner.winner.candidate == GRID[0]


class TunedRanks(ClockedPool):
    """`speed(settings, size)` gives microseconds."""

    def __init__(self, speed):
        super().__init__(lambda case, rank: speed(self.env, case["size_bytes"]))
        self.starts = []

    def start(self, env):
        self.env = env
        self.starts.append(env)

    def ask(self, groups, doing, command, /, **arguments):
        answers = super().ask(groups, doing, command, **arguments)
        return {0: None, 1: "bad index"} if command == "prepare" and "corrupt" in self.env.values() else answers


def tuned(target, ranks, out="run", **flags):
    request = resolve_request(target, {"out": out} | flags)
    options, secrets = hide_secrets(request.options)
    joined = SimpleNamespace(pool=ranks, launcher=None)
    with raising_on_signals():
        return tune(Job(joined, replace(request, options=options), None, CPU, secrets, Observer())), secrets


def text_of(outcome):
    return " ".join(as_text(tuning_document(outcome.plan, outcome.tuner, {})).split())


@pytest.mark.parametrize(
    ("small_calls", "verdict"),
    [
        (1, "Keep the defaults."),
        (50, "Use MODE=x. It gains 31.7% over the defaults. Its worst loss is 20.0%, in allreduce"),
    ],
)
def test_calls_per_step_decide(small_calls, verdict):
    Path("step.yaml").write_text(
        f"collectives: allreduce\nsweeps:\n- {{sizes: 1K, calls_per_step: {small_calls}}}\n"
        "- {sizes: [1K, 1M], calls_per_step: 2}\n"
    )
    times = {"": {1024: 10, 1 << 20: 92}, "x": {1024: 5, 1 << 20: 110.4}}
    outcome, _ = tuned("step.yaml", TunedRanks(lambda env, size: times[env["MODE"]][size]), env=["MODE=x"])
    assert sorted(outcome.plan.weights.values()) == [2, small_calls + 2] and verdict in text_of(outcome)


def test_bad_candidates_are_named_cost_one_start_each_and_stop_no_other():
    def speed(env, size):
        if env["MODE"] in ("hang", "error"):
            raise RankFault("rank 1 is stuck") if env["MODE"] == "hang" else CallError("rank 0 failed")
        return {"": 10, "corrupt": 1, "good": 8}[env["MODE"]]

    ranks = TunedRanks(speed)
    outcome, _ = tuned("allreduce", ranks, env=["MODE=hang,corrupt,error,good"])
    assert [env["MODE"] for env in ranks.starts] == [
        "",
        "hang",
        "corrupt",
        "error",
        "good",
        "",
        *["good"] * 2,
        "",
        "",
        "good",
    ]
    for part in ("MODE=hang: rank 1 is stuck", "MODE=corrupt: wrong data", "MODE=error: rank 0", "Use MODE=good"):
        assert part in text_of(outcome)
    run = read_run(outcome.folder)
    assert (outcome.exit_code, run.record.status, run.record.tuning.settings) == (0, "complete", {"MODE": "good"})
    assert len(replay(run.path, read_plan(run.path, run.record))) == len(run.rows) == 5 * 15


def test_defaults_that_fail_give_no_recommendation():
    def speed(env, size):
        raise RankFault("rank 1 died")

    outcome, _ = tuned("allreduce", TunedRanks(speed), env=["A=1"])
    assert outcome.exit_code == 3 and "the defaults do not work: rank 1 died" in str(outcome.error)


def write_settings(path, settings, secrets):
    Outputs([path]).write([settings_file(path, settings, secrets)], print)


def sourced(path, name):
    script = f'. ./{path}; printf %s "${{{name}-unset}}"'
    return subprocess.run(["sh", "-c", script], env=os.environ | {name: "old"}, capture_output=True, check=True).stdout


@pytest.mark.parametrize("value", ["a;b c", "$(touch hit) `touch hit`", 'it\'s\n"x"\\', "~/*!", "中\udcff", ""])
def test_the_file_gives_a_shell_the_very_value(value):
    write_settings(Path("hccl.env"), {"A": value}, Secrets())
    assert sourced("hccl.env", "A") == (os.fsencode(value) or b"unset") and not Path("hit").exists()


def test_a_settings_caveat_stands_above_it_in_the_file():
    settings = {"HCCL_OP_EXPANSION_MODE": "AIV", "A": "1", "HCCL_BUFFSIZE": "400"}
    write_settings(Path("hccl.env"), settings, Secrets())
    aiv, plain, buffer, _ = re.split(r"(?m)^export .*\n", Path("hccl.env").read_text())
    assert "only for inference" in aiv and not plain and "twice HCCL_BUFFSIZE" in buffer and "vllm-ascend" in buffer
    assert {name: sourced("hccl.env", name).decode() for name in settings} == settings


def test_a_secret_reaches_the_file_and_nothing_else():
    ranks = TunedRanks(lambda env, size: 5 if env["A_TOKEN"] == "<hidden-2>" else 10)  # the pool reveals it
    outcome, secrets = tuned("allreduce", ranks, sizes="1K", env=["A_TOKEN=sesame1,sesame2"])
    write_settings(Path("hccl.env"), recommended(outcome.plan, outcome.tuner), secrets)
    assert sourced("hccl.env", "A_TOKEN") == b"sesame2" and Path("hccl.env").stat().st_mode & 0o077 == 0
    assert "sesame" not in text_of(outcome) + "".join(path.read_text() for path in Path("run").iterdir())
    for name, problem in (
        ("run/hccl.env", "may hold a secret"),
        ("hccl.env/x", "cannot be written"),
        ("run", "a folder"),
    ):
        with pytest.raises(UserError, match=problem):
            options = outcome.plan.request.options
            refuse_secrets_in_runs(Outputs([Path(name)], out=options.out), [Path(name)], options)


def candidates(inventory, **flags):
    plan = plan_tuning(resolve_request("allreduce", flags), inventory, None)
    return [f"{name}={value}" for candidate in plan.candidates for name, value in candidate.items()]


def test_the_vendors_candidates_fit_the_chip_and_the_traffic():
    assert candidates(A3) == ["HCCL_OP_EXPANSION_MODE=AIV"]
    assert candidates(A3, sizes="256M")[1:] == ["HCCL_BUFFSIZE=257"]
    locations = tuple(RankLocation(rank, f"host{rank}", device=0, physical=0) for rank in range(2))
    two_hosts = candidates(replace(A3, chip="Ascend910B3", locations=locations, launched=True))
    assert "HCCL_ALGO=level0:NA;level1:pipeline" in two_hosts and len(two_hosts) == 7


@pytest.mark.parametrize(
    ("env", "problem"),
    [([], "name some with --env"), (["A="], "only empty values"), ([f"A{n}=1,2" for n in range(9)], "limit of 256")],
)
def test_nothing_to_try_or_too_much_is_refused(env, problem):
    with pytest.raises(UserError, match=problem):
        candidates(CPU, env=env)


def test_on_an_a3_aiv_gains_the_ai_cpus_work_and_what_was_planted(npu):
    planted = npu | {"CANN_EMU_CHIP": "Ascend910_9382", "CANN_EMU_SPEED_WHEN": "HCCL_OP_EXPANSION_MODE=AIV:0.5:2"}
    gain = 1 - (true_us(64 << 10) / 2 + 1) / (EXPAND_US + 1)  # a graph adds about 1 us to each call
    done = bench("tune allreduce --devices 2 --sizes 64K --output hccl.env --output tuning.json", env=planted)
    assert "Use HCCL_OP_EXPANSION_MODE=AIV." in done.out and sourced("hccl.env", "HCCL_OP_EXPANSION_MODE") == b"AIV"
    assert json.loads(Path("tuning.json").read_text())["confirmation"]["gain"] == pytest.approx(gain, abs=0.02)
