"""Input that is far too large or too deep gets one line, at once."""

import io
import json
import random
import subprocess
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_text
from hccl_bench.base.json_stream import CHUNK_BYTES, MAX_DEPTH, MAX_VALUE_BYTES, BoundedJson
from hccl_bench.store.results_csv import read_results
from tests.support.decoders import write_config
from tests.support.made_up import write_run
from tests.support.product import refused


def read_all(data, chunk):
    file = BoundedJson("f", io.BytesIO(data).read)
    return b"".join(iter(lambda: file.read(chunk), b""))


@pytest.mark.parametrize("seed", range(5))
def test_depth_is_counted_outside_strings_however_the_file_is_cut(seed):
    rng = random.Random(seed)

    def noise():
        return "".join(rng.choices('[]{}"\\,a', k=rng.randrange(12)))

    value = noise()
    for _ in range(MAX_DEPTH):
        value = rng.choice([[noise(), value], {noise(): value}])
    data = json.dumps(value).encode()
    for chunk in (1, 2, 7, 4096):
        assert read_all(data, chunk) == data
        with pytest.raises(UserError, match="nested deeper"):
            read_all(b"[" + data + b"]", chunk)


@pytest.mark.parametrize(("command", "name"), [("model t.json", "t.json"), ("profile .", "trace_view.json")])
@pytest.mark.parametrize(
    ("body", "times", "said"),
    [("[0,", 40_000, "nested deeper"), ("9", MAX_VALUE_BYTES + CHUNK_BYTES, "longer than the limit")],
)
def test_a_trace_past_its_limits(command, name, body, times, said):
    start = '{"traceEvents": [' + '{"ph": "M"},' * 10_000 + '"' * (body == "9")
    Path(name).write_text(start + body * times)
    assert said in refused(command)


def test_a_number_of_thousands_of_digits():
    Path("config.json").write_text('{"hidden_size": ' + "9" * 5000 + "}")
    assert "thousands of digits" in refused("model config.json")


def test_settings_that_no_process_can_be_given():
    Path("s.yaml").write_text('collectives: allreduce\nenv: {A: "a\\0b"}\n')
    assert "s.yaml:2: a value holds a NUL" in refused("run s.yaml --dry-run")
    assert "at most 30,000 characters" in refused(["run", "--dry-run", "--env", "A=" + "a" * 40_000])


def test_too_many_pipeline_stages():
    config = write_config("deepseek-v3", num_hidden_layers=10_000)
    tokens = ",".join(map(str, range(1, 1001)))
    assert "pipeline stages in all" in refused(f"model {config} --pp 10000 --tokens {tokens}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1,\n}', "no comma after the last item"),
        ('{"a": [1, 2,]}', "no comma after the last item"),
        ('{"a": 1 // one\n}', "no comments"),
        ('```json\n{"a": 1}\n```', "Markdown fence"),
        ("{'a': 1}", "JSON has no '"),
        ('{"a"：1}', "JSON has no ："),
        ('{"a": [1, ', "cut off"),
        ('{"a": "b', "cut off"),
    ],
)
def test_a_mistake_in_json_is_named(text, cause):
    Path("config.json").write_text(text, encoding="utf-8")
    assert cause in refused("model config.json")


def test_a_table_in_a_markdown_fence_is_the_same_table():
    table = (write_run("run", sizes="4K,8K") / "results.csv").read_text()
    Path("pasted.csv").write_text(f"```csv\n{table}```\n")
    assert read_results(Path("pasted.csv")) == read_results(Path("run/results.csv"))


def test_a_pipe_past_the_limit_is_refused_and_not_cut_short():
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless, pytest.raises(UserError, match="the limit"):
        read_text(Path(f"/dev/fd/{endless.stdout.fileno()}"), 100)
