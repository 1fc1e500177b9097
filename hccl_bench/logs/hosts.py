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
        expression = _compiled(pattern)
        matches = [expression.search(str(path)) for path in whole]
        if None in matches:
            raise UserError(f"{paths[matches.index(None)]} does not fit --host-pattern {pattern}")
        names = [match[1] for match in matches if match]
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


def _compiled(pattern: str) -> re.Pattern[str]:
    if pattern.count(_HOST) != 1 or pattern.count("*") > _MOST_WILDCARDS:
        raise UserError(f"--host-pattern needs {_HOST} once, and at most {_MOST_WILDCARDS} of *, as in '{_HOST}_*.log'")
    before, after = ("[^/]*".join(map(re.escape, part.split("*"))) for part in pattern.removeprefix("./").split(_HOST))
    return re.compile(f"(?:^|/){before}([^/]+?){after}$")
