"""No secret is stored or printed, and hiding one changes no figure."""

import json
import random
import time
import zipfile
from pathlib import Path

import pytest

from hccl_bench.hardware.secrets import hide_in_argument, redacted
from tests.support.product import SHARED, bench, needs_shared

KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7SESAMEtUs8cK"
# In each form, SESAME stands where the secret is.
FORMS = [
    "PASSWORD=SESAME",
    'PASSWORD="open SESAME"',
    "export DB_PASS='a;b SESAME'",
    "password: SESAME",
    "Password = SESAME,x!",
    "密码 password：SESAME",
    '{"access_token": "SESAME", "size": 131072}',
    r"body={\"apiKey\":\"SESAME\"}",
    "{'client_secret': 'SESAME'}",
    "HCCL_PROXY_PASSWD set by environment to [SESAME]",
    "env[OBS_SK] is [SESAME]",
    "token[SESAME]",
    "Authorization: Bearer SESAME",
    "authorization: Basic SESAME==",
    "sent Bearer a.SESAME-b",
    "Cookie: a=1; id=SESAME",
    "train --password=SESAME --lr 3",
    "train --api-key SESAME --lr 3",
    "cmd=PASSWORD=SESAME",
    "https://me:SESAME@example.org/a?sig=SESAME",
    "using hf_SESAMEabcdefghijklmnopqrstuvw",
    f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\nSESAME==\n-----END PRIVATE KEY-----",
    rf'"-----BEGIN RSA PRIVATE KEY-----\n{KEY_LINE}\nSESAME==\n-----END RSA PRIVATE KEY-----"',
    f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n{KEY_LINE[:50]}",
    f"[INFO] {KEY_LINE}",
]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_hidden_and_the_text_around_it_stays(form):
    hidden = redacted(f"rank[3] size 131072\n{form}\nerror 507048", {})
    assert "SESAME" not in hidden and redacted(hidden, {}) == hidden
    assert hidden.startswith("rank[3] size 131072\n") and hidden.endswith("\nerror 507048")


@pytest.mark.parametrize(
    "text",
    [
        "MAX_NUM_BATCHED_TOKENS=131072 size[131072] 10.20.30.40",
        "--experts-per-token=8 --tokens 8,32 num_key_value_heads=8",
        "rkey[0x1f] key[7] auth: failed, the token is missing; tokens: 128; the bearer token",
        "check_result: passed, PASS 3, task[5] link: up PWD=/home/me",
        "commit " + "0123456789abcdef" * 4,
    ],
)
def test_figures_and_plain_words_stay(text):
    assert redacted(text, {"MAX_NUM_BATCHED_TOKENS": "131072", "AUTH_HOST": "10.20.30.40", "PIN": "131072"}) == text


def test_the_values_of_secret_variables_are_hidden_however_they_were_pasted():
    environment = {"HCCL_BENCH_TOKEN": "opensesame\n", "A_KEY": "first-line\r\nsecond-line", "B_TOKEN": "9" * 20}
    assert redacted(f"a opensesame b second-line {'9' * 20}", environment) == "a <hidden> b <hidden> <hidden>"
    assert redacted("PIN=131072", {}) == "PIN=<hidden>"
    assert hide_in_argument("cmd=train --password=a --tokens=8") == "cmd=train --password=<hidden> --tokens=8"


def test_json_stays_json_and_keeps_its_figures():
    rng = random.Random(0)
    for _ in range(300):
        secret = "".join(rng.choices("SESAME \"\\,}]':=", k=rng.randint(1, 12)))
        data = {rng.choice(["password", "api_key", "access_token"]): secret, "tokens": rng.randint(1, 1 << 30)}
        assert list(json.loads(redacted(json.dumps(data), {})).values()) == ["<hidden>", data["tokens"]]


@pytest.mark.parametrize("part", ["password", "token[", 'password="', "-----BEGIN A-----", "key=", "a://", "token: '"])
def test_the_time_grows_with_the_text_and_no_faster(part):
    def seconds(count):
        began = time.process_time()
        redacted(part * count, {})
        return time.process_time() - began

    assert seconds(40_000) < 30 * max(seconds(4_000), 0.005)


@needs_shared
def test_real_logs_of_hccl_are_not_changed():
    logs = [path.read_text(errors="replace") for path in (SHARED / "cluster").rglob("*.*") if path.is_file()]
    assert logs and [redacted(text, {}) for text in logs] == logs


def test_nothing_that_a_failed_job_writes_or_prints_holds_a_secret(npu):
    Path("leak").mkdir()
    Path("leak/sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'hccl_bench.ranks.worker.main' in sys.orig_argv:\n"
        f"    said = {chr(10).join(FORMS)!r} + '\\nsaw token-SESAME\\n'\n"
        "    print(said, file=sys.stderr, flush=True)\n"
        "    os.makedirs('logs/run/plog', exist_ok=True)\n"
        "    open(f'logs/run/plog/plog-{os.getpid()}_20260101000000000.log', 'w').write(said)\n"
    )
    env = npu | {
        "PYTHONPATH": f"{Path('leak').resolve()}:{npu['PYTHONPATH'].split(':')[0]}",
        "PATH": f"{Path(__file__).with_name('support') / 'vendor_tools'}:/usr/bin:/bin",
        "ASCEND_PROCESS_LOG_PATH": str(Path("logs").resolve()),
        "HCCL_BENCH_TOKEN": "token-SESAME\n",
        "HCCL_PROXY_PASSWD": "SESAME-2",
        "MAX_NUM_BATCHED_TOKENS": "131072",
        "CANN_EMU_CALL_ERROR_BYTES": "131072",
    }
    Path("req.yaml").write_text(
        "# password: SESAME\nrequirements:\n- {collective: allreduce, devices: 2, sizes: 128K, max_time_us: 1e6}\n"
    )
    tags = [word for number, form in enumerate([*FORMS, "token-SESAME"]) for word in ("--tag", f"t{number}={form}")]
    outputs = [f"--output=v.{ending}" for ending in ("html", "json", "prom")]
    ended = bench(["accept", "req.yaml", "--no-diagnosis", "-p", "2", "--out", "run", *outputs, *tags], None, env=env)
    written = {path: path.read_bytes() for path in [*Path("run").rglob("*"), *Path().glob("v.*")] if path.is_file()}
    with zipfile.ZipFile("run/evidence.zip") as archive:
        written |= {name: archive.read(name) for name in archive.namelist()}
    assert any("plog-" in str(name) and b"PASSWORD=<hidden>" in data for name, data in written.items()), ended.err
    assert "PASSWORD=<hidden>" in ended.err and "SESAME" not in ended.out + ended.err
    assert [name for name, data in written.items() if b"SESAME" in data] == []
    assert json.loads(written["run.json"])["kind"] == "accept" and b"131072" in written["results.csv"]


def test_a_refusal_does_not_repeat_a_secret():
    assert "SESAME" not in bench(["run", "allreduce", "PASSWORD=SESAME"], 2).err
