"""Importing this loads and builds, once, what each forked command would otherwise do for itself."""

import gc
from importlib import import_module
from pathlib import Path

import hccl_bench

_PACKAGE = Path(hccl_bench.__file__).parent
_MODULES = [".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts) for path in _PACKAGE.rglob("[a-z]*.py")]
_LIBRARIES = [
    "pytest", "pandas", "scipy.optimize", "openpyxl", "jinja2", "rich.table", "rich.console", "ruamel.yaml",
    "charset_normalizer", "matplotlib.backends.backend_svg", "matplotlib.backends.backend_agg", "tests.support.forked",
]  # fmt: skip
_NEED_TORCH = ("hccl_bench.ranks.worker", "hccl_bench.ranks.launchers.agent_store")


def _build_schemas(base):
    for model in base.__subclasses__():
        if model.__module__.startswith("hccl_bench"):
            model.model_rebuild()
        _build_schemas(model)


gc.disable()
for name in [*_LIBRARIES, *(name for name in _MODULES if not name.startswith(_NEED_TORCH))]:
    import_module(name)
_build_schemas(import_module("pydantic").BaseModel)
import_module("hccl_bench.documents.language").catalog("zh")
gc.freeze()  # or each collection would walk, and so copy, all that was loaded
gc.set_threshold(100_000)
gc.enable()
