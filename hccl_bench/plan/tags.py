"""--tag: a user's own labels on a run."""

import re
from collections.abc import Mapping
from typing import Any

from hccl_bench.base.errors import UserError, printable
from hccl_bench.base.parsers import at, text
from hccl_bench.hardware.secrets import HIDDEN, is_secret, redacted

MAX_TAGS, MAX_TAG_LENGTH = 100, 1000
_NAME = re.compile(r"[\w.-]{1,100}")


def safe_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Hides secrets and escapes control characters. Doing it again changes nothing."""
    return {
        printable(name): HIDDEN if value and is_secret(name, value) else printable(redacted(value))
        for name, value in tags.items()
    }


def parse_tag_filter(value: Any) -> dict[str, str]:
    """Reads the tags by which runs are chosen. A hidden value would choose every run that has the tag."""
    tags = parse_tags(value)
    for name, each in tags.items():
        if each == HIDDEN:
            raise UserError(f"the tag {name} looks like a secret, so its value is hidden; choose runs by another tag")
    return tags


def parse_tags(value: Any) -> dict[str, str]:
    """Reads 'NAME=VALUE' strings or a mapping, and returns the tags as they are stored."""
    if isinstance(value, dict):
        pairs = [(str(name), "=", each) for name, each in value.items()]
    else:
        pairs = [str(item).partition("=") for item in (value if isinstance(value, list | tuple) else [value])]
    if len(pairs) > MAX_TAGS:
        raise UserError(f"these are more than the limit of {MAX_TAGS} tags")
    tags = {}
    for name, equals, each in pairs:
        if not equals or not _NAME.fullmatch(name.strip()):
            raise at(UserError(f"{name[:40]!r} is not a tag; write NAME=VALUE, with no spaces in the name"), name)
        tags[name.strip()] = "" if each is None else text(each)
    tags = safe_tags(tags)
    for name, each in tags.items():
        if len(each) > MAX_TAG_LENGTH:
            raise at(UserError(f"the tag {name} is longer than the limit of {MAX_TAG_LENGTH:,} characters"), name)
    return tags
