"""Roof types from an orthophoto, building footprints, and few or no labels.

Each step is a function that takes its command's options as keywords, prints nothing, returns a
typed result, and raises `RoofclError` for any error that the caller can fix.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roofcl import results
from roofcl.errors import RoofclError

if TYPE_CHECKING:
    from roofcl.data.chips import open_chips
    from roofcl.steps.compare import compare
    from roofcl.steps.dataset import RoofChips
    from roofcl.steps.demo import demo
    from roofcl.steps.export import export
    from roofcl.steps.fetch import fetch
    from roofcl.steps.finetune import finetune
    from roofcl.steps.label import label
    from roofcl.steps.predict import predict
    from roofcl.steps.pretrain import pretrain
    from roofcl.steps.report import report
    from roofcl.steps.run import run
    from roofcl.steps.status import status
    from roofcl.steps.tile import tile

__version__ = "0.3.0"
__all__ = [
    "RoofChips", "RoofclError", "compare", "demo", "export", "fetch", "finetune", "label",
    "open_chips", "predict", "pretrain", "report", "results", "run", "status", "tile",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Import `name` lazily: torch and GDAL take seconds to import, and either may be missing."""
    if name not in __all__:
        raise AttributeError(f"module 'roofcl' has no attribute {name!r}")
    module = {"open_chips": "data.chips", "RoofChips": "steps.dataset"}.get(name, f"steps.{name}")
    return getattr(import_module(f"roofcl.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
