"""What a host accepts from the lead: no path, and no variable that could load code unless something vouches for it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hccl_bench.base.files import user_path
from hccl_bench.hardware.settings import is_related
from hccl_bench.ranks.rendezvous.handshake import TOKEN_VARIABLE, token
from hccl_bench.store.run_writer import DEFAULT_PARENT

_PLAIN_NAME = re.compile(r"(OMP|MKL|OPENBLAS)_NUM_THREADS|RANK|LOCAL_RANK|GROUP_RANK|LOCAL_WORLD_SIZE")
_NAMES_A_FILE = re.compile(r"PATH|FILE|DIR(?!ECT)|HOME|ROOT$|PLUGIN|LIB|PRELOAD|MODULE|PYTHON|_NET$")
_PLAIN_VALUE = re.compile(r"(?!.*\.\.)[\w ,:;=.+^-]*", re.ASCII)
_FOLDER_NAME = re.compile(r"\w[\w.-]{0,200}")


class Refused(Exception):
    """This host will not do what the lead asks."""


@dataclass(frozen=True)
class Trust:
    """`swept` and `out` come from this host's own command line and scenario."""

    swept: frozenset[tuple[str, str]] = frozenset()
    out: str | None = None
    own_lead: bool = False  # the orders come from this very process

    def check_variables(self, variables: Mapping[str, str]) -> None:
        if self.own_lead or token():
            return
        for name, value in variables.items():
            if not (is_harmless(name, value) or (name, value) in self.swept or os.environ.get(name, "") == value):
                raise Refused(
                    f"this host does not take {name[:100]} from the lead, since it could load code or name a file; "
                    f"give every host the same --env or scenario, or the same {TOKEN_VARIABLE}"
                )

    def profile_folder(self, asked: str, scratch: Path) -> Path:
        """Returns our own folder for the lead's BATCH, which is scratch, or RUN/profiles/BATCH, which is kept."""
        path = PurePosixPath(asked)
        if not _FOLDER_NAME.fullmatch(path.name):
            raise Refused("this host takes no path from the lead")
        if len(path.parts) == 1:
            return scratch / path.name
        if self.own_lead:
            return Path(asked)
        run = path.parent.parent.name if _FOLDER_NAME.fullmatch(path.parent.parent.name) else "run"
        return (user_path(self.out or DEFAULT_PARENT / run) / "profiles" / path.name).absolute()


def is_harmless(name: str, value: str) -> bool:
    """Says whether it is a setting of the communication libraries that names no file."""
    known = _PLAIN_NAME.fullmatch(name) or (is_related(name) and not _NAMES_A_FILE.search(name))
    return bool(known and re.fullmatch(r"\w+", name, re.ASCII) and _PLAIN_VALUE.fullmatch(value))
