"""Facts about this host that need no torch."""

import contextlib
import os
import platform
import re
import socket
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Literal

import psutil

from hccl_bench import __version__
from hccl_bench.base.errors import UserError
from hccl_bench.base.units import parse_size
from hccl_bench.hardware.traits import BACKENDS

NODE_VARIABLE = "HCCL_BENCH_NODE"
ASCEND_ROOT = Path("/usr/local/Ascend")
_CGROUP_FILES = (("memory.max", "memory.stat", "anon"), ("memory.limit_in_bytes", "memory.stat", "total_rss"))


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def own_name() -> str:
    """Returns the name by which this host is reported. Inside a pod, only the variable can tell the node's name."""
    given = os.environ.get(NODE_VARIABLE, "").strip()
    if given and not re.fullmatch(r"\w[\w.:-]{0,252}", given, re.ASCII):
        raise UserError(f"{NODE_VARIABLE}={given[:60]!r} is not a host's name; correct or unset it")
    return given or socket.gethostname()


def identity() -> dict[str, str]:
    """Returns the host's name, its machine, and its network, which tells namespaces of one machine apart."""
    name, network = own_name(), ""
    with contextlib.suppress(OSError):
        network = os.readlink("/proc/self/ns/net")
    return {"host": name, "machine": _read("/proc/sys/kernel/random/boot_id") or name, "network": network}


def versions() -> dict[str, str]:
    found = {"hccl_bench": __version__, "python": platform.python_version()}
    with contextlib.suppress(metadata.PackageNotFoundError):
        found["torch"] = metadata.version("torch")
    return found


def free_memory() -> int:
    """Returns the host's free memory, or what a container's or job's limit leaves if that is less."""
    free = int(psutil.virtual_memory().available)
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            for group in (Path(path), *Path(path).parents):
                folder = Path("/sys/fs/cgroup", controllers, str(group).lstrip("/"))
                for limit_file, usage_file, counter in _CGROUP_FILES:
                    if (limit := _read(folder / limit_file)).isdigit():
                        used = re.search(rf"^{counter} (\d+)", _read(folder / usage_file), re.MULTILINE)
                        free = min(free, int(limit) - int(used[1] if used else 0))
    return max(free, 0)


def cpu_name() -> str:
    named = re.search(r"^model name\s*:\s*(.+)", _read("/proc/cpuinfo"), re.MULTILINE)
    return named[1] if named else platform.machine()


def cpu_cache_bytes() -> int:
    sizes = map(_read, Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"))
    return max((parse_size(size) for size in sizes if size), default=0)


def npu_nodes() -> list[Path]:
    return sorted(Path("/dev").glob("davinci[0-9]*"))


def npu_numbers() -> list[int]:
    """Returns the physical ids of the NPUs that have a device file here, in the order of their logical ids."""
    return sorted(int(re.sub(r"\D", "", node.name)) for node in npu_nodes())


def mask(backend: str) -> list[int] | None:
    parts = [part.strip() for part in os.environ.get(BACKENDS[backend].mask_variable, "").split(",")]
    return list(map(int, parts)) if all(part.isdecimal() for part in parts) else None


def visible_devices(backend: str) -> list[int] | None:
    """Returns the physical devices behind torch's indices, where a mask or a container narrows them."""
    present = npu_numbers() if BACKENDS[backend].ascend else []
    if (indices := mask(backend)) is None:
        return present or None
    return [present[index] if index < len(present) else index for index in indices]


def is_version(text: str) -> bool:
    """Says whether text is a version. Without CANN's install files, torch-npu returns whatever was in memory."""
    return bool(re.fullmatch(r"\d+\.\d[\w.+-]{0,40}", text, re.ASCII))


def ascend_versions() -> dict[str, str]:
    """Reads CANN's and the driver's versions from their files, for when torch-npu cannot tell."""
    home = os.environ.get("ASCEND_HOME_PATH")
    toolkit = [*Path(home).glob("ascend_*_install.info"), *Path(home).glob("*/ascend_*_install.info")] if home else []
    found = {"cann": _version_in(toolkit), "driver": package_version("driver")}
    return {name: version for name, version in found.items() if version}


def package_version(package: Literal["driver", "firmware"]) -> str:
    return _version_in([ASCEND_ROOT / package / "version.info"])


def _version_in(files: Iterable[Path]) -> str:
    matches = (re.search(r"^version=(\S+)", _read(file), re.MULTILINE | re.IGNORECASE) for file in files)
    return next((match[1] for match in matches if match), "")
