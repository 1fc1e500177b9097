"""Which environment variables are recorded, which ranks must agree on, and which change timings."""

import re
from collections.abc import Mapping

from hccl_bench.hardware.known_settings import BLOCKS_HOST, INTRA_PCIE, INTRA_ROCE, KNOWN_SETTINGS, WORDS, Setting
from hccl_bench.hardware.secrets import HIDDEN, redacted, suggests_secret

# A setting that is not known is judged by its name.
_RELATED = re.compile(r"(P2P_|TORCH_)?(HCCL|NCCL)_|HCOMM_|ASCEND_|GLOO_|TORCH_NPU_|PYTORCH_NPU_")
# Our own variables, and those that Kubernetes makes of a Service's name, such as that of the job hccl-bench.
_NOT_HCCLS = re.compile(r"^HCCL_BENCH_|_SERVICE_(HOST$|PORT)|_PORT_\d+_(TCP|UDP|SCTP)|_(MASTER|WORKER)_\d+_PORT$")
_PER_HOST = re.compile(r"IF_IP|IFNAME|PORT|SUPERPOD_ID|_FILE|_PATH|_HOME|_DIR|^HCCL_TEST_")
_NO_EFFECT_ON_SPEED = re.compile(r"(CONNECT|EXEC|EVENT)_TIMEOUT|WHITELIST|SOCKET_FAMILY|ERROR_HANDLING")
_NO_EFFECT_ON_NCCL = re.compile(r"DEBUG|TIMEOUT|RETRY|_ADDR|_ID$|_RAS_|_ROOT$|_LIB|_INCLUDE|_VERSION$")

_CHECK_MODULUS = 251  # a prime below 256: a change of any one byte shows, and less than a byte is given away
_CHECKED = re.compile(r"<hidden, check \d{1,3}>")
_INTRA_HOST_LINKS = (INTRA_ROCE, INTRA_PCIE)


def _setting(name: str) -> Setting:
    if name in KNOWN_SETTINGS:
        return KNOWN_SETTINGS[name]
    if suggests_secret(name) or _PER_HOST.search(name) or _NOT_HCCLS.search(name):
        return Setting(name=name)
    speed = not _NO_EFFECT_ON_SPEED.search(name)
    if name.startswith("NCCL_"):
        return Setting(name=name, tuning=speed and not _NO_EFFECT_ON_NCCL.search(name), backend="nccl")
    hccl = name.startswith(("HCCL_", "P2P_HCCL_"))
    return Setting(name=name, shared=hccl, tuning=hccl and speed)


def _hidden_with_check(value: str) -> str:
    """Hides a value behind a number that very many values share. A hash would let a password be guessed."""
    return f"<hidden, check {int.from_bytes(value.encode(errors='backslashreplace'), 'big') % _CHECK_MODULUS}>"


def _stored_value(name: str, value: str) -> str:
    if suggests_secret(name):
        return HIDDEN
    value = redacted(value, {})
    if _CHECKED.fullmatch(value):  # an earlier release may have hidden a setting that is known now
        return next((word for word in WORDS.get(name, ()) if _hidden_with_check(word) == value), value)
    return value if name in KNOWN_SETTINGS else _hidden_with_check(value)


def concealed(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings as they are stored. Doing so twice changes nothing, so old and new files compare."""
    return {name: _stored_value(name, str(value)) for name, value in sorted(settings.items())}


def is_related(name: str) -> bool:
    return name in KNOWN_SETTINGS or bool(_RELATED.match(name) and not _NOT_HCCLS.search(name))


def recorded(environment: Mapping[str, str]) -> dict[str, str]:
    return concealed({name: value for name, value in environment.items() if is_related(name)})


def comparable(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings without the secrets, and without what an earlier release took for HCCL's."""
    stored = concealed(settings)
    return {name: stored[name] for name in stored if not suggests_secret(name) and not _NOT_HCCLS.search(name)}


def shared(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that must be the same on every rank."""
    return {name: value for name, value in concealed(settings).items() if _setting(name).shared}


def tuning(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings under which two times are not the same measurement."""
    harmful = {setting.name for setting in _harmful(settings)}
    return {name: value for name, value in concealed(settings).items() if _setting(name).tuning or name in harmful}


def format_settings(settings: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in comparable(settings).items()) or "default settings"


def _harmful(settings: Mapping[str, str]) -> list[Setting]:
    return [each for name, each in KNOWN_SETTINGS.items() if each.harm and settings.get(name) == each.harmful_value]


def _links_clash(settings: Mapping[str, str]) -> bool:
    return all(settings.get(name) == "1" for name in _INTRA_HOST_LINKS)


def hazards(settings: Mapping[str, str]) -> list[str]:
    """Settings that would spoil a measurement on an NPU, each with its cure."""
    harmful = (each for each in _harmful(settings) if each.backend == "hccl")
    found = [f"{each.name}={each.harmful_value} {each.harm}; unset it" for each in harmful]
    if _links_clash(settings):
        found.append(f"{' and '.join(_INTRA_HOST_LINKS)} are both 1; set one to 0")
    for name, other in (_INTRA_HOST_LINKS, _INTRA_HOST_LINKS[::-1]):
        if settings.get(name) == "0" and not settings.get(other):
            found.append(f"HCCL refuses {name}=0 while {other} is unset; set both, or neither")
    return found


def spoilers(settings: Mapping[str, str]) -> list[str]:
    """Returns NAME=VALUE for each setting that spoils times, on any backend."""
    names = [setting.name for setting in _harmful(settings)]
    if _links_clash(settings):
        names += _INTRA_HOST_LINKS
    return [f"{name}={settings[name]}" for name in names]


def blocks_host(settings: Mapping[str, str]) -> str:
    """Returns the first NAME=VALUE that makes every call wait on the host, or ''."""
    return next((f"{setting.name}=1" for setting in _harmful(settings) if setting.harm == BLOCKS_HOST), "")
