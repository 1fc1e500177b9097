"""msmodeling's op_mapping.yaml, which lies in a compute database and says where the tables of collectives are."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from hccl_bench.base.errors import UserError
from hccl_bench.base.files import read_text

MAPPING_NAME = "op_mapping.yaml"
MAX_MAPPING_BYTES = 4 << 20
_KEY = "communication_data_ref"
_REFERENCE = re.compile(rf"^{_KEY} *: *[\"']?([^\"'#\n]*).*$", re.MULTILINE)


@dataclass(frozen=True)
class OpMapping:
    text: str
    device: str


def reference_line(path: Path) -> str:
    return f"{_KEY}: {json.dumps(f'{path}/', ensure_ascii=False)}"


def reference_to(folder: Path) -> str:
    """Returns the reference for a mapping that lies in {engine}/{versions} under the same {device} folder."""
    folder = folder.resolve()
    return reference_line(Path("../..", *folder.parts[-2:]) if folder.parent.name == "hccl" else folder)


def needed_reference(folder: Path) -> str | None:
    """Returns the line with which msmodeling finds this folder, unless a mapping beside it already leads there."""
    folder = folder.resolve()
    mappings = list(folder.parent.parent.glob(f"*/*/{MAPPING_NAME}"))
    for mapping in mappings:
        found = _REFERENCE.search(mapping.read_text(encoding="utf-8", errors="replace"))
        if found and (mapping.parent / found[1].strip()).resolve() == folder:
            return None
    return reference_to(folder) if mappings else reference_line(folder)


def find_compute_folder(path: Path) -> Path:
    """Finds the compute database at this path, or the only one under it."""
    if not path.exists():
        raise UserError(f"{path}: no such folder")
    if path.name == MAPPING_NAME:
        return path.parent
    found = [path / MAPPING_NAME] if (path / MAPPING_NAME).is_file() else sorted(path.rglob(MAPPING_NAME))
    if not found:
        raise UserError(f"{path}: no {MAPPING_NAME} here; name a folder that --profiling-database would take")
    if len(found) > 1:
        raise UserError(f"{path} holds {len(found)} compute databases; name one, such as {found[-1].parent}")
    return found[0].parent


def redirected_mapping(folder: Path, tables: Path) -> OpMapping:
    """Returns the folder's mapping with its reference changed to `tables`. No other line changes."""
    path, line = folder / MAPPING_NAME, reference_line(tables)
    text, replaced = _REFERENCE.subn(lambda _: line, read_text(path, MAX_MAPPING_BYTES))
    if not replaced:
        text = f"{text.rstrip()}\n{line}\n"
    yaml = YAML(typ="safe", pure=True)
    yaml.allow_duplicate_keys = True
    try:
        data = yaml.load(text)
    except (YAMLError, ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or data.get(_KEY) != f"{tables}/" or "operator_mappings" not in data:
        raise UserError(f"{path}: expected 'key: value' lines of YAML with operator_mappings; give msmodeling's file")
    return OpMapping(text, str(data.get("device") or ""))
