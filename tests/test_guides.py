"""The guides: their commands give the verdicts that they show, and the Chinese pages have the same commands."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass, field, replace

import pytest

from tests.support.guides import blocks, paste
from tests.support.product import ROOT, SHARED, fault, needs_shared
from tests.support.sshd import SSHD, SshHosts
from tests.support.stand_ins import with_tools

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
CHINESE = ROOT / "docs/zh/guides"
PAIRS = [(ROOT / "README.md", ROOT / "README_zh.md"), *((page, CHINESE / page.name) for page in GUIDES)]


def late_by(ms):
    """Delays every call of rank 1. A busy machine alone can add 10 ms."""
    return fault(",".join(["late:1:0"] * (ms // 10)))


@dataclass(frozen=True)
class Step:
    """The next block that has this text ends with this code. Its real and its shown output both match the patterns."""

    text: str
    says: tuple[str, ...] = ()
    code: int = 0
    env: dict[str, str] = field(default_factory=dict)
    writes: str = ""
    edit: tuple[str, str] = ("", "")  # a text of the block, and what takes its place on the emulated cluster


ON_THE_CPU = {
    "database": [
        Step("--dry-run", (r"\d+ planned", "Duration")),
        Step("results/practice", (r"filed \d+ rows", "40 ok")),
        Step("db check", ("allreduce +2 +1", r"\b0 errors")),
        Step("db query", ("32K .* exact", "100K .* interpolated", "1G .* miss"), code=1),
    ],
    "acceptance": [
        Step("cat > cluster.yaml"),
        Step(
            "accept cluster.yaml", (r"^PASS +\d", r"^FAIL +\d", r"^FAIL\..* 2 is not met"), 1, writes="acceptance.html"
        ),
        Step("--from", (r"^PASS\. All 2 ",), writes="limits.yaml"),
    ],
    "screening": [Step("--good-hosts", ("wrote 1 host to good", "^localhost:2"), writes="bad")],
    "slow-rank": [Step("--devices 3", (r"[Rr]ank 1 .*\blate\b",), code=1, env=late_by(60))],
    "nightly": [
        Step("cat > nightly.yaml"),
        # The good nights are delayed too, so that the machine's load hardly makes them drift.
        Step("for night", ("^Inconclusive",), env=late_by(50), writes="history.html"),
        Step("sh nightly.sh", (r" slower +\+", "^Regression"), code=1, env=late_by(600), writes="junit.xml"),
    ],
    "tuning": [
        Step("cat > step.yaml"),
        Step("--dry-run", ("HCCL_OP_EXPANSION_MODE=AIV",)),
        Step(
            "own.env",
            ("[Kk]eep the defaults", "^unset HCCL_BUFFSIZE"),
            env=late_by(100) | {"FAULT_WHEN": "HCCL_BUFFSIZE=400"},
        ),
    ],
    "model-cost": [
        Step("mkdir", ("^attention +allreduce .* 64K +36",), writes="step.yaml"),
        Step("run step.yaml", (r"takes \d+ us a step",)),
        Step("--scenario lacking.yaml", ("allreduce of 128K", "is unknown"), code=1, writes="lacking.yaml"),
        Step("run lacking.yaml", (r"^the whole step +\d", "exact")),
        Step("--transfer kv", ("^senders +8 +576M", "^Moving 4.5G takes at least 0.0483 s")),
    ],
    "training": [
        Step("mkdir", ("^regather ~ +allgather", "^gradients +reducescatter .* 10.51M +1"), writes="step.yaml"),
        Step("run step.yaml", ("group 1,3, stride 2", r"takes [\d,]+ us a step")),
        Step("--fused", ("^matmul_reducescatter", "^allgather_matmul")),
        Step("serve.yaml", ("^allreduce +2", "4 planned")),
    ],
    "python": [
        Step("hccl_bench.run", ("^0 +allreduce +4096 .* ok", "^5 +allgather +1048576 .* ok")),
        Step("pivot_table", ("monday", r"^1048576 +[\d.]+ +[\d.]+")),
        Step("samples=True", (r"^allreduce +0 +\d", r"^ +1 +\d")),
        Step("hccl_bench.model", (r"^1 +attention +allreduce +65536 +36 +\d", r"^3 +logits .* NaN")),
    ],
}
ON_THE_EMULATOR = {
    "first-run": [
        Step("run allreduce", ("ATLAS_800_A2_313T_64G", "ceiling", "8 cases: 8 ok")),
        Step("report", writes="first.html"),
    ],
    "from-hccl-test": [
        Step("--install-shims", ("11 programs",), writes="bin/all_reduce_test"),
        Step("--out results/ours", (r"^8192 .* success", r"^8388608 .* success"), writes="results/ours/results.csv"),
    ],
}
ON_A_PUBLIC_PROFILE = {
    "profile": [
        Step(
            "--output",
            ("^The calls are idle for 93%", "^allreduce +15.63M +242 +2839 +73201 +15.7 +1", "^Next, record every"),
            writes="profile.html",
        )
    ]
}
# Each is run from a head node, on four emulated hosts with these faults. The last host is switched off.
OVER_SSH = {
    "screening": (
        {"dim_lane": "host1:0"},
        [
            Step("--ssh\n", ("^Host host3 ", "too little light", "^2 of 4 hosts passed"), code=1),
            Step("--on-host", code=1, edit=("/usr/local/Ascend/ascend-toolkit", "~/.."), writes="loaded-host2"),
            Step("--untested-hosts", code=1, writes="hosts.json"),
            Step("jq", ("NodeName=host1 State=DRAIN", "NodeName=host3 State=DRAIN")),
            Step("--topology", code=1, edit=("/etc/slurm/topology.conf", "topology.conf --out racks")),
        ],
    ),
    "hung-job": (
        {"flapped": "host1:0", "port_taken": "0"},
        [
            Step("--hardware", ("^host1 +OK +dev 0", "^host3 +absent", "another process"), 1, writes="hardware.html"),
            # By now the job is stopped.
            Step("--good-hosts", code=1, edit=("--ssh", "--ssh --on-host 'env -u CANN_EMU_PORT_TAKEN {}'")),
        ],
    ),
}


def follow(name, steps, folder, env):
    remaining = blocks(ROOT / f"docs/guides/{name}.md")
    for step in steps:
        while step.text not in (block := remaining.pop(0)).code:
            assert block.language == "console", f"no step runs this block:\n{block.code}"
        take(step, block, folder, env)
    assert [block.code for block in remaining if block.language != "console"] == []


def take(step, block, folder, env):
    done = paste(block, env | step.env)
    assert done.returncode == step.code and "Traceback" not in done.stdout, block.code + done.stdout
    for pattern in step.says:
        assert re.search(pattern, done.stdout, re.MULTILINE), done.stdout
        assert re.search(pattern, block.shown, re.MULTILINE), f"the page shows other output:\n{done.stdout}"
    assert (folder / step.writes).exists()


@pytest.mark.parametrize("name", ON_THE_CPU)
@pytest.mark.quiet_machine
def test_a_guide_gives_the_verdicts_that_it_shows(name, tmp_path):
    follow(name, ON_THE_CPU[name], tmp_path, {})


@pytest.mark.parametrize("name", ON_THE_EMULATOR)
def test_a_guide_for_npus_works_on_the_emulator(name, tmp_path, npu):
    if name == "from-hccl-test" and not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    follow(name, ON_THE_EMULATOR[name], tmp_path, npu)


@pytest.mark.skipif(not (SSHD and shutil.which("jq")), reason="needs OpenSSH's server and jq")
@pytest.mark.parametrize("name", OVER_SSH)
@pytest.mark.quiet_machine
def test_a_guide_for_a_cluster_works_from_its_head_node(name, tmp_path, hosts, npu):
    faults, steps = OVER_SSH[name]
    (tmp_path / "set_env.sh").write_text(f"touch {tmp_path}/loaded-$(hostname)\n")
    (tmp_path / "topology.conf").write_text("SwitchName=a Nodes=host[0-1]\nSwitchName=b Nodes=host[2-3]\n")
    with SshHosts(4) as four:
        head = four.serve(range(3), env=npu | with_tools(devices=1, sockets="./", **faults)).from_head()
        for step in steps:
            block = next(each for each in blocks(ROOT / f"docs/guides/{name}.md") if step.text in each.code)
            quick = block.code.replace("hccl-bench diagnose", "hccl-bench diagnose --size 4K").replace(*step.edit)
            take(step, replace(block, code=shlex.join([*head["under"], "bash", "-c", quick])), tmp_path, head["env"])
    assert (tmp_path / "good").read_text() == "host0\nhost2\n"
    if name == "screening":
        hosts = json.loads((tmp_path / "racks/run.json").read_text())["diagnosis"]["evidence"]["hosts"]
        assert [hosts[f"host{number}"]["switch"] for number in range(3)] == ["a", "a", "b"]


@needs_shared
@pytest.mark.parametrize("name", ON_A_PUBLIC_PROFILE)
def test_a_guide_for_profiles_shows_what_a_public_one_gives(name, tmp_path):
    (tmp_path / "prof").symlink_to(SHARED / "profiles/level1_text")
    follow(name, ON_A_PUBLIC_PROFILE[name], tmp_path, {})


def test_every_guide_is_followed_translated_and_listed():
    assert sorted(ON_THE_CPU | ON_THE_EMULATOR | ON_A_PUBLIC_PROFILE | OVER_SSH) == sorted(page.stem for page in GUIDES)
    assert sorted(page.name for page in CHINESE.iterdir()) == [page.name for page in GUIDES]
    for readme, pages in zip(PAIRS[0], zip(*PAIRS[1:], strict=True), strict=True):
        assert [page for page in pages if f"({page.relative_to(ROOT)})" not in readme.read_text()] == []


@pytest.mark.parametrize(("english", "chinese"), PAIRS, ids=[page.stem for page, _ in PAIRS])
def test_both_languages_have_the_same_blocks_and_sections(english, chinese):
    def outline(page):
        return re.findall(r"^```.*?^```|^#+ ", page.read_text(), re.MULTILINE | re.DOTALL)

    assert outline(english) == outline(chinese)
    assert all(block.shown != "" for block in blocks(english))
