"""Save a step's result in its directory, and load it even if the workspace has moved."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, TypeVar

from roofcl.results import Evaluation, FinetuneResult, PretrainResult, TileResult
from roofcl.workspace import files
from roofcl.workspace.workspace import SUMMARY_FILE

Result = TypeVar("Result", TileResult, PretrainResult, FinetuneResult)


def save_summary(
    directory: Path, result: TileResult | PretrainResult | FinetuneResult, **metadata: Any
) -> None:
    serialized = {
        name: value.name if isinstance(value, Path) else value
        for name, value in asdict(result).items()
        if name != "reused"
    }
    files.write_json(directory / SUMMARY_FILE, {"result": serialized, **metadata})


def is_finished(directory: Path) -> bool:
    return (directory / SUMMARY_FILE).exists()


def load_summary(directory: Path, result_type: type[Result], reused: bool = False) -> Result:
    try:
        saved = files.read_json(directory / SUMMARY_FILE)["result"]
        saved |= {
            field.name: directory / saved[field.name]
            for field in fields(result_type)
            if field.type is Path
        }
        if saved.get("evaluation"):
            saved["evaluation"] = Evaluation.from_json(saved["evaluation"])
        return result_type(**saved, reused=reused)
    except (KeyError, TypeError):
        raise files.make_corrupt_file_error(directory / SUMMARY_FILE) from None
