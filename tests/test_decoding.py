import gzip
import random
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import open_text, read_text

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "gbk", "gb18030")
WORDS = ("备注", "测试", "第二台机器", "昇腾", "带宽正常", "慢", "节点", "，", "1024", "20.5", ",", ";", "ok", "\n")


def streamed(path):
    with open_text(path) as file:
        return file.read()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_comes_back_whatever_it_was_saved_as(encoding):
    chance, path = random.Random(1), Path("file")
    for _ in range(60):
        text = "size,备注\n" + "".join(chance.choices(WORDS, k=chance.choice((0, 3, 40)))) + "\n"
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
        assert read_text(path, 1 << 20) == streamed(path) == text


@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-16-be"])
def test_a_long_compressed_file_is_streamed(encoding):
    text = "第二台机器带宽正常 1\n" * 10_000
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    Path("log.gz").write_bytes(gzip.compress((mark + text).encode(encoding)))
    assert streamed(Path("log.gz")) == text


@pytest.mark.parametrize("lines", [1, 50_000])
def test_a_stray_byte_costs_one_character(lines):
    Path("log").write_bytes("备注\n".encode() * lines + b"\xff\nend\n")
    assert streamed(Path("log")) == "备注\n" * lines + "\ufffd\nend\n"


@pytest.mark.parametrize("data", [b"\xff\xff\xff\n", b"a\0b\0"])
def test_what_is_not_text_is_refused(data):
    Path("file").write_bytes(data)
    with pytest.raises(UserError, match="save it as UTF-8"):
        read_text(Path("file"), 100)


def test_an_empty_file_is_empty_text():
    Path("file").touch()
    assert read_text(Path("file"), 100) == streamed(Path("file")) == ""
