"""--tag: a user's own labels on a run."""

import re
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.base.parsers import at, text

MAX_TAGS, MAX_TAG_LENGTH = 100, 1000
_NAME = re.compile(r"[\w.-]{1,100}")


def parse_tags(value: Any) -> dict[str, str]:
    """From 'NAME=VALUE' strings, or from a mapping."""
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
        if len(tags[name.strip()]) > MAX_TAG_LENGTH:
            raise at(UserError(f"the tag {name} is longer than the limit of {MAX_TAG_LENGTH:,} characters"), name)
    return tags
