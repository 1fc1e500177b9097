"""Tells from a log's path which host it is from, since hccl_test's output names no host."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hccl_bench.base.errors import UserError

_HOST = "{host}"
_ENDINGS = re.compile(r"(?:\.(?:log|txt|out|err|md))?(?:\.gz)?$", re.IGNORECASE)  # n1.cluster has no ending
_MOST_WILDCARDS = 4


def host_names(paths: Sequence[Path], pattern: str | None = None) -> list[str]:
    """Returns each log's host: from the pattern, or else the file's name or, if all have one name, its folder's."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    if pattern is not None:
        names = [found[0] for found in hosts_by_pattern(paths, pattern)]
    else:
        names = [_ENDINGS.sub("", path.name, count=1) for path in whole]
        folders = {path.parent for path in whole}
        if len(folders) > 1 and len(set(names)) == 1:
            names = [path.parent.name for path in whole]
        elif len({(path.parent, name) for path, name in zip(whole, names, strict=True)}) > len(set(names)):
            raise UserError(
                "the host may be the name of a log or of its folder; say which with "
                "--host-pattern '{host}.log' or --host-pattern '{host}/*.log'"
            )
    for path, name in zip(paths, names, strict=True):
        if not name.strip("."):
            raise UserError(f"{path}: its name gives no host; rename it, or use --host-pattern")
    return names


def names_pairs(pattern: str | None) -> bool:
    return bool(pattern and pattern.count(_HOST) == 2)


def hosts_by_pattern(paths: Sequence[Path], pattern: str) -> list[tuple[str, ...]]:
    """Returns the host, or the pair of hosts, in each path."""
    if pattern.count(_HOST) not in (1, 2) or _HOST * 2 in pattern or pattern.count("*") > _MOST_WILDCARDS:
        raise UserError(
            f"--host-pattern needs {_HOST} once, or twice for a pair, and at most {_MOST_WILDCARDS} of *, "
            f"as in '{_HOST}_*.log'"
        )
    parts = ["[^/]*".join(map(re.escape, part.split("*"))) for part in pattern.removeprefix("./").split(_HOST)]
    # Where the two readings differ, a host's name has the separator in it.
    shortest, longest = (re.compile(f"(?:^|/){name.join(parts)}$") for name in ("([^/]+?)", "([^/]+)"))
    found = []
    for path in paths:
        whole = os.path.abspath(path)
        if not (match := shortest.search(whole)):
            raise UserError(f"{path} does not fit --host-pattern {pattern}")
        if names_pairs(pattern) and "*" not in pattern and (other := longest.search(whole)) and other[1] != match[1]:
            raise UserError(
                f"{path}: the first host may be {match[1]} or {other[1]}; name the logs with another separator"
            )
        found.append(match.groups())
    return found
