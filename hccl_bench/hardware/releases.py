"""The vendor's releases, and the numpy that each can use.

A release is a set of torch-npu wheels, one for each version of torch, with a version of CANN. Nothing here imports
numpy, which may be broken.
"""

import re
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import NamedTuple

from packaging.version import Version

from hccl_bench.operations.operation import Release

# CANN's operator compiler is Python code that torch-npu loads when it opens a device. It used np.float_, which numpy 2
# removed. That failure is on record up to CANN 8.2. vllm-ascend kept numpy below 2 until it moved to CANN 9.0, the
# first for which torch-npu's guide names a numpy 2. torch-npu's own wheels set no limit.
_LAST_CANN_KNOWN_TO_FAIL = (8, 2)
_FIRST_CANN_FOR_NUMPY_2 = (9, 0)
_OLDEST_NUMPY = (1, 22)  # our own, as in setup.cfg
_CURE = "go back to the container's numpy, or run: pip install 'numpy<2'"


class Packages(NamedTuple):
    wheels: tuple[str, ...]  # ascending, up to the first version of torch whose first wheel is of this release
    cann: tuple[int, int]


RELEASES: dict[Release, Packages] = {
    (7, 1): Packages(("2.5.1.post1", "2.6"), (8, 2)),
    (7, 2): Packages(("2.6.0.post3", "2.7.1"), (8, 3)),
    (7, 3): Packages(("2.6.0.post5", "2.7.1.post2", "2.8.0.post2", "2.9"), (8, 5)),
    (26, 0): Packages(("2.7.1.post4", "2.8.0.post4", "2.9.0.post2", "2.10"), (9, 0)),
}


@cache
def is_before(version: str, firsts: tuple[str, ...]) -> bool:
    """Compares a version with the one of `firsts` that is on its own line of releases, or else with the last."""

    def numbers(each: Version) -> tuple[int, ...]:
        return each.major, each.minor, each.micro, each.post or 0

    found, listed = Version(version), list(map(Version, firsts))
    return numbers(found) < numbers(
        next((each for each in listed if each.release[:2] == found.release[:2]), listed[-1])
    )


def release_of(versions: Mapping[str, str]) -> Release:
    """Returns the newest release that both torch-npu and CANN have reached. An unknown version counts as new."""
    wheel, cann = versions.get("torch_npu"), _major_minor(versions.get("cann", ""))

    def reached(packages: Packages) -> bool:
        old_cann = cann and cann < packages.cann
        return not old_cann and not (wheel and is_before(wheel, packages.wheels))

    return max((release for release, packages in RELEASES.items() if reached(packages)), default=min(RELEASES))


def numpy_version() -> str:
    try:
        return metadata.version("numpy")
    except metadata.PackageNotFoundError:
        return ""


def _major_minor(version: str) -> tuple[int, int] | None:
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


def numpy_check(numpy: str, versions: Mapping[str, str]) -> tuple[str, str]:
    """Returns a mark (ok, note or FAIL) and its text."""
    own, cann = _major_minor(numpy), _major_minor(versions.get("cann", ""))
    if not own:
        return "FAIL", "it is not installed, and torch-npu and CANN need it; run: pip install 'numpy<2'"
    if own < _OLDEST_NUMPY:
        return "FAIL", f"{numpy} is too old; run: pip install 'numpy>={'.'.join(map(str, _OLDEST_NUMPY))},<2'"
    if own < (2, 0) or (cann and cann >= _FIRST_CANN_FOR_NUMPY_2):
        return "ok", numpy
    if cann and cann <= _LAST_CANN_KNOWN_TO_FAIL:
        return "FAIL", f"CANN {versions['cann']} cannot compile operators with numpy {numpy}; {_CURE}"
    doubt = f"{numpy} may be too new, since a CANN before 9.0 can need numpy 1"
    return "note", f"{doubt}. If torch-npu fails with code 500001, {_CURE}"
