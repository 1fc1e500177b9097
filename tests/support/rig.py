"""The rig: the real torch-npu wheel over the emulator in tests/emulator. Both are built once, into build/rig.

`python -m tests.support.rig` builds it and prints the `export` lines with which a shell uses it.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from tests.support.product import fault

ROOT = Path(__file__).parents[2]
EMULATOR = ROOT / "tests/emulator"
DOUBLE = ROOT / "tests/support/double"
WHEELS = ROOT / "build/wheels"
BUILT = ROOT / "build/rig"
TORCH = version("torch").partition("+")[0]  # torch-npu carries the version of the torch that it needs
PYTHON_TAG = f"cp{sys.version_info.major}{sys.version_info.minor}"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
LATENCY_US, GB_S, GAP_US, EXPAND_US = 10, 20, 3.7, 40  # the emulator's defaults
COPY_US, TO_DEVICE_GB_S, TO_HOST_GB_S, PAGEABLE_GB_S = 5, 23, 21, 10  # those of its link to the host


class Unavailable(Exception):
    """This machine lacks something that the rig needs."""


def true_us(size_bytes, latency_us=LATENCY_US, gb_s=GB_S):
    """Returns what each of a run of collectives takes on the emulated device. The size is the whole buffer."""
    return latency_us + int(size_bytes) / gb_s / 1e3


@dataclass(frozen=True)
class Call:
    function: str
    details: dict[str, str]

    def __getitem__(self, key):
        return self.details[key]


def traced(prefix="trace"):
    """The calls that each process logged under CANN_EMU_TRACE, in order. The oldest process comes first."""
    paths = sorted(Path(prefix).parent.glob(f"{Path(prefix).name}.*"), key=lambda path: int(path.suffix[1:]))
    return [
        [
            Call(function, dict(word.split("=", 1) for word in words if "=" in word))
            for function, *words in map(str.split, path.read_text().splitlines())
        ]
        for path in paths
    ]


def _run(command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(map(str, command))} failed:\n{done.stdout}")


def _once(folder, make):
    """Other processes wait for the first, and a folder that was left half made is made again."""
    BUILT.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / "finished").touch()
    return folder


def _wheel():
    pattern = f"torch_npu-{TORCH}-{PYTHON_TAG}-*.whl"
    if not any(WHEELS.glob(pattern)):
        try:
            _run([*PIP, "download", "--no-deps", "--dest", WHEELS, f"torch-npu=={TORCH}"])
        except RuntimeError as error:
            raise Unavailable(f"torch-npu {TORCH} is not in build/wheels, and pip cannot download it") from error
    return next(WHEELS.glob(pattern))


@cache
def site():
    """A folder that holds the real torch-npu, with its Python already compiled."""

    def install(folder):
        _run([*PIP, "install", "--no-deps", "--compile", "--target", folder, _wheel(), "pyyaml"])

    return _once(BUILT / f"torch-npu-{TORCH}-{PYTHON_TAG}", install)


@cache
def libraries():
    """A folder that holds the emulator under the names of CANN's libraries."""
    if not shutil.which("g++"):
        raise Unavailable("the CANN emulator needs a C++ compiler, and g++ is not on PATH")
    sources = sorted([*EMULATOR.glob("*.cpp"), *EMULATOR.glob("*.h"), EMULATOR / "build"])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    package = site() / "torch_npu"
    return _once(BUILT / f"emulator-{TORCH}-{digest}", lambda folder: _run([EMULATOR / "build", package, folder]))


def environment():
    """The variables with which a process finds torch-npu and the emulator."""
    folders = {"LD_LIBRARY_PATH": libraries(), "PYTHONPATH": site()}
    return {
        name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)])) for name, folder in folders.items()
    }


def wheel_has(name):
    """Whether this release of torch-npu knows a function or a chip."""
    return name.encode() in (site() / "torch_npu/lib/libtorch_npu.so").read_bytes() or any(
        name in path.read_text() for path in (site() / "torch_npu/distributed").glob("*.py")
    )


def with_profiler(npu):
    """That environment with the double of the profiler, which `--timing kernel` needs."""
    return npu | {
        "PYTHONPATH": os.pathsep.join([str(DOUBLE), npu["PYTHONPATH"], str(DOUBLE.with_name("preloaded"))]),
        "PATH": f"{DOUBLE / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }


def with_fault(npu, spec):
    faulty = fault(spec)
    return npu | faulty | {"PYTHONPATH": os.pathsep.join([faulty["PYTHONPATH"], npu["PYTHONPATH"]])}


def without_cann(npu):
    return {"PYTHONPATH": npu["PYTHONPATH"]}


if __name__ == "__main__":
    for name, value in environment().items():
        print(f"export {name}={shlex.quote(value)}")
