"""Which environment variables are recorded, which ranks must agree on, and which change timings."""

import re
from collections.abc import Mapping

from hccl_bench.hardware.known_settings import BLOCKS_HOST, KNOWN_SETTINGS, Setting
from hccl_bench.hardware.secrets import HIDDEN, hide_in_urls, suggests_secret

# A setting that is not known is judged by its name.
_RELATED = re.compile(r"(P2P_|TORCH_)?(HCCL|NCCL)_|HCOMM_|ASCEND_|GLOO_|TORCH_NPU_|PYTORCH_NPU_")
_PER_HOST = re.compile(r"IF_IP|IFNAME|PORT|SUPERPOD_ID|_FILE|_PATH|_HOME|_DIR|^HCCL_TEST_")
_NO_EFFECT_ON_SPEED = re.compile(r"(CONNECT|EXEC|EVENT)_TIMEOUT|WHITELIST|SOCKET_FAMILY|ERROR_HANDLING")
_NO_EFFECT_ON_NCCL = re.compile(r"DEBUG|TIMEOUT|RETRY|_ADDR|_ID$|_RAS_|_ROOT$|_LIB|_INCLUDE|_VERSION$")

_CHECK_MODULUS = 251  # a prime below 256: a change of any one byte shows, and less than a byte is given away
_CHECKED = re.compile(r"<hidden, check \d{1,3}>")
_INTRA_HOST_LINKS = ("HCCL_INTRA_ROCE_ENABLE", "HCCL_INTRA_PCIE_ENABLE")


def _setting(name: str) -> Setting:
    if name in KNOWN_SETTINGS:
        return KNOWN_SETTINGS[name]
    if suggests_secret(name) or _PER_HOST.search(name):
        return Setting(name=name)
    speed = not _NO_EFFECT_ON_SPEED.search(name)
    if name.startswith("NCCL_"):
        return Setting(name=name, tuning=speed and not _NO_EFFECT_ON_NCCL.search(name), backend="nccl")
    hccl = name.startswith(("HCCL_", "P2P_HCCL_"))
    return Setting(name=name, shared=hccl, tuning=hccl and speed)


def _stored_value(name: str, value: str) -> str:
    """Not a hash, against which guesses at a password could be tested: very many values share each check number."""
    if suggests_secret(name):
        return HIDDEN
    value = hide_in_urls(value)
    if name in KNOWN_SETTINGS or _CHECKED.fullmatch(value):
        return value
    return f"<hidden, check {int.from_bytes(value.encode(errors='backslashreplace'), 'big') % _CHECK_MODULUS}>"


def concealed(settings: Mapping[str, str]) -> dict[str, str]:
    """As they are stored. Doing it again changes nothing, so files that hold plain values compare with new ones."""
    return {name: _stored_value(name, str(value)) for name, value in sorted(settings.items())}


def is_related(name: str) -> bool:
    return name in KNOWN_SETTINGS or bool(_RELATED.match(name))


def recorded(environment: Mapping[str, str]) -> dict[str, str]:
    return concealed({name: value for name, value in environment.items() if is_related(name)})


def comparable(settings: Mapping[str, str]) -> dict[str, str]:
    """All but the secrets, of which nothing is stored, and which change no time."""
    return {name: value for name, value in concealed(settings).items() if not suggests_secret(name)}


def shared(settings: Mapping[str, str]) -> dict[str, str]:
    """The settings that must be the same on every rank."""
    return {name: value for name, value in concealed(settings).items() if _setting(name).shared}


def tuning(settings: Mapping[str, str]) -> dict[str, str]:
    """The settings under which two times are not the same measurement."""
    harmful = {setting.name for setting in _harmful(settings)}
    return {name: value for name, value in concealed(settings).items() if _setting(name).tuning or name in harmful}


def format_settings(settings: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in comparable(settings).items()) or "default settings"


def _harmful(settings: Mapping[str, str]) -> list[Setting]:
    return [setting for name, setting in KNOWN_SETTINGS.items() if setting.harm and settings.get(name) == "1"]


def _links_clash(settings: Mapping[str, str]) -> bool:
    return all(settings.get(name) == "1" for name in _INTRA_HOST_LINKS)


def hazards(settings: Mapping[str, str]) -> list[str]:
    """Settings that would spoil a measurement on an NPU, each with its cure."""
    found = [f"{each.name}=1 {each.harm}; unset it" for each in _harmful(settings) if each.backend == "hccl"]
    if _links_clash(settings):
        found.append(f"{' and '.join(_INTRA_HOST_LINKS)} are both 1; set one to 0")
    return found


def spoilers(settings: Mapping[str, str]) -> list[str]:
    """NAME=VALUE of each setting that spoils times, on any backend."""
    names = [setting.name for setting in _harmful(settings)]
    if _links_clash(settings):
        names += _INTRA_HOST_LINKS
    return [f"{name}=1" for name in names]


def blocks_host(settings: Mapping[str, str]) -> str:
    """The first NAME=VALUE that makes every call wait on the host, or ''."""
    return next((f"{setting.name}=1" for setting in _harmful(settings) if setting.harm == BLOCKS_HOST), "")
