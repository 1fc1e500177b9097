"""How a follower and the lead prove to each other that they belong to one job.

    lead:      challenge   a random number
    follower:  knock       its own random number, its job, its place in the job, and its proof
    lead:      welcome     its proof; or turned_away, with the reason
    follower:  hello       its host, versions, settings and plan

A proof is an HMAC, keyed with the token, of both random numbers and the knock. The token itself is never sent.
Without a token the key is empty, and a proof shows nothing.
"""

import hashlib
import hmac
import json
import os
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

from hccl_bench.base.errors import printable
from hccl_bench.ranks.launchers.detection import Launcher

TOKEN_VARIABLE = "HCCL_BENCH_TOKEN"
HANDSHAKE_BYTES = 2 << 10  # of each message before the hello
HELLO_BYTES = 128 << 10
_LONGEST_VALUE = 200

Text = Annotated[str, AfterValidator(lambda text: printable(text[:255]))]


class Knock(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    nonce: Text
    job: Text
    index: int
    world: int
    per_host: bool
    host: Text


class Hello(BaseModel):
    """What a supervisor tells the lead about itself."""

    model_config = ConfigDict(strict=True, frozen=True)

    host: Text
    machine: Text
    network: Text
    address: Text = ""  # its own, on the way to the lead
    local_rank: int | None = None
    slots: int | None = None
    devices: int | None = None
    has_npus: bool = False
    versions: dict[str, str]
    settings: dict[str, str]
    plan: dict[str, dict[str, Any]]


def token() -> bytes:
    """A file or a Kubernetes Secret often adds a newline to it."""
    return os.fsencode(os.environ.get(TOKEN_VARIABLE, "").strip())


def new_nonce() -> str:
    return os.urandom(16).hex()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def knock_for(launcher: Launcher, host: str) -> Knock:
    return Knock(
        nonce=new_nonce(), job=_digest(launcher.job), index=launcher.rank, world=launcher.world,
        per_host=launcher.per_host, host=host,
    )  # fmt: skip


def proof(role: str, challenge: str, knock: Knock) -> str:
    """`role` is 'lead' or 'follower', so that neither proof can be sent back as the other."""
    return hmac.new(token(), json.dumps([role, challenge, knock.model_dump()]).encode(), hashlib.sha256).hexdigest()


def is_proof(offered: object, role: str, challenge: str, knock: Knock) -> bool:
    return (
        isinstance(offered, str) and offered.isascii() and hmac.compare_digest(offered, proof(role, challenge, knock))
    )


def abridged(values: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps a hello small. A long value becomes its beginning and a digest, which compares as the whole would."""
    texts = {key: json.dumps(value, sort_keys=True) for key, value in values.items()}
    return {
        key: json.loads(text) if len(text) <= _LONGEST_VALUE else f"{text[:50]}... ({_digest(text)})"
        for key, text in texts.items()
    }
